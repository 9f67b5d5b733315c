//! What every kind of scope needs.

use crate::allocator::{SetupError, is_installed};

/// Runs `work`, and keeps its allocations inside the surrounding scope. The compiler assumes that allocating has
/// no side effects, and could otherwise move an allocation out of it.
pub(super) fn in_place<T>(work: impl FnOnce() -> T) -> T {
    std::hint::black_box(std::hint::black_box(work)())
}

/// Panics unless heaptally is the global allocator, since a check that counts nothing would always pass.
#[track_caller]
pub(crate) fn assert_installed() {
    assert!(is_installed(), "{}", SetupError::NotInstalled);
}
