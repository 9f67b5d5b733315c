//! Serves the calls to `malloc` that are made inside a recursion guard, from the arena.
//!
//! Such a block may be freed outside any guard, as a thread's list of destructors is. Its address then tells that it
//! was never counted. `free` gives no size, so each block follows a header that has its size and alignment.

use std::alloc::Layout;

use super::arena;
use super::filter::FILTER;

type Header = [usize; 2];

/// The header takes one unit of the alignment.
fn layout(size: usize, align: usize) -> Option<Layout> {
    Layout::from_size_align(size.checked_add(align)?, align).ok()
}

/// Allocates a zeroed block, or returns null. `align` is rounded up as `memalign` does it.
pub(crate) fn alloc(size: usize, align: usize) -> *mut u8 {
    // An empty block would lie just past its allocation, and so perhaps outside the arena.
    let (size, align) = (size.max(1), align.max(size_of::<Header>()).checked_next_power_of_two().unwrap_or(0));
    let Some(start) = layout(size, align).map(arena::alloc).filter(|start| !start.is_null()) else {
        return std::ptr::null_mut();
    };
    // SAFETY: the allocation has `align` bytes, which hold an aligned header, and then `size` more.
    unsafe {
        let block = start.add(align);
        block.cast::<Header>().sub(1).write([size, align]);
        block.write_bytes(0, size);
        FILTER.mark_internal(block.addr(), 1);
        block
    }
}

/// # Safety
/// `block` is a live block from [`alloc`].
pub(crate) unsafe fn size(block: *mut u8) -> usize {
    // SAFETY: `alloc` wrote the header.
    unsafe { block.cast::<Header>().sub(1).read()[0] }
}

/// # Safety
/// `block` is a live block from [`alloc`], and is not used again.
pub(crate) unsafe fn free(block: *mut u8) {
    // SAFETY: `alloc` wrote the header, made a valid layout from it, and allocated that `align` bytes before the block.
    unsafe {
        let [size, align] = block.cast::<Header>().sub(1).read();
        arena::free(block.sub(align), Layout::from_size_align_unchecked(size + align, align));
    }
}
