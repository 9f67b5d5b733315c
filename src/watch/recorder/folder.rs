//! One process's folder, and what is kept in it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::run::Options;
use super::thinning::least_missed;
use crate::export::recording::{self, Header, PEAK, Point, RETAINERS, Reason, SERIES, Scan};
use crate::export::{json, since_epoch};
use crate::snapshot::retainers::Retainers;
use crate::snapshot::{Snapshot, Symbols};
use crate::sys::{self, about_file};

const MOST_POINTS: usize = 2048;
const MOST_PERIODIC: usize = 40;
/// Of those at the limit, and of those that were asked for.
const MOST_OTHERS: usize = 10;

struct Stored {
    path: PathBuf,
    reason: Reason,
    time: u64,
    bytes: u64,
}

pub(super) struct Folder {
    path: PathBuf,
    /// Where the files go until there is a snapshot and a series to show.
    hidden: Option<PathBuf>,
    header: Header,
    most_bytes: u64,
    symbols: Symbols,
    points: Vec<Point>,
    /// False if the file lacks some points, and may end in half a line.
    is_series_whole: bool,
    snapshots: Vec<Stored>,
    next_number: u64,
    peak_bytes: u64,
}

impl Folder {
    /// Takes a name that no other process has. Containers that share a folder may share a process id.
    pub(super) fn reserve(options: &Options) -> io::Result<Self> {
        let (program, pid, now) = (std::env::current_exe().unwrap_or_default(), std::process::id(), SystemTime::now());
        let program = program.file_stem().unwrap_or("program".as_ref()).to_string_lossy().into_owned();
        let plain: String = program.chars().take(64).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        let date =
            humantime::format_rfc3339_seconds(now.max(SystemTime::UNIX_EPOCH)).to_string().replace(['-', ':'], "");
        fs::create_dir_all(&options.parent).map_err(|error| about_file(&options.parent, &error))?;
        let mut attempt = 0;
        let (path, hidden) = loop {
            let name =
                format!("{plain}-{date}-{pid}") + &if attempt == 0 { String::new() } else { format!("-{attempt}") };
            let (path, hidden) = (options.parent.join(&name), options.parent.join(format!(".{name}")));
            match fs::create_dir(&hidden) {
                Ok(()) if !path.exists() => break (path, hidden),
                Ok(()) => drop(fs::remove_dir(&hidden)),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(about_file(&options.parent, &error)),
            }
            attempt += 1;
        };
        let (started_unix_ms, started_clock_ns) = (since_epoch(now).as_millis() as u64, sys::now());
        Ok(Self {
            path,
            hidden: Some(hidden),
            header: Header { program, pid, started_unix_ms, started_clock_ns, limit_bytes: options.limit },
            most_bytes: options.most_bytes,
            symbols: options.symbols,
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

    fn replace(&self, name: &str, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<u64> {
        let path = self.hidden.as_ref().unwrap_or(&self.path).join(name);
        sys::replace_file(&path, false, write).map_err(|error| about_file(&self.path, &error))
    }

    /// The file is opened each time, since a program may close descriptors that it does not know.
    pub(super) fn add_point(&mut self, point: Point) -> io::Result<()> {
        self.points.push(point);
        let is_full = self.points.len() > MOST_POINTS;
        while is_full && self.points.len() > MOST_POINTS * 3 / 4 {
            let Some(index) = least_missed(&self.points, |point| point.ms) else { break };
            self.points.remove(index);
        }
        if std::mem::take(&mut self.is_series_whole) && !is_full && self.hidden.is_none() {
            let file = File::options().append(true).open(self.path.join(SERIES));
            file.and_then(|mut file| file.write_all(&point.line()?)).map_err(|error| about_file(&self.path, &error))?;
        } else {
            self.replace(SERIES, |out| recording::write_series(out, &self.header, &self.points))?;
        }
        self.is_series_whole = true;
        if let Some(hidden) = self.hidden.as_ref().filter(|_| !self.snapshots.is_empty()) {
            fs::rename(hidden, &self.path).map_err(|error| about_file(&self.path, &error))?;
            self.hidden = None;
        }
        Ok(())
    }

    pub(super) fn set_peak(&mut self, peak: &Snapshot) -> io::Result<()> {
        self.peak_bytes = self.replace(PEAK, |out| json::document(peak, self.symbols).write(out))?;
        Ok(())
    }

    pub(super) fn set_scan(&mut self, found: &Retainers, at_exit: bool) -> io::Result<()> {
        let scan = Scan {
            ms: found.time().saturating_sub(self.header.started_clock_ns) / 1_000_000,
            outline: found.outline(),
        };
        self.replace(RETAINERS[usize::from(at_exit)], |out| scan.write(out)).map(drop)
    }

    pub(super) fn add_snapshot(&mut self, reason: Reason, snapshot: &Snapshot) -> io::Result<PathBuf> {
        let name = reason.file_name(self.next_number);
        let bytes = self.replace(&name, |out| json::document(snapshot, self.symbols).write(out))?;
        self.next_number += 1;
        self.snapshots.push(Stored { path: self.path.join(&name), reason, time: snapshot.time(), bytes });
        while let Some(index) = self.one_too_many() {
            let name = self.snapshots.remove(index).path;
            let _ =
                fs::remove_file(self.hidden.as_ref().unwrap_or(&self.path).join(name.file_name().unwrap_or_default()));
        }
        Ok(self.path.join(name))
    }

    /// The first and the newest of each kind stay, but for the first that was asked for.
    fn one_too_many(&self) -> Option<usize> {
        let bytes = self.peak_bytes + self.snapshots.iter().map(|stored| stored.bytes).sum::<u64>();
        let kinds = [(Reason::Periodic, MOST_PERIODIC), (Reason::Limit, MOST_OTHERS), (Reason::Request, MOST_OTHERS)];
        kinds.into_iter().find_map(|(reason, most)| {
            let places: Vec<usize> =
                (0..self.snapshots.len()).filter(|&at| self.snapshots[at].reason == reason).collect();
            if places.len() <= most && bytes <= self.most_bytes {
                return None;
            }
            match reason {
                Reason::Request => places.iter().copied().rev().skip(1).next_back().filter(|&place| place > 0),
                _ => least_missed(&places, |&place| self.snapshots[place].time).map(|index| places[index]),
            }
        })
    }
}
