//! Formats that other tools read. Each is a feature of its own.
//!
//! | Format | Feature | Entry point |
//! |---|---|---|
//! | JSON | `json` | `write_json` on `Stats`, `Snapshot` and `Report`; `Snapshot::from_json` |
//! | A recording | `record` | `recording::Recording` |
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
#[cfg(feature = "pprof")]
pub(crate) mod pprof;
#[cfg(any(feature = "pprof", feature = "tensorflow"))]
mod protobuf;
#[cfg(feature = "record-lean")]
pub mod recording;
#[cfg(any(feature = "json", feature = "pprof"))]
mod stacks;
#[cfg(feature = "tensorboard")]
pub mod tensorboard;
#[cfg(feature = "tensorflow")]
pub mod tensorflow;

use std::io::{self, Write};

#[cfg(feature = "flamegraph")]
pub use flamegraph::Measure;

use crate::engine::{RecursionGuard, guarded};
pub use crate::model::{Profile, Sample};
pub use crate::symbols::{DebugFiles, Symbol, SymbolStore, Symbolizer, Symbols};
pub use crate::sys::Module;

/// Builds a file inside the recursion guard, and then hands it to the user's writer.
#[allow(dead_code, reason = "no format may be on")]
fn emit(mut writer: impl Write, build: impl FnOnce(&mut Vec<u8>, &RecursionGuard) -> io::Result<()>) -> io::Result<()> {
    let mut bytes = Vec::new();
    guarded(|guard| build(&mut bytes, guard))?;
    writer.write_all(&bytes)
}

/// A date as the time since 1970.
#[allow(dead_code, reason = "no format may be on")]
pub(crate) fn since_epoch(date: std::time::SystemTime) -> std::time::Duration {
    date.duration_since(std::time::UNIX_EPOCH).unwrap_or_default()
}
