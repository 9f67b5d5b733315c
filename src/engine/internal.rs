//! Serves the global allocator's calls that are made inside a recursion guard, from the arena.

use std::alloc::{GlobalAlloc, Layout};

use super::arena;
use super::thread_state::{self, ThreadState};

/// Whether the calling thread is inside a recursion guard.
#[inline]
pub(crate) fn is_guarded() -> bool {
    thread_state::with(ThreadState::is_guarded)
}

/// The arena, with a count of what each thread has taken from it.
pub(crate) struct Internal;

// SAFETY: blocks come from the arena with the caller's layout, and go back to it with the same layout. The default
// `realloc` allocates, copies and frees, so a block never changes between `dlmalloc` and a mapping in place.
unsafe impl GlobalAlloc for Internal {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = arena::alloc(layout);
        count(if block.is_null() { 0 } else { layout.size() as i64 });
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as i64));
        // SAFETY: the caller passes a block from `alloc` above with its layout, and does not use it again.
        unsafe { arena::free(block, layout) }
    }
}

fn count(change: i64) {
    thread_state::with(|state| state.internal_bytes.set(state.internal_bytes.get().wrapping_add(change)));
}
