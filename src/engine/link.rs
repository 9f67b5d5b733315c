//! A pointer to a value in the arena that is never freed, which threads follow without a lock.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use allocator_api2::boxed::Box;

use super::arena::Arena;

/// The most that stacks and their counters may take. Further stacks are not told apart.
const MAX_BYTES: usize = 256 << 20;

static BYTES_USED: AtomicUsize = AtomicUsize::new(0);

/// Accounts for a value that is about to be made, unless there is no room for it.
pub(super) fn charge(bytes: usize) -> Option<()> {
    (BYTES_USED.load(Relaxed) + bytes <= MAX_BYTES).then(|| _ = BYTES_USED.fetch_add(bytes, Relaxed))
}

pub(super) struct Link<T>(AtomicPtr<T>);

impl<T: Sync> Link<T> {
    pub(super) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline]
    pub(super) fn get(&self) -> Option<&'static T> {
        // SAFETY: a link is null or points to a value that was complete before its `Release` store, and that is never
        // freed. Only shared references to it are made.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    #[inline]
    #[allow(dead_code, reason = "the portable unwinder has no use for it")]
    pub(super) fn set(&self, value: &'static T) {
        self.0.store(ptr::from_ref(value).cast_mut(), Release);
    }

    /// Fills an empty link, and returns what it then holds. If another thread was first, `value` leaks, which is rare.
    pub(super) fn publish(&self, value: Box<T, Arena>) -> Option<&'static T> {
        let _ = self.0.compare_exchange(ptr::null_mut(), Box::leak(value), Release, Relaxed);
        self.get()
    }
}
