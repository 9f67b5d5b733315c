//! Measuring, tagging and restricting a piece of code.

#![forbid(unsafe_code)]

mod common;
mod forbid;
#[cfg(feature = "tracing")]
mod layer;
mod measure;
mod tag;

pub(crate) use common::assert_installed;
pub(crate) use forbid::TrackThread;
pub use forbid::forbid_allocs;
#[cfg(feature = "tracing")]
pub use layer::TagLayer;
pub use measure::{Scope, Usage, measure, measure_future};
pub use tag::{allow_leaks, tag, tag_future};
