//! A lock that never allocates and can be held across `fork`.
//!
//! The standard `Mutex` offers neither: it boxes its state on some platforms,
//! and only its guard can release it.
//!
//! To avoid deadlock, locks are taken in this order: `NO_FORK`, glibc's list of streams, `NO_FORK_BRIEFLY`, the
//! registry, a slot, the peak, a shard of the table, a shard of the stacks, the folded stacks, the quarantine, the arena.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicBool, UnsafeCell, back_off, const_fn};

pub(crate) struct Lock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only by the one thread that holds the lock, and
// passes between holders by a `Release` store and an `Acquire` exchange.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    const_fn! {
        pub(crate) fn new(value: T) -> Self {
            Self { held: AtomicBool::new(false), value: UnsafeCell::new(value) }
        }
    }

    /// Runs `access` with the lock held. Not re-entrant.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn with<R>(&self, access: impl FnOnce(&mut T) -> R) -> R {
        struct Unlock<'a, T>(&'a Lock<T>);
        impl<T> Drop for Unlock<'_, T> {
            #[inline]
            fn drop(&mut self) {
                // SAFETY: `with` took the lock, and its access has ended.
                unsafe { self.0.release() }
            }
        }
        self.acquire();
        let _unlock = Unlock(self);
        // SAFETY: this thread holds the lock until `_unlock` drops.
        unsafe { self.with_held(access) }
    }

    /// Takes the lock until [`release`](Self::release).
    #[inline]
    pub(super) fn acquire(&self) {
        if !self.try_acquire() {
            self.wait();
        }
    }

    #[inline]
    fn try_acquire(&self) -> bool {
        self.held.compare_exchange(false, true, Acquire, Relaxed).is_ok()
    }

    #[cold]
    fn wait(&self) {
        let mut attempt = 0_u32;
        while self.held.load(Relaxed) || !self.try_acquire() {
            back_off(attempt);
            attempt = attempt.saturating_add(1);
        }
    }

    /// # Safety
    /// This thread holds the lock and is in no other access to it.
    #[inline]
    pub(super) unsafe fn with_held<R>(&self, access: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the caller's lock makes this the only reference.
        self.value.with_mut(|value| access(unsafe { &mut *value }))
    }

    /// # Safety
    /// This thread holds the lock and is in no access to it.
    #[inline]
    pub(super) unsafe fn release(&self) {
        self.held.store(false, Release);
    }
}
