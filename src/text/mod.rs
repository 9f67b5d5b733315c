//! How heaptally's values print, and the pieces that its output is made of.
//!
//! Use these to print figures of your own in the same style. The wording and layout may change between releases,
//! so do not parse them.
//!
//! ```
//! use heaptally::text::{Bytes, Count};
//!
//! assert_eq!(format!("{} in {}", Bytes(3 << 19), Count(2, "block")), "1.5 MiB in 2 blocks");
//! ```

#![forbid(unsafe_code)]

mod churn;
mod holding;
mod lines;
mod outline;
#[cfg(feature = "record")]
mod owners;
mod report;
mod resident;
mod rows;
mod units;
mod values;
mod verdict;

pub(crate) use holding::TensorLabels;
pub use holding::{Holding, InC, SiteLocation};
pub use lines::Lines;
pub(crate) use lines::show;
#[cfg(feature = "record-lean")]
pub(crate) use outline::Outline;
pub use resident::MemberName;
pub use units::{ByteChange, Bytes, Count, Elapsed, Escaped, EstimatedBytes, EstimatedCount, EstimatedTime};
