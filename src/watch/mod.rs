//! What runs in the background.

#![forbid(unsafe_code)]

pub(crate) mod env;
mod logger;
pub mod sink;
mod worker;

pub use logger::{Logger, LoggerHandle};
