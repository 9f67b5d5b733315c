//! The functions that stand in for glibc's. Each behaves as C's function of its name, and has that one's conditions.
//!
//! Each is generic, so that it is compiled into the crate that uses the macro. In a program, that makes reading the
//! thread-local a single instruction. As in `Tally`, the hot path is inlined, and the `_cold` functions do the rest.

#![allow(missing_docs, clippy::missing_safety_doc, clippy::extra_unused_type_parameters, reason = "see above")]

use std::cell::Cell;
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use super::chunk;
use super::forks::IS_REGISTERING;
use super::next::{self, Next, is_counted};
use crate::engine::Source::C;
use crate::engine::{self, Boundary, FILTER, hooks, internal_c};
use crate::sys;

/// `free` has no size, so C's bytes are usable sizes, which are the same at both ends of a block's life.
///
/// # Safety
/// Blocks are counted, and `block` is a live one of glibc's.
#[inline(always)]
unsafe fn size_of_block(block: *mut u8) -> usize {
    // SAFETY: as the caller promises.
    unsafe { if chunk::IS_HEADER_READABLE { chunk::size_from_header(block) } else { next::USABLE_SIZE.get()(block) } }
}

/// As `size_of_block`, or `None` to leave the block to the cold path.
///
/// # Safety
/// As that function.
#[inline(always)]
unsafe fn size_for_hot_path(block: *mut u8) -> Option<usize> {
    // SAFETY: as the caller promises.
    unsafe { if chunk::IS_HEADER_READABLE { chunk::size_unless_mapped(block) } else { Some(size_of_block(block)) } }
}

/// Runs the cold path's `work`, and leaves `errno` and the vector registers as they were. On x86-64, an older glibc
/// calls `malloc` for a library's thread-locals without saving those registers, which its own `malloc` seldom touches.
#[inline(never)]
fn unnoticed(work: &dyn Fn()) {
    #[repr(align(16))]
    struct Registers(#[allow(dead_code, reason = "the processor uses it")] [u8; 512]);
    let mut registers = MaybeUninit::<Registers>::uninit();
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the instruction writes 512 bytes, which are aligned to 16.
    unsafe {
        std::arch::asm!("fxsave64 [{}]", in(reg) registers.as_mut_ptr(), options(nostack, preserves_flags))
    };
    let errno = sys::KeptErrno::new();
    work();
    drop(errno);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it reads what was saved above, and changes only registers that a call may change.
    unsafe {
        std::arch::asm!("fxrstor64 [{}]", in(reg) registers.as_mut_ptr(), clobber_abi("C"), options(nostack, preserves_flags))
    };
    black_box(&mut registers);
}

/// Has `allocate` call the `next` function, and counts its block.
///
/// # Safety
/// `allocate` is sound with that function, and returns null or a new block that is aligned to `align`.
#[inline(always)]
unsafe fn new_block<F: Copy>(next: &Next<F>, align: usize, allocate: impl FnOnce(F) -> *mut u8) -> *mut u8 {
    // SAFETY: if blocks are counted, the block is glibc's.
    unsafe {
        match next.if_counted() {
            Some(function) => count(allocate(function), align),
            None => new_block_cold(allocate, next, align),
        }
    }
}

/// # Safety
/// As `new_block`.
#[cold]
#[inline(never)]
unsafe fn new_block_cold<F: Copy>(allocate: impl FnOnce(F) -> *mut u8, next: &Next<F>, align: usize) -> *mut u8 {
    // SAFETY: the function is used once it is found. If blocks are counted, the block is glibc's.
    unsafe {
        let block = if next::is_found() { allocate(next.get()) } else { null_mut() };
        if is_counted() { count(block, align) } else { block }
    }
}

/// # Safety
/// Blocks are counted, and `block` is null or a new one of glibc's.
#[inline(always)]
unsafe fn count(block: *mut u8, align: usize) -> *mut u8 {
    if block.is_null() {
        return block;
    }
    let slot = engine::hot_slot();
    // SAFETY: as the caller promises.
    match unsafe { size_for_hot_path(block) }.filter(|&size| slot.allows_alloc(C, size)) {
        Some(size) if slot.count_alloc(C, size) => sample_or_flush(block, size),
        Some(_) => block,
        // SAFETY: as the caller promises.
        None => unsafe { count_cold(block, align) },
    }
}

/// # Safety
/// Blocks are counted, and `block` is a new one of glibc's.
#[cold]
#[inline(never)]
unsafe extern "C" fn count_cold(block: *mut u8, align: usize) -> *mut u8 {
    // SAFETY: as the caller promises.
    let size = unsafe { size_of_block(block) };
    if IS_REGISTERING.get() {
        return block;
    }
    if engine::is_guarded() {
        // SAFETY: nobody else has seen the block.
        unsafe { next::FREE.get()(block) };
        return internal_c::alloc(size, align);
    }
    let boundary = Boundary::at(&block);
    unnoticed(&|| hooks::on_alloc(C, block.addr(), size, /* is_counted */ false, boundary));
    black_box(block)
}

#[cold]
#[inline(never)]
extern "C" fn sample_or_flush(block: *mut u8, size: usize) -> *mut u8 {
    let boundary = Boundary::at(&block);
    unnoticed(&|| hooks::on_alloc(C, block.addr(), size, /* is_counted */ true, boundary));
    black_box(block)
}

/// Defines functions that return a new block. After each signature come its next function and the block's alignment.
macro_rules! allocating {
    ($($name:ident($($argument:ident),*) = $next:ident, $align:expr;)*) => {$(
        pub unsafe extern "C" fn $name<T>($($argument: usize),*) -> *mut u8 {
            // SAFETY: the arguments are passed on unchanged.
            unsafe { new_block(&next::$next, $align, move |next| next($($argument),*)) }
        }
    )*};
}

allocating! {
    malloc(size) = MALLOC, 1;
    calloc(count, size) = CALLOC, 1;
    aligned_alloc(align, size) = ALIGNED_ALLOC, align;
    memalign(align, size) = MEMALIGN, align;
    valloc(size) = VALLOC, sys::LARGEST_PAGE;
    pvalloc(size) = PVALLOC, sys::LARGEST_PAGE;
}

pub unsafe extern "C" fn posix_memalign<T>(place: *mut *mut u8, align: usize, size: usize) -> i32 {
    let mut code = libc::ENOMEM;
    // SAFETY: the next function writes to a local, and the caller promises that `place` can be written.
    unsafe {
        let block = new_block(&next::POSIX_MEMALIGN, align, |next| {
            let mut block = null_mut();
            code = next(&mut block, align, size);
            block
        });
        match code {
            0 if block.is_null() && size > 0 => return libc::ENOMEM,
            0 => place.write(block),
            _ => {}
        }
    }
    code
}

pub unsafe extern "C" fn free<T>(block: *mut u8) {
    if block.is_null() {
        return;
    }
    // SAFETY: the caller gives up a live block. The filter marks all of the arena, so a block with a clear cell is glibc's.
    unsafe {
        if let Some(next) = next::FREE.if_counted()
            && let slot = engine::hot_slot()
            && slot.allows_free(&FILTER, block.addr())
            && size_for_hot_path(block)
                .is_some_and(|size| slot.try_count_free(C, size) || slot.count_free_unless_due(C, size))
        {
            next(block);
        } else {
            free_cold(block);
        }
    }
}

/// # Safety
/// As `free`, and `block` is not null.
#[cold]
#[inline(never)]
unsafe extern "C" fn free_cold(block: *mut u8) {
    // SAFETY: the block's address tells whether it is the arena's, and it goes back to where it came from.
    unsafe {
        let is_internal = Cell::new(false);
        if is_counted() && !IS_REGISTERING.get() {
            unnoticed(&|| match engine::is_internal(block.addr()) {
                true => (internal_c::free(block), is_internal.set(true)).0,
                false => hooks::on_free(C, block.addr(), size_of_block(block)),
            });
        }
        if !is_internal.get() && next::is_found() {
            next::FREE.get()(block);
        }
    }
}

pub unsafe extern "C" fn realloc<T>(block: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: the caller passes null or a live block. With a clear cell, that is glibc's.
    unsafe {
        if block.is_null() {
            return new_block(&next::REALLOC, 1, move |next| next(block, size));
        }
        if !(is_counted() && size > 0 && engine::hot_slot().allows_free(&FILTER, block.addr())) {
            return realloc_cold(block, size);
        }
        let (old, slot) = (size_of_block(block), engine::hot_slot());
        if !slot.allows_realloc(C, old, size) {
            return realloc_cold(block, size);
        }
        let moved = next::REALLOC.get()(block, size);
        if moved.is_null() {
            return moved;
        }
        // The usable size can be over the limit that the requested size was under.
        let new = size_of_block(moved);
        if slot.count_realloc(C, old, new) || !slot.allows_alloc(C, new) { sample_or_flush(moved, new) } else { moved }
    }
}

/// # Safety
/// As `realloc`, and `block` is not null.
#[cold]
#[inline(never)]
unsafe extern "C" fn realloc_cold(block: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: the block's address tells whether it is the arena's, and it stays with its allocator. A copy goes to a new
    // block, and has no more bytes than either.
    unsafe {
        if !is_counted() || IS_REGISTERING.get() {
            return if next::is_found() { next::REALLOC.get()(block, size) } else { null_mut() };
        }
        if size == 0 {
            free_cold(block);
            return null_mut();
        }
        let errno = sys::KeptErrno::new();
        if engine::is_internal(block.addr()) {
            let moved = internal_c::alloc(size, 1);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(internal_c::size(block)));
                internal_c::free(block);
            }
            return moved;
        }
        let call = hooks::Realloc::begin(block.addr(), size_of_block(block));
        drop(errno);
        let (moved, _errno) = (next::REALLOC.get()(block, size), sys::KeptErrno::new());
        call.end(C, moved.addr(), if moved.is_null() { 0 } else { size_of_block(moved) }, Boundary::at(&moved));
        moved
    }
}

pub unsafe extern "C" fn malloc_usable_size<T>(block: *mut u8) -> usize {
    // SAFETY: the caller passes null or a live block, whose address tells whose it is.
    unsafe {
        match () {
            () if is_counted() && engine::is_internal(block.addr()) => internal_c::size(block),
            () if next::is_found() => next::USABLE_SIZE.get()(block),
            () => 0,
        }
    }
}
