//! Ready-made sinks for [`Logger::start`](crate::Logger::start).
//!
//! ```
//! # use std::time::Duration;
//! heaptally::install!();
//!
//! # fn main() -> std::io::Result<()> {
//! heaptally::Logger::every(Duration::from_secs(10)).start(heaptally::sink::stderr)?;
//! # Ok(())
//! # }
//! ```

use crate::analysis::Report;
use crate::engine::guarded;
use crate::sys;

/// Writes the report to standard error in one piece, and ignores a closed stream.
pub fn stderr(report: &Report) {
    guarded(|_| sys::write_stderr(&format!("{report}\n")));
}

/// Logs the report under the target `heaptally`: as a warning if anything
/// keeps growing, and otherwise at the info level.
#[cfg(feature = "log")]
pub fn log(report: &Report) {
    let level = if report.verdict().has_growth() { ::log::Level::Warn } else { ::log::Level::Info };
    ::log::log!(target: "heaptally", level, "{report}");
}

/// Emits the report as an event with the target `heaptally` and the fields
/// `bytes_in_use`, `peak_bytes_in_use` and `suspects`: as a warning if
/// anything keeps growing, and otherwise at the info level.
#[cfg(feature = "tracing")]
pub fn tracing(report: &Report) {
    let crate::model::Stats { bytes_in_use, peak_bytes_in_use, .. } = report.stats();
    let suspects = report.suspects().len();
    if report.verdict().has_growth() {
        ::tracing::warn!(target: "heaptally", bytes_in_use, peak_bytes_in_use, suspects, "{report}");
    } else {
        ::tracing::info!(target: "heaptally", bytes_in_use, peak_bytes_in_use, suspects, "{report}");
    }
}
