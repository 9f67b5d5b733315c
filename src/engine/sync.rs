//! The atomics and constants that the engine's concurrent parts are built on.
//!
//! `loom-tests` compiles those parts against its own version of this file, so loom checks the code that ships.

pub(super) use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU64, AtomicUsize};

/// Cells in the filter: at 2 KiB each, addresses wrap after 32 GiB.
pub(super) const FILTER_CELLS: usize = if usize::BITS < 64 { 1 << 21 } else { 1 << 24 };

/// The filter's cells. They are in a `MaybeUninit` because the compiler checks each element of a plain array in a
/// static, which would add about ten seconds to every user's build.
pub(super) struct FilterCells(std::mem::MaybeUninit<[AtomicU8; FILTER_CELLS]>);

impl FilterCells {
    pub(super) const fn new() -> Self {
        Self(std::mem::MaybeUninit::zeroed())
    }

    #[inline(always)]
    pub(super) fn at(&self, index: usize) -> &AtomicU8 {
        // SAFETY: `new` fills the array with zeros, and zero is a valid `AtomicU8`.
        unsafe { &self.0.assume_init_ref()[index] }
    }
}

/// How many independently locked shards the table of tracked blocks has.
pub(super) const SHARDS: usize = 128;

/// Declares a function that is `const`, except under loom, whose constructors are not.
macro_rules! const_fn {
    ($(#[$meta:meta])* $vis:vis fn $($rest:tt)*) => { $(#[$meta])* $vis const fn $($rest)* };
}
pub(super) use const_fn;

/// Declares a static. Under loom this expands to nothing, and each model makes values of its own.
macro_rules! global {
    ($item:item) => {
        $item
    };
}
pub(super) use global;

/// An array with `$value` evaluated for each element.
macro_rules! array_of {
    ($value:expr; $len:expr) => {
        [const { $value }; $len]
    };
}
pub(super) use array_of;

/// `UnsafeCell` with loom's interface, which tells loom when access ends.
pub(super) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(super) const fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline]
    pub(super) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}

/// Waits a little, and longer as `attempt` grows. It ends up sleeping, so
/// that a holder of lower priority gets to run.
pub(super) fn back_off(attempt: u32) {
    match attempt {
        0..64 => std::hint::spin_loop(),
        64..80 => std::thread::yield_now(),
        _ => crate::sys::nap(),
    }
}
