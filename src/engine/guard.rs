//! The recursion guard, which keeps heaptally's own allocations out of the program's figures.
//!
//! While a thread is inside [`guarded`], the global allocator serves it from the arena and counts nothing. So
//! ordinary Rust code can build a snapshot or a report without changing a figure. A value made there may be
//! dropped anywhere, because a block's address decides where it goes back to.
//!
//! The guard is entered where control passes from the program to heaptally: in a public function, or in one of
//! the helpers [`Lazy`], [`GuardedMutex`], `text::show`, `export::emit` and `watch::worker::spawn`. A function
//! that starts work for another module takes a `&RecursionGuard`, so it cannot be called from outside one. It
//! does not enter the guard itself, which `tests/layout` checks. Small helpers rely on their caller.

use std::hint::black_box;
use std::marker::PhantomData;
use std::sync::{Mutex, OnceLock};

use super::thread_state;
use crate::sys;

/// Proof that this thread's allocations go to the arena. It cannot leave the thread or outlive [`guarded`].
pub(crate) struct RecursionGuard(PhantomData<*const ()>);

/// Runs `work` with its allocations in the arena. Calls may nest.
#[inline]
pub(crate) fn guarded<R>(work: impl FnOnce(&RecursionGuard) -> R) -> R {
    switch(true, || work(&RecursionGuard(PhantomData)))
}

impl RecursionGuard {
    /// Runs the program's `callback` with its allocations counted as usual.
    pub(crate) fn suspend<R>(&self, callback: impl FnOnce() -> R) -> R {
        switch(false, callback)
    }

    /// The bytes that this thread has allocated inside guards, less the arena's bytes that it has freed.
    pub(crate) fn net_bytes(&self) -> i64 {
        thread_state::with(|state| state.internal_bytes.get())
    }
}

#[inline]
fn switch<R>(guarded: bool, work: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            set_guarded(self.0);
        }
    }
    let _restore = Restore(set_guarded(guarded));
    // The compiler assumes that allocating has no side effects, and could move an allocation across the switch.
    black_box(black_box(work)())
}

/// Returns the state from before.
#[inline(never)]
fn set_guarded(guarded: bool) -> bool {
    thread_state::with(|state| state.set_guarded(guarded))
}

/// A value that is computed inside the guard when it is first needed.
#[derive(Clone, Default)]
pub(crate) struct Lazy<T>(pub(crate) OnceLock<T>);

impl<T> Lazy<T> {
    pub(crate) fn get(&self, compute: impl FnOnce(&RecursionGuard) -> T) -> &T {
        self.0.get().unwrap_or_else(|| {
            // Computed outside the cell's lock, which a child forked meanwhile would wait on for ever.
            let value = guarded(compute);
            self.0.get_or_init(|| value)
        })
    }
}

/// Shared state that can be reached only inside the guard, so whatever is added to it is in the arena.
#[derive(Debug, Default)]
pub(crate) struct GuardedMutex<T>(Mutex<T>);

impl<T> From<T> for GuardedMutex<T> {
    fn from(value: T) -> Self {
        Self(Mutex::new(value))
    }
}

impl<T> GuardedMutex<T> {
    pub(crate) fn with<R>(&self, access: impl FnOnce(&mut T, &RecursionGuard) -> R) -> R {
        guarded(|guard| access(&mut sys::lock(&self.0), guard))
    }
}
