//! The system allocator for a program in which `malloc` is ours.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;

use super::next;

/// What `malloc` aligns to, if the block is at least as large.
const MIN_ALIGN: usize = 16;

/// As [`System`](std::alloc::System), but it calls the next allocator directly, so its blocks are not counted as C's.
#[derive(Debug)]
pub struct Uncounted;

fn is_plain(size: usize, align: usize) -> bool {
    align <= MIN_ALIGN.min(size)
}

// SAFETY: each block comes from the next allocator with the layout's size and alignment, and goes back to it. The
// functions were found before the first block was allocated.
unsafe impl GlobalAlloc for Uncounted {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the functions are found, and an alignment is a power of two.
        unsafe {
            match () {
                () if !next::is_found() => null_mut(),
                () if is_plain(layout.size(), layout.align()) => next::MALLOC.get()(layout.size()),
                () => {
                    let mut block = null_mut();
                    next::POSIX_MEMALIGN.get()(&mut block, layout.align().max(size_of::<usize>()), layout.size());
                    block
                }
            }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the functions are found, and only the block's own bytes are written.
        unsafe {
            if is_plain(layout.size(), layout.align()) && next::is_found() {
                return next::CALLOC.get()(1, layout.size());
            }
            let block = self.alloc(layout);
            if !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the caller gives up a block of ours.
        unsafe { next::FREE.get()(block) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller passes a block of ours, and a size that makes a valid layout. A copy goes to a new block,
        // and has no more bytes than either.
        unsafe {
            if is_plain(size, layout.align()) {
                return next::REALLOC.get()(block, size);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
