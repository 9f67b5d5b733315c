//! What runs in the background.

#![forbid(unsafe_code)]

#[cfg(all(target_os = "linux", not(miri), feature = "record-lean"))]
mod attach;
#[cfg(all(target_os = "linux", not(miri), feature = "record-lean"))]
pub(crate) mod control;
pub(crate) mod env;
#[cfg(feature = "http")]
pub mod http;
mod logger;
#[cfg(feature = "record-lean")]
mod recorder;
pub mod sink;
mod values;
mod worker;

pub use logger::{Logger, LoggerHandle};
#[cfg(feature = "record-lean")]
pub use recorder::{Limit, Recorder, RecorderHandle};
