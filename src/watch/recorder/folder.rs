//! One process's folder, and what is kept in it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::analysis::least_missed;
use crate::engine::RecursionGuard;
use crate::error::in_file;
use crate::export::recording::files::{self, Header, PEAK, Point, RETAINERS, Reason, SCAN_FORMAT, SERIES, Scan};
use crate::export::{json, since_epoch};
use crate::model::Snapshot;
use crate::owners::Retainers;
use crate::symbols::Resolve;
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
    pub(super) limit: Option<u64>,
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
}

impl Folder {
    /// Creates the hidden folder, under a name that no other process has. The process id is not enough for that,
    /// since containers that share a folder may share an id.
    pub(super) fn reserve(options: &Options) -> io::Result<Self> {
        let (program, pid, now) = (std::env::current_exe().unwrap_or_default(), std::process::id(), SystemTime::now());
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
        let (started_unix_ms, started_clock_ns) = (since_epoch(now).as_millis() as u64, sys::now());
        Ok(Self {
            path,
            hidden: Some(hidden),
            header: Header { program, pid, started_unix_ms, started_clock_ns, limit_bytes: options.limit },
            max_bytes: options.max_bytes,
            resolve: options.resolve,
            points: Vec::new(),
            is_series_whole: false,
            snapshots: Vec::new(),
            next_number: 0,
            peak_bytes: 0,
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Leaves nothing behind if nothing could be recorded.
    pub(super) fn release(&mut self) {
        if let Some(hidden) = self.hidden.as_ref().filter(|_| self.snapshots.is_empty()) {
            let _ = fs::remove_dir_all(hidden);
        }
    }

    fn replace(&self, name: &str, write: &dyn Fn(&mut dyn Write) -> io::Result<()>) -> io::Result<u64> {
        let path = self.hidden.as_ref().unwrap_or(&self.path).join(name);
        sys::file::replace_file(&path, false, write).map_err(in_file(&self.path))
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

    pub(super) fn set_peak(&mut self, guard: &RecursionGuard, peak: &Snapshot) -> io::Result<()> {
        self.peak_bytes = self.replace(PEAK, &|out| json::document(guard, peak, self.resolve).write(out))?;
        Ok(())
    }

    pub(super) fn set_scan(&mut self, found: &Retainers, at_exit: bool) -> io::Result<()> {
        let ms = found.0.time.saturating_sub(self.header.started_clock_ns) / 1_000_000;
        let scan = json::Versioned::new(SCAN_FORMAT, Scan { ms, at_exit, outline: Outline::of(found) });
        self.replace(RETAINERS[usize::from(at_exit)], &|out| scan.write(out)).map(drop)
    }

    pub(super) fn add_snapshot(&mut self, guard: &RecursionGuard, reason: Reason) -> io::Result<PathBuf> {
        let snapshot = &capture::snapshot();
        let name = reason.file_name(self.next_number);
        let bytes = self.replace(&name, &|out| json::document(guard, snapshot, self.resolve).write(out))?;
        self.next_number += 1;
        self.snapshots.push(Stored { name: name.clone(), reason, time: snapshot.time, bytes });
        while let Some(index) = self.one_too_many() {
            let name = self.snapshots.remove(index).name;
            let _ = fs::remove_file(self.hidden.as_ref().unwrap_or(&self.path).join(name));
        }
        Ok(self.path.join(name))
    }

    /// The snapshot to delete next, if there are too many or they take too much space. The oldest and the newest
    /// of each kind stay, except that the oldest requested one may go.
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
                Reason::Request => places.iter().copied().rev().skip(1).next_back().filter(|&place| place > 0),
                _ => least_missed(&places, |&place| self.snapshots[place].time).map(|index| places[index]),
            }
        })
    }
}
