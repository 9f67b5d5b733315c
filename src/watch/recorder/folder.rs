//! One process's folder, and what is kept in it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::limit::Threshold;
use crate::analysis::least_missed;
use crate::engine::RecursionGuard;
use crate::error::in_file;
use crate::export::recording::files::{self, Header, LOCK, PEAK, Point, RETAINERS, Reason, SCAN_FORMAT, SERIES, Scan};
use crate::export::{json, since_epoch};
use crate::model::{Resident, Snapshot};
use crate::owners::Retainers;
use crate::symbols::{Resolve, release_debug_info};
use crate::sys::file_lock::FileLock;
use crate::text::Outline;
use crate::{capture, sys};

const MAX_POINTS: usize = 2048;
const MAX_PERIODIC: usize = 40;
/// How many snapshots to keep of those taken at the limit, and of those taken on request.
const MAX_OTHERS: usize = 10;

#[derive(Clone, Debug)]
pub(super) struct Options {
    /// The folder in which each process makes its own.
    pub(super) parent: PathBuf,
    pub(super) period: Option<Duration>,
    pub(super) max_bytes: u64,
    /// The budget of all the recordings in `parent`.
    pub(super) max_total_bytes: Option<u64>,
    pub(super) limit: Option<Threshold>,
    pub(super) resolve: Resolve,
}

struct Stored {
    name: String,
    reason: Reason,
    time: u64,
    bytes: u64,
}

pub(super) struct Folder {
    path: PathBuf,
    /// The folder under its hidden name. It is renamed once it has a snapshot and a series, so that a reader
    /// never finds it empty.
    hidden: Option<PathBuf>,
    /// `None` where files cannot be locked. It is taken with the first snapshot, on the recorder's thread, since a write
    /// past `ulimit -f` on the program's thread would end the program.
    lock: Option<FileLock>,
    header: Header,
    max_bytes: u64,
    resolve: Resolve,
    points: Vec<Point>,
    /// False if the file lacks some points, and may end in half a line.
    is_series_whole: bool,
    snapshots: Vec<Stored>,
    next_number: u64,
    /// The size of the peak's file.
    peak_bytes: u64,
    /// The bytes in use in the stored peak, and at the stored largest scan.
    pub(super) live_at_peak: u64,
    live_at_largest_scan: u64,
}

impl Folder {
    /// Creates the hidden folder, under a name that no other process has. The process id is not enough for that,
    /// since containers that share a folder may share an id.
    pub(super) fn reserve(options: &Options) -> io::Result<Self> {
        let (program, pid, now) = (PathBuf::from(sys::program_paths().0), std::process::id(), SystemTime::now());
        let program = program.file_stem().unwrap_or("program".as_ref()).to_string_lossy().into_owned();
        let plain: String = program.chars().take(64).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        let date =
            humantime::format_rfc3339_seconds(now.max(SystemTime::UNIX_EPOCH)).to_string().replace(['-', ':'], "");
        fs::create_dir_all(&options.parent).map_err(in_file(&options.parent))?;
        let mut attempt = 0;
        let (path, hidden) = loop {
            let name =
                format!("{plain}-{date}-{pid}") + &if attempt == 0 { String::new() } else { format!("-{attempt}") };
            let (path, hidden) = (options.parent.join(&name), options.parent.join(format!(".{name}")));
            match fs::create_dir(&hidden) {
                Ok(()) if !path.exists() => break (path, hidden),
                Ok(()) => drop(fs::remove_dir(&hidden)),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(in_file(&options.parent)(error)),
            }
            attempt += 1;
        };
        let limit_bytes = options.limit.as_ref().map(|limit| limit.bytes);
        let (started_unix_ms, started_clock_ns) = (since_epoch(now).as_millis() as u64, sys::now());
        Ok(Self {
            path,
            hidden: Some(hidden),
            lock: None,
            header: Header { program, pid, started_unix_ms, started_clock_ns, limit_bytes },
            max_bytes: options.max_bytes,
            resolve: options.resolve,
            points: Vec::new(),
            is_series_whole: false,
            snapshots: Vec::new(),
            next_number: 0,
            peak_bytes: 0,
            live_at_peak: 0,
            live_at_largest_scan: 0,
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    fn file(&self, name: &str) -> PathBuf {
        self.hidden.as_ref().unwrap_or(&self.path).join(name)
    }

    /// Takes the lock, and makes it and the folder again if someone has deleted them. Returns whether the series was deleted.
    pub(super) fn restore(&mut self) -> io::Result<bool> {
        let is_lost = !self.file(if self.hidden.is_some() { "" } else { SERIES }).exists();
        if is_lost {
            fs::create_dir_all(self.file("")).map_err(in_file(&self.path))?;
            self.snapshots.retain(|stored| self.path.join(&stored.name).exists());
            (self.is_series_whole, self.live_at_peak, self.live_at_largest_scan) = (false, 0, 0);
        }
        if self.lock.as_ref().is_none_or(|lock| !lock.still_locks(&self.file(LOCK))) {
            // The old lock goes first, since the new one may get its descriptor.
            self.lock = None;
            self.lock = FileLock::take(&self.file(LOCK)).ok();
        }
        Ok(is_lost)
    }

    /// Removes the control socket, and leaves nothing behind if nothing could be recorded.
    pub(super) fn release(&mut self) {
        let _ = fs::remove_file(self.file(files::SOCKET));
        if let Some(hidden) = self.hidden.as_ref().filter(|_| self.snapshots.is_empty()) {
            let _ = fs::remove_dir_all(hidden);
        }
    }

    fn replace(&self, name: &str, write: &dyn Fn(&mut dyn Write) -> io::Result<()>) -> io::Result<u64> {
        sys::file::replace_file(&self.file(name), false, write).map_err(in_file(&self.path))
    }

    fn write_snapshot(&self, guard: &RecursionGuard, name: &str, snapshot: Snapshot) -> io::Result<u64> {
        let document = json::compact_document(guard, snapshot, self.resolve);
        self.resolve.inspect(|_| release_debug_info(guard));
        self.replace(name, &|out| document.write(out))
    }

    /// Appends a point to the series, or rewrites the series after thinning it out. The file is opened anew each
    /// time, because some programs close descriptors that they do not know.
    pub(super) fn add_point(&mut self, point: Point) -> io::Result<()> {
        self.points.push(point);
        let is_full = self.points.len() > MAX_POINTS;
        while is_full && self.points.len() > MAX_POINTS * 3 / 4 {
            let Some(index) = least_missed(&self.points, |point| point.ms) else { break };
            self.points.remove(index);
        }
        if std::mem::take(&mut self.is_series_whole) && !is_full && self.hidden.is_none() {
            let file = File::options().append(true).open(self.path.join(SERIES));
            file.and_then(|mut file| file.write_all(&point.line()?)).map_err(in_file(&self.path))?;
        } else {
            self.replace(SERIES, &|out| files::write_series(out, &self.header, &self.points))?;
        }
        self.is_series_whole = true;
        if let Some(hidden) = self.hidden.as_ref().filter(|_| !self.snapshots.is_empty()) {
            fs::rename(hidden, &self.path).map_err(in_file(&self.path))?;
            self.hidden = None;
        }
        Ok(())
    }

    pub(super) fn set_peak(&mut self, guard: &RecursionGuard, peak: Snapshot) -> io::Result<()> {
        let live = peak.bytes_in_use;
        (self.peak_bytes, self.live_at_peak) = (self.write_snapshot(guard, PEAK, peak)?, live);
        Ok(())
    }

    /// Stores a scan at whose start and end at least `live` bytes were in use.
    pub(super) fn set_scan(&mut self, found: &Retainers, live: u64, at_exit: bool) -> io::Result<()> {
        let ms = found.0.time.saturating_sub(self.header.started_clock_ns) / 1_000_000;
        let scan =
            json::Versioned::new(SCAN_FORMAT, Scan { ms, at_exit, is_largest: false, outline: Outline::of(found) });
        let [newest, last, largest] = RETAINERS;
        self.replace(if at_exit { last } else { newest }, &|out| scan.write(out))?;
        if !at_exit && live >= self.live_at_largest_scan {
            self.replace(largest, &|out| scan.write(out))?;
            self.live_at_largest_scan = live;
        }
        Ok(())
    }

    pub(super) fn add_snapshot(
        &mut self,
        guard: &RecursionGuard,
        reason: Reason,
        resident: Option<Resident>,
    ) -> io::Result<PathBuf> {
        let (snapshot, name) =
            (Snapshot { resident, ..capture::folded_snapshot(guard) }, reason.file_name(self.next_number));
        let (time, bytes) = (snapshot.time, self.write_snapshot(guard, &name, snapshot)?);
        self.next_number += 1;
        self.snapshots.push(Stored { name: name.clone(), reason, time, bytes });
        while let Some(index) = self.one_too_many() {
            let name = self.snapshots.remove(index).name;
            let _ = fs::remove_file(self.file(&name));
        }
        Ok(self.path.join(name))
    }

    /// The snapshot to delete next, if there are too many or they take too much space. The oldest and the newest
    /// of each kind stay, except that the oldest requested one may go unless it is the first of all.
    fn one_too_many(&self) -> Option<usize> {
        let bytes = self.peak_bytes + self.snapshots.iter().map(|stored| stored.bytes).sum::<u64>();
        let kinds = [(Reason::Periodic, MAX_PERIODIC), (Reason::Limit, MAX_OTHERS), (Reason::Request, MAX_OTHERS)];
        kinds.into_iter().find_map(|(reason, most)| {
            let places: Vec<usize> =
                (0..self.snapshots.len()).filter(|&at| self.snapshots[at].reason == reason).collect();
            if places.len() <= most && bytes <= self.max_bytes {
                return None;
            }
            match reason {
                Reason::Request => places.iter().copied().rev().skip(1).rfind(|&place| place > 0),
                _ => least_missed(&places, |&place| self.snapshots[place].time).map(|index| places[index]),
            }
        })
    }
}
