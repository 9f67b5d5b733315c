//! Formats that other tools read. Each is a feature of its own.
//!
//! | Format | Feature | Entry point |
//! |---|---|---|
//! | JSON | `json` | `write_json` on `Stats`, `Snapshot` and `Report`; `Snapshot::from_json` |
//! | pprof | `pprof` | `Profile::write_pprof`, `Profile::from_pprof` |
//! | Folded stacks, SVG | `flamegraph` | `Profile::write_folded`, `Profile::write_flame_graph` |
//! | OpenMetrics | `metrics` | `metrics::write` |
//! | TensorFlow | `tensorflow` | `tensorflow::MemAllocatorStats` |
//! | TensorBoard | `tensorboard` | `tensorboard::EventWriter` |
//! | ND4J's UI log | `nd4j` | `nd4j::LogWriter`, `nd4j::read_static`, `nd4j::read_events` |

#![forbid(unsafe_code)]

#[cfg(feature = "timeline")]
mod chrome;
#[cfg(feature = "flamegraph")]
mod flamegraph;
#[cfg(feature = "json")]
pub(crate) mod json;
#[cfg(feature = "metrics")]
pub mod metrics;
#[cfg(feature = "nd4j")]
pub mod nd4j;
#[cfg(any(feature = "json", feature = "pprof"))]
pub(crate) mod numbering;
#[cfg(feature = "pprof")]
pub(crate) mod pprof;
#[cfg(any(feature = "pprof", feature = "tensorflow"))]
mod protobuf;
#[cfg(feature = "record")]
pub(crate) mod recording;
#[cfg(feature = "tensorboard")]
pub mod tensorboard;
#[cfg(feature = "tensorflow")]
pub mod tensorflow;

use std::io::{self, Write};

#[cfg(feature = "flamegraph")]
pub use flamegraph::Measure;

pub use crate::snapshot::{Profile, Sample, Symbols};

/// Builds a file in our own memory, and then hands it to the user's writer.
#[allow(dead_code, reason = "no format may be on")]
fn emit(mut writer: impl Write, build: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> io::Result<()> {
    let mut bytes = Vec::new();
    crate::engine::own(|| build(&mut bytes))?;
    writer.write_all(&bytes)
}

#[allow(dead_code, reason = "no format may be on")]
fn invalid(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

/// A date as the time since 1970.
#[allow(dead_code, reason = "no format may be on")]
pub(crate) fn since_epoch(date: std::time::SystemTime) -> std::time::Duration {
    date.duration_since(std::time::UNIX_EPOCH).unwrap_or_default()
}
