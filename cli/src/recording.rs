//! One process's recording, which may still be growing.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use heaptally::__command::text::{Bytes, Plain, Time};
use heaptally::__command::{self as internal, Header, History, PEAK, Point, RETAINERS, Reason, SERIES, Scan};
use heaptally::{Snapshot, Suspect};

use crate::input::Moment;
use crate::output::note;
use crate::symbols::Symbolizer;

/// It takes this many snapshots to name a suspect.
const LEAST_SNAPSHOTS: usize = 5;

#[derive(Clone)]
pub struct Recording {
    pub path: PathBuf,
    pub header: Header,
    pub points: Vec<Point>,
    /// Oldest first.
    pub snapshots: Vec<(Reason, PathBuf)>,
    /// Scans for retainers, each after its title.
    pub scans: Vec<(String, Scan)>,
}

/// What the snapshots of a running program say together.
#[derive(Default)]
pub struct Trend {
    pub suspects: Vec<Suspect>,
    /// Whether there were snapshots enough to name any.
    pub is_judged: bool,
    /// The snapshot from the middle of the run, and the last before the program began to exit.
    pub stretch: Option<(Snapshot, Snapshot)>,
    /// In bytes a second.
    pub growth_outside_heap: Option<f64>,
}

/// Whether a file is one that a recorder wrote.
pub fn is_part(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name == SERIES || name == PEAK || RETAINERS.contains(&&*name) || Reason::of_file(&name).is_some()
}

/// The recordings in a folder that processes share, in order of name.
pub fn all_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let shown = entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<PathBuf> = shown.map(|entry| entry.path()).filter(|path| path.join(SERIES).is_file()).collect();
    paths.sort();
    Ok(paths)
}

/// `None` if the recorder has thinned it out meanwhile.
pub fn load(file: &Path, symbolizer: &mut Symbolizer) -> Result<Option<Snapshot>> {
    let read = fs::read(file)
        .and_then(|bytes| internal::read_snapshot(&bytes, &mut |module, at| symbolizer.resolve(module, at)));
    match read {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", file.display())),
    }
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        let series = path.join(SERIES);
        let read = fs::read(&series).and_then(|bytes| internal::read_series(&bytes));
        let (header, points) = read.with_context(|| format!("cannot read {}", series.display()))?;
        let numbered = |entry: fs::DirEntry| Some((Reason::of_file(entry.file_name().to_str()?)?, entry.path()));
        let mut files: Vec<((u64, Reason), PathBuf)> = fs::read_dir(path)?.flatten().filter_map(numbered).collect();
        files.sort();
        let snapshots = files.into_iter().map(|((_, reason), file)| (reason, file)).collect();
        let mut scans = Vec::new();
        for (file, is_exit) in
            RETAINERS.map(|name| path.join(name)).into_iter().zip([false, true]).filter(|(it, _)| it.exists())
        {
            let read = fs::read(&file).and_then(|bytes| Scan::read(&bytes));
            let Ok(scan) = read.inspect_err(|error| note(format_args!("leaving out {}: {error}", file.display())))
            else {
                continue;
            };
            let when = if is_exit {
                "at exit".to_owned()
            } else {
                format!("{} into the run", Time(Duration::from_millis(scan.ms)))
            };
            scans.push((format!("Who keeps it alive, {when}"), scan));
        }
        Ok(Self { path: path.to_owned(), header, points, snapshots, scans })
    }

    pub fn has_exited(&self) -> bool {
        self.snapshots.iter().any(|(reason, _)| *reason == Reason::Exit)
    }

    pub fn duration(&self) -> Duration {
        Duration::from_millis(self.points.last().map_or(0, |point| point.ms))
    }

    pub fn peak_bytes(&self) -> u64 {
        self.points.iter().map(|point| point.peak).max().unwrap_or(0)
    }

    pub fn time_of(&self, snapshot: &Snapshot) -> Duration {
        internal::time_in(&self.header, snapshot)
    }

    /// Such as `app, process 12: 3s, then it exited; peak 4.0 MiB`.
    pub fn headline(&self) -> String {
        let ending = if self.has_exited() { "then it exited" } else { "and it was killed or still runs" };
        let (program, pid, time) = (Plain(&self.header.program), self.header.pid, Time(self.duration()));
        format!("{program}, process {pid}: {time} recorded, {ending}; peak {}", Bytes(self.peak_bytes()))
    }

    pub fn at(&self, moment: Moment, symbolizer: &mut Symbolizer) -> Result<Snapshot> {
        let only = match moment {
            Moment::Limit => Some(Reason::Limit),
            Moment::Request => Some(Reason::Request),
            _ => None,
        };
        let wanted = self.snapshots.iter().filter(|(reason, _)| only.is_none_or(|only| only == *reason));
        let mut files: Vec<&PathBuf> = wanted.map(|(_, file)| file).collect();
        if moment != Moment::First {
            files.reverse();
        }
        let mut snapshot = files.iter().find_map(|file| load(file, symbolizer).transpose()).transpose()?;
        // A program that was killed while it grew may be past its stored peak.
        if moment == Moment::Peak
            && let Some(peak) = load(&self.path.join(PEAK), symbolizer)?
            && snapshot.as_ref().is_none_or(|last| last.bytes_in_use() <= peak.bytes_in_use())
        {
            snapshot = Some(peak);
        }
        let kind = only.map(|reason| format!("`{}` ", reason.name())).unwrap_or_default();
        snapshot.with_context(|| format!("{} has no {kind}snapshot", self.path.display()))
    }

    /// Reads the periodic snapshots one by one.
    pub fn trend(&self, symbolizer: &mut Symbolizer) -> Result<Trend> {
        let (mut history, mut count) = (History::default(), 0);
        let (mut middle, mut latest) = (None::<Snapshot>, None::<Snapshot>);
        let periodic: Vec<_> = self.snapshots.iter().filter(|(reason, _)| *reason == Reason::Periodic).collect();
        for (index, (_, file)) in periodic.iter().enumerate() {
            let Some(snapshot) = load(file, symbolizer)? else { continue };
            // A program that is on its way out frees what it leaked, too.
            let has_fallen = |before: &Snapshot| snapshot.bytes_in_use() < before.bytes_in_use();
            if index + 1 == periodic.len() && self.has_exited() && latest.as_ref().is_some_and(has_fallen) {
                break;
            }
            history.push(&snapshot);
            count += 1;
            if let Some(before) = latest.replace(snapshot)
                && (middle.is_none() || self.time_of(&before) <= self.duration() / 2)
            {
                middle = Some(before);
            }
        }
        Ok(Trend {
            suspects: latest.as_ref().map(|latest| history.suspects(latest)).unwrap_or_default(),
            is_judged: count >= LEAST_SNAPSHOTS,
            stretch: middle.zip(latest),
            growth_outside_heap: self.growth_outside_heap(),
        })
    }

    /// Whether resident size outgrew twice the heap's peak in each of the run's last three quarters.
    fn growth_outside_heap(&self) -> Option<f64> {
        /// Resident size moves by arenas, so smaller steps say nothing.
        const LEAST_STEP: f64 = 4.0 * 1024.0 * 1024.0;
        let end = self.points.last()?.ms;
        let unexplained = |quarter: u64| {
            let point = self.points.iter().find(|point| point.ms >= end / 4 * quarter)?;
            Some(point.resident? as f64 - 2.0 * point.peak as f64)
        };
        let levels = [unexplained(1)?, unexplained(2)?, unexplained(3)?, unexplained(4)?];
        let keeps_growing = levels.windows(2).all(|pair| pair[1] - pair[0] >= LEAST_STEP);
        keeps_growing.then(|| (levels[3] - levels[0]) / (0.75 * end as f64 / 1e3))
    }
}

impl Trend {
    /// One sentence.
    pub fn verdict(&self) -> String {
        match (self.suspects.len(), self.is_judged) {
            (0, true) => "No line keeps growing".to_owned(),
            (0, false) => format!("Too short to judge growth, which takes {LEAST_SNAPSHOTS} snapshots"),
            (1, _) => "1 line keeps growing".to_owned(),
            (lines, _) => format!("{lines} lines keep growing"),
        }
    }

    pub fn outside_heap_note(&self) -> Option<String> {
        self.growth_outside_heap.map(|rate| {
            let rate = Bytes(rate as u64);
            format!("Resident size grows by {rate}/s outside the Rust heap: a leak in C code, or memory that the allocator holds")
        })
    }
}
