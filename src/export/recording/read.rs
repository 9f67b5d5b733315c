//! Opens a recording.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use super::files::{Header, LOCK, PEAK, Point, RETAINERS, Reason, SCAN_FORMAT, SERIES, Scan, is_own_file};
use super::series::{Series, parse_series};
use crate::engine::{RecursionGuard, guarded};
use crate::error::error_type;
use crate::export::json::{Head, parse};
use crate::model::Snapshot;
use crate::symbols::SymbolStore;
use crate::sys::file_lock::FileLock;

error_type! {
    RecordingError {
        Unreadable(path: PathBuf, cause: io::Error) => cause.kind(), "cannot read {}: {cause}", path.display();
    }
}

type Parser<'a, T> = &'a mut dyn FnMut(&[u8]) -> io::Result<T>;

/// Reads a file and parses it. An error names the file.
fn read<T>(_: &RecursionGuard, path: &Path, parse: Parser<'_, T>) -> io::Result<T> {
    fs::read(path).and_then(|bytes| parse(&bytes)).map_err(unreadable(path))
}

pub(super) fn unreadable(path: &Path) -> impl Fn(io::Error) -> io::Error {
    |cause| RecordingError::Unreadable(path.to_owned(), cause).into()
}

/// As `read`, for the file at `path` or the one named `within` that folder. `None` if there is no such file.
pub(super) fn read_if_present<T>(
    guard: &RecursionGuard,
    path: &Path,
    within: Option<&str>,
    parse: Parser<'_, T>,
) -> io::Result<Option<T>> {
    match read(guard, &within.map_or(path.to_owned(), |name| path.join(name)), parse) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// One process's recording, as it was when it was opened. The process may still be adding to it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recording {
    /// Its folder.
    pub path: PathBuf,
    /// Which process it is of.
    pub header: Header,
    /// The totals over time, oldest first.
    pub points: Vec<Point>,
    /// The snapshots, oldest first, without that of the [peak](Self::peak).
    pub snapshots: Vec<SnapshotFile>,
    /// A message for each kind of damage in the series.
    pub damage: Vec<String>,
}

/// A snapshot of a [`Recording`] that has not been read yet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SnapshotFile {
    /// Why it was taken.
    pub reason: Reason,
    /// Its file.
    pub path: PathBuf,
    number: u64,
}

impl SnapshotFile {
    /// Reads it. `None` if the recorder has deleted it since, to thin out old snapshots.
    pub fn load(&self, symbols: &mut SymbolStore) -> io::Result<Option<Snapshot>> {
        guarded(|guard| read_if_present(guard, &self.path, None, &mut |bytes| Snapshot::from_json_with(bytes, symbols)))
    }
}

impl Recording {
    /// Opens one process's folder, which is within the folder that was given to the recorder.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let file = |entry: fs::DirEntry| {
            let (number, reason) = Reason::of_file(entry.file_name().to_str()?)?;
            Some(SnapshotFile { reason, path: entry.path(), number })
        };
        guarded(|guard| {
            let mut snapshots: Vec<SnapshotFile> =
                fs::read_dir(path).into_iter().flatten().flatten().filter_map(file).collect();
            snapshots.sort_by_key(|file| (file.number, file.reason));
            let files = Vec::from_iter(snapshots.iter().map(|file| (file.reason, file.path.as_path())));
            let Series { header, points, damage } =
                read(guard, &path.join(SERIES), &mut |bytes| parse_series(bytes, path, &files))?;
            Ok(Self { path: path.to_owned(), header, points, snapshots, damage })
        })
    }

    /// Whether a file has one of the names that a recorder gives its files.
    pub fn is_own_file(file: &Path) -> bool {
        is_own_file(file)
    }

    /// Whether the recorder wrote its last snapshot. If not, the process was killed or still runs.
    pub fn has_exited(&self) -> bool {
        self.snapshots.iter().any(|file| file.reason == Reason::Exit)
    }

    /// Whether the process is still recording, by the file lock that it holds. `None` if that cannot be told, as for a
    /// copy of the folder or a recording of version 0.1.0.
    pub fn is_running(&self) -> Option<bool> {
        guarded(|_| FileLock::is_held(&self.path.join(LOCK), &self.path.join(SERIES)))
    }

    /// The time from the start to the last point.
    pub fn duration(&self) -> Duration {
        Duration::from_millis(self.points.last().map_or(0, |point| point.ms))
    }

    /// How long after the start one of this recording's snapshots was taken.
    pub fn time_of(&self, snapshot: &Snapshot) -> Duration {
        Duration::from_nanos(snapshot.time.saturating_sub(self.header.started_clock_ns))
    }

    /// As [`time_of`](Self::time_of), from the start of a snapshot's file alone. `None` if that is gone, or is not as the
    /// recorder wrote it.
    pub fn time_of_file(&self, file: &SnapshotFile) -> Option<Duration> {
        let nanos = guarded(|_| Head::read(&file.path))?.clock_ns;
        Some(Duration::from_nanos(nanos.saturating_sub(self.header.started_clock_ns)))
    }

    /// The stored snapshot of the peak, if there is one yet. The recorder updates it now and
    /// then, so the last snapshot of a process that was killed while it grew can be higher.
    pub fn peak(&self, symbols: &mut SymbolStore) -> io::Result<Option<Snapshot>> {
        guarded(|guard| {
            read_if_present(guard, &self.path, Some(PEAK), &mut |bytes| Snapshot::from_json_with(bytes, symbols))
        })
    }

    /// If retainers were tracked: the newest scan from while the program ran, the one at its exit, and the one of the
    /// largest heap if that is an earlier one.
    pub fn scans(&self) -> impl Iterator<Item = io::Result<Scan>> {
        let mut newest_ms = None;
        RETAINERS.into_iter().enumerate().filter_map(move |(index, name)| {
            let (at_exit, is_largest) = (index == 1, index == 2);
            let parse = &mut |bytes: &[u8]| Ok(Scan { at_exit, is_largest, ..parse(bytes, SCAN_FORMAT)? });
            let scan = guarded(|guard| read_if_present(guard, &self.path, Some(name), parse)).transpose()?;
            let ms = scan.as_ref().ok().map(|scan| scan.ms);
            newest_ms = if index == 0 { ms } else { newest_ms };
            (!is_largest || ms.is_none() || ms != newest_ms).then_some(scan)
        })
    }
}
