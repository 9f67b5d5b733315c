//! The names and contents of a recording's files. docs/formats.md describes them.
//!
//! The recorder makes each file appear whole by renaming it, and the folder too. It only ever appends to the
//! series, a line at a time.

use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::export::json::Versioned;
use crate::model::{Part, PartSizes};
use crate::text::Outline;

/// The name of the file that holds a recording's header and points. A folder that has one is a recording.
pub const SERIES: &str = "series.jsonl";
pub(crate) const PEAK: &str = "peak.json";
/// The process holds a lock on this file while it lives.
pub(crate) const LOCK: &str = ".lock";
/// The control socket.
pub(crate) const SOCKET: &str = ".control";
/// The newest scan while the program ran, the one at its exit, and the one of the largest heap.
pub(crate) const RETAINERS: [&str; 3] = ["retainers.json", "retainers-exit.json", "retainers-largest.json"];
pub(super) const SERIES_FORMAT: &str = "heaptally-recording";
pub(crate) const SCAN_FORMAT: &str = "heaptally-retainers";
#[cfg(feature = "record")]
pub(super) const OWNERS_FORMAT: &str = "heaptally-owners";

#[cfg(feature = "record")]
pub(super) fn owners_file_name(unix_ms: u64) -> String {
    format!("owners-{unix_ms}.json")
}

pub(super) fn owners_file_time(name: &str) -> Option<u64> {
    name.strip_prefix("owners-")?.strip_suffix(".json")?.parse().ok()
}

/// Whether a file has one of the names that a recorder gives its files.
pub(crate) fn is_own_file(file: &Path) -> bool {
    let name = file.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    [SERIES, PEAK, LOCK, SOCKET].contains(&name)
        || RETAINERS.contains(&name)
        || Reason::of_file(name).is_some()
        || owners_file_time(name).is_some()
}

/// Why a snapshot was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Reason {
    /// The recorder's period had passed.
    Periodic,
    /// Memory crossed the recorder's limit.
    Limit,
    /// A signal or [`RecorderHandle::dump`](crate::RecorderHandle::dump) asked for it.
    Request,
    /// The program exited, or called [`RecorderHandle::finish`](crate::RecorderHandle::finish).
    Exit,
}

impl Reason {
    /// The word for it in a file's name, such as `periodic`.
    pub fn name(self) -> &'static str {
        ["periodic", "limit", "request", "exit"][self as usize]
    }

    pub(crate) fn file_name(self, number: u64) -> String {
        format!("{number:06}-{}.json", self.name())
    }

    /// The number and the reason in a snapshot's file name.
    pub(super) fn of_file(name: &str) -> Option<(u64, Self)> {
        let (number, reason) = name.strip_suffix(".json")?.split_once('-')?;
        let all = [Self::Periodic, Self::Limit, Self::Request, Self::Exit];
        Some((number.parse().ok()?, all.into_iter().find(|known| known.name() == reason)?))
    }
}

/// Which process was recorded. This is the first line of the series.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Header {
    /// The name of its executable.
    pub program: String,
    /// Its process id.
    pub pid: u32,
    /// When recording began, in milliseconds since 1970.
    pub started_unix_ms: u64,
    /// The same moment on the clock of the snapshots.
    pub(crate) started_clock_ns: u64,
    /// The recorder's [`Limit`](crate::Limit).
    pub limit_bytes: Option<u64>,
}

/// The process's exact totals at one moment. Each line of the series after the first is one point.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Point {
    /// Milliseconds since recording began.
    pub ms: u64,
    /// Bytes in use.
    pub live: u64,
    /// Blocks in use.
    pub blocks: u64,
    /// The most bytes in use so far.
    pub peak: u64,
    /// Allocations so far.
    pub allocs: u64,
    /// Bytes allocated so far.
    pub allocated: u64,
    /// The bytes that the allocator held, if it tells.
    pub committed: Option<u64>,
    /// The resident size, if the platform tells.
    pub resident: Option<u64>,
    /// The part of the resident size that is not mapped from files. The first release did not record it.
    pub anonymous: Option<u64>,
    /// heaptally's own memory. The first release did not record it.
    pub own: Option<u64>,
    /// C's share of `live`, if C's allocations were counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub c_live: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) parts: Option<PartSizes>,
}

impl Point {
    /// The bytes in one part of resident memory. Finding those takes time, so only some points have them.
    pub fn resident_in(&self, part: Part) -> Option<u64> {
        Some(self.parts?[part as usize])
    }

    pub(crate) fn line(&self) -> io::Result<Vec<u8>> {
        Ok([&serde_json::to_vec(self)?[..], b"\n"].concat())
    }
}

pub(crate) fn write_series(out: &mut dyn Write, header: &Header, points: &[Point]) -> io::Result<()> {
    Versioned::new(SERIES_FORMAT, header).write(&mut *out)?;
    points.iter().try_for_each(|point| out.write_all(&point.line()?))
}

/// What one scan for [retainers](crate::retainers) found. It prints as [`Retainers`](crate::Retainers) does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scan {
    /// Milliseconds since recording began.
    pub ms: u64,
    /// Whether the scan was made as the program exited.
    #[serde(skip)]
    pub at_exit: bool,
    /// Whether the scan is older than the newest, and was kept because its heap was the largest.
    #[serde(skip)]
    pub is_largest: bool,
    #[serde(flatten)]
    pub(crate) outline: Outline,
}

impl std::fmt::Display for Scan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        crate::text::show(f, |out, max_rows| self.outline.write(out, max_rows))
    }
}
