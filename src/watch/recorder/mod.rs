//! Records a run into a folder.
//!
//! [`handle`] starts and stops the recorder's thread, [`run`] decides what to write and when, and [`folder`]
//! writes it. [`prune`] deletes the recordings of earlier processes.

mod folder;
mod handle;
mod limit;
mod prune;
mod run;

#[cfg(all(target_os = "linux", not(miri), feature = "record-lean"))]
pub(super) use handle::attach;
pub use handle::{Recorder, RecorderHandle};
pub use limit::Limit;
