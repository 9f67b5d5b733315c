//! Memory benchmarks that compare with a baseline in git, and name the line that grew.
//!
//! Start from [`Bench`]. `docs/benchmarks.md` is the guide.

mod args;
mod baseline;
mod case;
mod culprits;
mod error;
mod figures;
mod growth;
mod judge;
mod measure;
mod output;
mod rewrite;
mod run;
mod suite;

pub use case::Case;
pub use figures::Tolerance;
pub use suite::Bench;
