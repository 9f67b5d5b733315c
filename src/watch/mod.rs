//! What runs in the background.

#![forbid(unsafe_code)]

pub(crate) mod env;
#[cfg(feature = "http")]
pub mod http;
mod logger;
#[cfg(feature = "record")]
mod recorder;
pub mod sink;
mod worker;

pub use logger::{Logger, LoggerHandle};
#[cfg(feature = "record")]
pub use recorder::{Limit, Recorder, RecorderHandle};
