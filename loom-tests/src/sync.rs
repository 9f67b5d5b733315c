//! Loom's version of `src/engine/sync.rs`, with a switch that weakens the lock.

use std::cell::Cell;
use std::sync::atomic::Ordering;

pub(crate) use loom::cell::UnsafeCell;
pub(crate) use loom::sync::atomic::{AtomicI64, AtomicU8, AtomicU64, AtomicUsize};

pub(crate) const FILTER_CELLS: usize = 2;
pub(crate) const SHARDS: usize = 1;

pub(crate) struct FilterCells([AtomicU8; FILTER_CELLS]);

impl FilterCells {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| AtomicU8::new(0)))
    }

    pub(crate) fn at(&self, index: usize) -> &AtomicU8 {
        &self.0[index]
    }
}

macro_rules! const_fn {
    ($($item:tt)*) => { $($item)* };
}
pub(crate) use const_fn;

macro_rules! global {
    ($item:item) => {};
}
pub(crate) use global;

macro_rules! array_of {
    ($value:expr; $len:expr) => {
        std::array::from_fn(|_| $value)
    };
}
pub(crate) use array_of;

pub(crate) fn back_off(_attempt: u32) {
    loom::thread::yield_now();
}

thread_local! {
    /// An ordering to treat as `Relaxed`. All of a model's threads share one real thread.
    pub(crate) static WEAKENED: Cell<Option<Ordering>> = const { Cell::new(None) };
}

fn weaken(order: Ordering) -> Ordering {
    if WEAKENED.get() == Some(order) { Ordering::Relaxed } else { order }
}

pub(crate) struct AtomicBool(loom::sync::atomic::AtomicBool);

impl AtomicBool {
    pub(crate) fn new(value: bool) -> Self {
        Self(loom::sync::atomic::AtomicBool::new(value))
    }

    pub(crate) fn load(&self, order: Ordering) -> bool {
        self.0.load(weaken(order))
    }

    /// A swap, because loom lets a spinning reader miss a plain store for ever.
    pub(crate) fn store(&self, value: bool, order: Ordering) {
        self.0.swap(value, weaken(order));
    }

    pub(crate) fn compare_exchange(
        &self,
        old: bool,
        new: bool,
        success: Ordering,
        failure: Ordering,
    ) -> Result<bool, bool> {
        self.0.compare_exchange(old, new, weaken(success), failure)
    }
}
