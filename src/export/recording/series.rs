//! Reads a recording's series. What is damaged or missing in it is skipped, or taken from the snapshots.

use std::io;
use std::path::Path;

use super::files::{Header, Point, Reason, SERIES, SERIES_FORMAT};
use crate::export::json::{Head, VersionError, parse};
use crate::model::Stats;

/// A point follows each snapshot. Its time can be this much earlier, since the two are counted from different starts.
const SLACK_MS: u64 = 5;

pub(super) struct Series {
    pub(super) header: Header,
    pub(super) points: Vec<Point>,
    pub(super) damage: Vec<String>,
}

/// Parses the series of the recording in `folder`, whose `snapshots` are oldest first.
pub(super) fn parse_series(bytes: &[u8], folder: &Path, snapshots: &[(Reason, &Path)]) -> io::Result<Series> {
    let (mut lines, mut damage) = (bytes.split_inclusive(|&byte| byte == b'\n'), Vec::new());
    let mut note = |what: &str| damage.push(format!("{}: {what}", folder.join(SERIES).display()));
    let header = match parse(lines.next().unwrap_or_default(), SERIES_FORMAT) {
        Err(error @ VersionError::Damaged(..)) => {
            note("the first line is damaged, so the program and its start are taken from the other files");
            snapshots
                .iter()
                .find_map(|(_, path)| Head::read(path))
                .map(|first| header_of(folder, &first))
                .ok_or(error)?
        }
        result => result?,
    };
    // A last line that has no end yet is no damage.
    let (mut points, mut bad_lines) = (Vec::<Point>::new(), Vec::new());
    for (line, number) in lines.filter(|line| line.ends_with(b"\n")).zip(2_usize..) {
        serde_json::from_slice(line).map_or_else(|_| bad_lines.push(number), |point| points.push(point));
    }
    match bad_lines[..] {
        [] => {}
        [only] => note(&format!("skipping line {only}, which is damaged")),
        [first, ..] => note(&format!("skipping {} damaged lines, from line {first}", bad_lines.len())),
    }

    let last_ms = points.last().map(|point| point.ms.saturating_add(SLACK_MS));
    let newest_first = snapshots.iter().rev().filter_map(|(_, path)| Some(point_of(&header, Head::read(path)?)));
    let missing: Vec<Point> = newest_first.take_while(|point| Some(point.ms) > last_ms).collect();
    // A process that is killed, or still runs, may be between a snapshot and its point.
    if missing.len() > usize::from(snapshots.last().is_some_and(|(reason, _)| *reason != Reason::Exit)) {
        note("it ends early, so the later totals are taken from the snapshots");
    }
    points.extend(missing.into_iter().rev());
    Ok(Series { header, points, damage })
}

/// A folder is named `PROGRAM-DATE-PID`, and the first snapshot is taken at once.
fn header_of(folder: &Path, first: &Head) -> Header {
    let folder = folder.canonicalize().unwrap_or_default();
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let mut parts = name.split('-');
    let (program, pid) = (parts.next().unwrap_or_default().to_owned(), parts.nth(1).and_then(|pid| pid.parse().ok()));
    Header {
        program,
        pid: pid.unwrap_or(0),
        started_unix_ms: first.unix_ms,
        started_clock_ns: first.clock_ns,
        limit_bytes: None,
    }
}

fn point_of(header: &Header, head: Head) -> Point {
    let stats = Stats::from(head.stats);
    Point {
        ms: head.clock_ns.saturating_sub(header.started_clock_ns) / 1_000_000,
        live: stats.bytes_in_use,
        blocks: stats.blocks_in_use,
        peak: stats.peak_bytes_in_use,
        allocs: stats.num_allocs,
        allocated: stats.bytes_allocated,
        committed: None,
        resident: None,
        anonymous: None,
        own: None,
        c_live: stats.c_bytes(),
        parts: None,
    }
}
