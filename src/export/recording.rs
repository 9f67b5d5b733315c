//! The files of one process's recording. docs/formats.md describes them.
//!
//! Each file appears whole, by a rename, and so does the folder. Only the
//! series is appended to, a line at a time.

#![allow(missing_docs, reason = "public only to the `heaptally` command")]

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::invalid;
use super::json::{self, Versioned};
use crate::snapshot::retainers::Outline;

pub const SERIES: &str = "series.jsonl";
pub const PEAK: &str = "peak.json";
/// The newest scan while the program ran, and the one at its exit.
pub const RETAINERS: [&str; 2] = ["retainers.json", "retainers-exit.json"];
const FORMAT: &str = "heaptally-recording";
const SCAN_FORMAT: &str = "heaptally-retainers";

/// Why a snapshot was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Periodic,
    Limit,
    Request,
    Exit,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Periodic => "periodic",
            Self::Limit => "limit",
            Self::Request => "request",
            Self::Exit => "exit",
        }
    }

    pub(crate) fn file_name(self, number: u64) -> String {
        format!("{number:06}-{}.json", self.name())
    }

    /// The number and the reason in a snapshot's file name.
    pub fn of_file(name: &str) -> Option<(u64, Self)> {
        let (number, reason) = name.strip_suffix(".json")?.split_once('-')?;
        let all = [Self::Periodic, Self::Limit, Self::Request, Self::Exit];
        Some((number.parse().ok()?, all.into_iter().find(|known| known.name() == reason)?))
    }
}

/// The first line of the series.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub program: String,
    pub pid: u32,
    pub started_unix_ms: u64,
    /// The same moment on the clock of the snapshots.
    pub started_clock_ns: u64,
    pub limit_bytes: Option<u64>,
}

/// Each later line.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// Since the start.
    pub ms: u64,
    pub live: u64,
    pub blocks: u64,
    pub peak: u64,
    pub allocs: u64,
    pub allocated: u64,
    pub committed: Option<u64>,
    pub resident: Option<u64>,
}

impl Point {
    pub(crate) fn line(&self) -> io::Result<Vec<u8>> {
        let mut line = serde_json::to_vec(self)?;
        line.push(b'\n');
        Ok(line)
    }
}

pub(crate) fn write_series(out: &mut dyn Write, header: &Header, points: &[Point]) -> io::Result<()> {
    Versioned::new(FORMAT, header).write(&mut *out)?;
    points.iter().try_for_each(|point| out.write_all(&point.line()?))
}

/// Reads a series. A last line that has no end yet is left out.
pub fn read_series(bytes: &[u8]) -> io::Result<(Header, Vec<Point>)> {
    let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
    let header = json::parse(lines.next().unwrap_or_default(), FORMAT)?;
    let point = |(line, number): (&[u8], usize)| {
        serde_json::from_slice(line)
            .map_err(|error| invalid(format_args!("line {number} of the series is damaged: {error}")))
    };
    Ok((header, lines.filter(|line| line.ends_with(b"\n")).zip(2..).map(point).collect::<io::Result<_>>()?))
}

/// What one scan for retainers found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scan {
    /// Since the start.
    pub ms: u64,
    #[serde(flatten)]
    pub outline: Outline,
}

impl Scan {
    pub(crate) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        Versioned::new(SCAN_FORMAT, self).write(out)
    }

    pub fn read(bytes: &[u8]) -> io::Result<Self> {
        json::parse(bytes, SCAN_FORMAT)
    }
}
