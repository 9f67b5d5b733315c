//! Measuring, tagging and restricting a piece of code.

#![forbid(unsafe_code)]

mod forbid;
#[cfg(feature = "tracing")]
mod layer;
mod measure;
mod tag;

pub(crate) use forbid::TrackThread;
pub use forbid::forbid_allocs;
#[cfg(feature = "tracing")]
pub use layer::TagLayer;
pub use measure::{Scope, Usage, measure, measure_future};
pub use tag::{allow_leaks, tag, tag_future};

/// Runs `work` so that none of its allocations move out of the scope around
/// the call. The compiler takes the allocator for pure, and is otherwise free to.
fn in_place<T>(work: impl FnOnce() -> T) -> T {
    std::hint::black_box(std::hint::black_box(work)())
}

/// A check that counts nothing would pass, so it fails instead.
#[track_caller]
pub(crate) fn require_installed() {
    assert!(crate::tally::is_installed(), "{}", crate::tally::NOT_INSTALLED);
}
