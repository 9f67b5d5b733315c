//! The program's values that heaptally keeps in its own memory, such as a logger's filter.
//!
//! A scan does not read the arena, so a block that only such a value points to would look lost.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Mutex;

use crate::engine::{self, RecursionGuard, guarded};
use crate::sys;

/// The end and the name of each kept value, by its address. Locked only inside `without_fork_briefly`.
static KEPT: Mutex<BTreeMap<usize, (usize, &str)>> = Mutex::new(BTreeMap::new());

/// A box whose contents are a root for scans.
#[derive(Debug)]
pub(crate) struct Kept<T>(Box<T>);

impl<T> Kept<T> {
    /// `name` is what a scan calls the value, as an owner.
    pub(crate) fn new(_: &RecursionGuard, name: &'static str, value: T) -> Self {
        let kept = Self(Box::new(value));
        if let Some(start) = kept.address() {
            engine::without_fork_briefly(|| sys::lock(&KEPT).insert(start, (start + size_of::<T>(), name)));
        }
        kept
    }

    fn address(&self) -> Option<usize> {
        (size_of::<T>() > 0).then(|| std::ptr::from_ref(&*self.0).addr())
    }
}

impl<T> Drop for Kept<T> {
    fn drop(&mut self) {
        if let Some(start) = self.address() {
            guarded(|_| engine::without_fork_briefly(|| sys::lock(&KEPT).remove(&start)));
        }
    }
}

impl<T> Deref for Kept<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Kept<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// The memory and the name of each kept value.
pub(super) fn all() -> Vec<(Range<usize>, &'static str)> {
    engine::without_fork_briefly(|| sys::lock(&KEPT).iter().map(|(&start, &(end, name))| (start..end, name)).collect())
}
