//! Other tools' formats.

#![forbid(unsafe_code)]

#[cfg(feature = "timeline")]
mod chrome;
