//! `Stats`, `Snapshot` and `Report` as JSON. docs/formats.md describes the fields.

mod document;
mod read;
mod report;
mod write;

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use document::StatsDoc;

pub use read::read_snapshot;
#[cfg(feature = "record")]
pub use report::{site_json, suspect_json};
pub(crate) use write::document;

use super::{emit, invalid};
use crate::snapshot::{Report, Snapshot, Stats, Symbols};

/// The version of every JSON format of ours.
const VERSION: u64 = 1;

/// The two fields that every document of ours starts with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Kind {
    format: String,
    version: u64,
}

/// A document with its kind.
#[derive(Serialize)]
pub(crate) struct Versioned<T> {
    #[serde(flatten)]
    kind: Kind,
    #[serde(flatten)]
    body: T,
}

impl<T: Serialize> Versioned<T> {
    pub(crate) fn new(format: &str, body: T) -> Self {
        Self { kind: Kind { format: format.to_owned(), version: VERSION }, body }
    }

    /// Writes it on one line.
    pub(crate) fn write(&self, mut writer: impl Write) -> io::Result<()> {
        serde_json::to_writer(&mut writer, self)?;
        writer.write_all(b"\n")
    }
}

/// Parses a document, once it is known to be of this `format` and of a version that we read.
pub(crate) fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8], format: &str) -> io::Result<T> {
    let broken = |error: serde_json::Error| invalid(format_args!("not a whole {format} file: {error}"));
    let kind: Kind = serde_json::from_slice(bytes).map_err(broken)?;
    if kind.format != format {
        return Err(invalid(format_args!("expected a {format} file, and this is {:?}", kind.format)));
    }
    if kind.version != VERSION {
        let version = kind.version;
        return Err(invalid(format_args!(
            "this {format} file is of version {version}, and this heaptally reads version {VERSION}; upgrade heaptally"
        )));
    }
    serde_json::from_slice(bytes).map_err(broken)
}

impl Stats {
    /// Writes the counters as one line of JSON.
    ///
    /// ```
    /// let mut json = Vec::new();
    /// heaptally::stats().write_json(&mut json)?;
    /// assert!(json.starts_with(br#"{"format":"heaptally-stats","version":1,"num_allocs":"#));
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// # Errors
    /// Those of `writer`.
    pub fn write_json(&self, writer: impl Write) -> io::Result<()> {
        emit(writer, |out| Versioned::new("heaptally-stats", StatsDoc::from(*self)).write(out))
    }
}

impl Snapshot {
    /// Writes all of the snapshot as one line of JSON, which the `heaptally` command opens.
    ///
    /// ```
    /// use heaptally::Snapshot;
    /// use heaptally::export::Symbols;
    ///
    /// heaptally::install!();
    ///
    /// # fn main() -> std::io::Result<()> {
    /// let data = std::hint::black_box(vec![0_u8; 1 << 20]);
    /// let mut json = Vec::new();
    /// heaptally::snapshot().write_json(&mut json, Symbols::Resolve)?;
    /// assert_eq!(Snapshot::from_json(&json)?.sites()[0].live_bytes().value, 1048576.0);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// Those of `writer`.
    pub fn write_json(&self, writer: impl Write, symbols: Symbols) -> io::Result<()> {
        emit(writer, |out| document(self, symbols).write(out))
    }

    /// Reads what [`write_json`](Self::write_json) or a [`Recorder`](crate::Recorder) wrote.
    /// Frames that were written without symbols have a module and an offset.
    ///
    /// # Errors
    /// If it is not a whole snapshot, or is of a later version.
    pub fn from_json(bytes: &[u8]) -> io::Result<Self> {
        read_snapshot(bytes, &mut |_, _| Vec::new())
    }
}

impl Report {
    /// Writes the report as one line of JSON. Its snapshot is left out.
    ///
    /// ```
    /// # use std::time::Duration;
    /// heaptally::install!();
    ///
    /// # fn main() -> std::io::Result<()> {
    /// let logger = heaptally::Logger::every(Duration::from_secs(10));
    /// logger.start(|report| drop(report.write_json(std::io::stdout())))?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// Those of `writer`.
    pub fn write_json(&self, writer: impl Write) -> io::Result<()> {
        emit(writer, |out| Versioned::new("heaptally-report", report::report_json(self)).write(out))
    }
}
