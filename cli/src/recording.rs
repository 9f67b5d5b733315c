//! Finds recordings, reads their verdicts and answers, and describes them.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use heaptally::export::recording::{Owners, Recording, SERIES, Scan, SnapshotFile, Trend};
use heaptally::text::{Bytes, Elapsed, Escaped};
use heaptally::{Snapshot, Suspect};

use crate::output::note_skipped;
use crate::progress;
use crate::symbols::Store;

/// The recordings in a folder that processes share, in order of name.
pub fn all_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let shown = entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<PathBuf> = shown.map(|entry| entry.path()).filter(|path| path.join(SERIES).is_file()).collect();
    paths.sort();
    Ok(paths)
}

/// What was read, unless it is gone or damaged. Damage gets a note.
pub fn if_whole<T>(read: io::Result<Option<T>>) -> Option<T> {
    read.map_err(note_skipped).ok()?
}

pub fn trend(recording: &Recording, symbols: &mut Store) -> Trend {
    trend_with(recording, symbols, &mut |_, _| {})
}

/// Shows `visit` each snapshot as it is read.
pub fn trend_with(
    recording: &Recording,
    symbols: &mut Store,
    visit: &mut dyn FnMut(&SnapshotFile, &Snapshot),
) -> Trend {
    let mut done = 0;
    let trend = recording.trend_with(symbols, &mut |file, snapshot| {
        done += 1;
        progress::say(format!("read {done} of {} snapshots", recording.snapshots.len()));
        visit(file, snapshot);
    });
    trend.skipped.iter().for_each(note_skipped);
    trend
}

pub fn peak_bytes(recording: &Recording) -> u64 {
    recording.points.iter().map(|point| point.peak).max().unwrap_or(0)
}

/// The scans for retainers, each with its title. A damaged one is left out, with a note.
pub fn titled_scans(recording: &Recording) -> Vec<(String, Scan)> {
    let with_title = |scan: Scan| {
        let time = Elapsed(Duration::from_millis(scan.ms));
        let when = if scan.at_exit { "at exit".to_owned() } else { format!("{time} into the run") };
        (format!("Who keeps it alive, {when}{}", if scan.is_largest { ", in the largest scan" } else { "" }), scan)
    };
    recording.scans().filter_map(|scan| if_whole(scan.map(Some))).map(with_title).collect()
}

/// The stored answers about owners, oldest first. A damaged one is left out, with a note.
pub fn answers(recording: &Recording) -> Vec<Owners> {
    recording.owners().filter_map(|answer| if_whole(answer.map(Some))).collect()
}

/// The newest answer that knows a suspect's blocks says who holds them.
pub fn holder_of(answers: &[Owners], suspect: &Suspect) -> Option<String> {
    answers.iter().rev().find_map(|answer| answer.holder_of(suspect))
}

/// The newest answer with its title.
pub fn titled_answer(recording: &Recording, answers: &[Owners]) -> Option<(String, Scan)> {
    let scan = recording.scan_of(answers.last()?);
    Some((format!("Who holds it, {} into the run", Elapsed(Duration::from_millis(scan.ms))), scan))
}

/// The time of the snapshot that the verdict's sizes are from.
pub fn time_of_verdict(recording: &Recording, trend: &Trend) -> Option<Duration> {
    trend.second_half.as_ref().map(|(_, latest)| recording.time_of(latest))
}

pub fn is_alive(recording: &Recording) -> bool {
    !recording.has_exited() && recording.is_running() != Some(false)
}

/// What became of the process, as words that follow "it".
pub fn ending(recording: &Recording) -> &'static str {
    match recording.is_running() {
        _ if recording.has_exited() => "exited",
        Some(true) => "still runs",
        Some(false) => "was killed or crashed",
        None => "was killed or still runs",
    }
}

/// Such as `app, process 12: 3s recorded, then it exited; peak 4.0 MiB`.
pub fn headline(recording: &Recording) -> String {
    let ending = ending(recording);
    let ending = format!("{} it {ending}", if ending.ends_with("runs") { "and" } else { "then" });
    let (program, pid, time) =
        (Escaped(&recording.header.program), recording.header.pid, Elapsed(recording.duration()));
    format!("{program}, process {pid}: {time} recorded, {ending}; peak {}", Bytes(peak_bytes(recording)))
}
