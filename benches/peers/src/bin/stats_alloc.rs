//! The `stats_alloc` crate's counters, over mimalloc.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::LazyLock;

use stats_alloc::StatsAlloc;

/// `StatsAlloc::new` is `const` only on nightly Rust. The check of this lock is one load.
static COUNTED: LazyLock<StatsAlloc<mimalloc::MiMalloc>> = LazyLock::new(|| StatsAlloc::new(mimalloc::MiMalloc));

struct Forward;

// SAFETY: every call goes to the same allocator, unchanged.
unsafe impl GlobalAlloc for Forward {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { COUNTED.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { COUNTED.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { COUNTED.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { COUNTED.realloc(block, layout, new_size) }
    }
}

#[global_allocator]
static ALLOCATOR: Forward = Forward;

fn main() {
    peers::run(|| 0);
}
