//! Lists mimalloc's blocks.

use std::ffi::c_void;

use crate::sys::BlockLister;

type Visit<'a> = &'a mut dyn FnMut(usize, usize);
type Visitor = unsafe extern "C" fn(*const c_void, *const c_void, *mut c_void, usize, *mut c_void) -> bool;

unsafe extern "C" {
    /// mimalloc 2 lacks this function, and has a heap for each thread.
    fn mi_heap_main() -> *mut c_void;
    fn mi_heap_visit_blocks(heap: *mut c_void, visit_blocks: bool, visitor: Visitor, argument: *mut c_void) -> bool;
}

unsafe extern "C" fn visitor(
    _: *const c_void,
    _: *const c_void,
    block: *mut c_void,
    size: usize,
    visit: *mut c_void,
) -> bool {
    // A call with no block announces a page.
    if !block.is_null() {
        // SAFETY: `list` passes a pointer to its own argument, which outlives the visit.
        unsafe { (*visit.cast::<Visit<'_>>())(block.addr(), size) };
    }
    true
}

/// `None` if this version of mimalloc cannot list all threads' blocks.
#[inline(never)]
pub(super) fn lister() -> Option<BlockLister> {
    let main_heap = mi_heap_main as unsafe extern "C" fn() -> *mut c_void as *const c_void;
    // SAFETY: the directive emits no code. It makes this object's reference weak, so the address is null if the function
    // is missing, and the volatile read keeps the compiler from assuming otherwise.
    unsafe {
        std::arch::asm!(".weak {}", sym mi_heap_main, options(nomem, nostack, preserves_flags));
        (!(&raw const main_heap).read_volatile().is_null()).then_some(list)
    }
}

/// It passes over a page that a thread had claimed in order to free a block there, and still returns true.
///
/// # Safety
/// No other thread is running, and `lister` has found the function.
unsafe fn list(mut visit: Visit<'_>) -> bool {
    // SAFETY: the directive is as in `lister`. The functions are called with their documented types, and the caller
    // rules out the concurrent use that a visit forbids.
    unsafe {
        std::arch::asm!(".weak {}", sym mi_heap_main, options(nomem, nostack, preserves_flags));
        mi_heap_visit_blocks(mi_heap_main(), true, visitor, (&raw mut visit).cast())
    }
}
