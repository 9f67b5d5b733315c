//! Functions from `model` values to other values: grouping, differences, trends, suspects and reports.

#![forbid(unsafe_code)]

mod diff;
mod profile;
mod report;
mod reporter;
mod sites;
mod suspects;
mod trend;

pub use {diff::*, report::*, suspects::*};
pub(crate) use {reporter::*, sites::*};
