//! Functions from `model` values to other values: grouping, differences, verdicts on growth, and reports.

#![forbid(unsafe_code)]

mod diff;
mod profile;
mod report;
mod reporter;
mod sites;
#[cfg(feature = "record-lean")]
mod summing;
mod thinning;
mod verdict;

#[cfg(feature = "record-lean")]
pub(crate) use thinning::least_missed;
pub use {diff::*, report::*, verdict::*};
pub(crate) use {reporter::*, sites::*};
