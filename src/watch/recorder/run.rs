//! Decides what to write, and when.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::folder::Folder;
use crate::export::recording::{Point, Reason};
use crate::snapshot::text::Bytes;
use crate::snapshot::{self, Symbols, retainers};
use crate::sys::{self, SignalCount};

const MILLISECOND: Duration = Duration::from_millis(1);
const DEFAULT_PERIOD: Duration = Duration::from_secs(10);

/// The limit is looked at before a program that takes this many bytes a second could cross it.
const FASTEST_GROWTH: f64 = 8e9;

#[derive(Clone, Debug)]
pub(super) struct Options {
    pub(super) parent: PathBuf,
    pub(super) period: Option<Duration>,
    pub(super) most_bytes: u64,
    pub(super) limit: Option<u64>,
    pub(super) symbols: Symbols,
}

pub(super) struct Run {
    options: Options,
    folder: Folder,
    signals: Option<SignalCount>,
    started: Instant,
    /// These are times since the start.
    next_point: Duration,
    next_snapshot: Duration,
    next_limit_snapshot: Duration,
    is_over_limit: bool,
    /// The bytes in use in the stored peak.
    peak: u64,
    has_warned: bool,
}

impl Run {
    pub(super) fn new(options: Options, signals: Option<SignalCount>) -> io::Result<Self> {
        let folder = Folder::reserve(&options)?;
        let (started, [next_point, next_snapshot, next_limit_snapshot]) = (Instant::now(), [Duration::ZERO; 3]);
        let (is_over_limit, peak, has_warned) = Default::default();
        Ok(Self {
            options,
            folder,
            signals,
            started,
            next_point,
            next_snapshot,
            next_limit_snapshot,
            is_over_limit,
            peak,
            has_warned,
        })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Does what is due, and returns how long to rest.
    pub(super) fn step(&mut self) -> Duration {
        let mut rest = self.watch_limit();
        if let Some(signals) = &mut self.signals {
            rest = rest.min(100 * MILLISECOND);
            if signals.has_risen() {
                self.announce(Reason::Request, "got its signal");
            }
        }
        let age = self.started.elapsed();
        if age >= self.next_snapshot {
            self.attempt(|run| run.snapshot(Reason::Periodic));
            self.attempt(|run| run.save_peak(1.05));
            let cost = self.started.elapsed() - age;
            // A young run needs its snapshots to show a trend, and geometric gaps make them few.
            let by_default = || (age / 4).clamp(100 * MILLISECOND, DEFAULT_PERIOD).max((50 * cost).min(age / 2));
            self.next_snapshot = age.saturating_add(self.options.period.unwrap_or_else(by_default).max(2 * cost));
        } else if age >= self.next_point {
            self.attempt(Self::point);
        }
        rest.min(self.next_point.min(self.next_snapshot).saturating_sub(self.started.elapsed()))
    }

    /// Writes the last snapshot. There is nothing to rest for after that.
    pub(super) fn end(&mut self) -> Duration {
        self.attempt(|run| run.snapshot(Reason::Exit));
        self.attempt(|run| run.save_peak(1.0));
        self.folder.release();
        Duration::ZERO
    }

    /// Returns how soon to look again.
    fn watch_limit(&mut self) -> Duration {
        let Some(limit) = self.options.limit else { return Duration::MAX };
        let (live, resident) = (snapshot::stats().bytes_in_use, sys::resident().map_or(0, |resident| resident.total));
        let used = live.max(resident);
        if used >= limit && !self.is_over_limit && self.started.elapsed() >= self.next_limit_snapshot {
            self.is_over_limit = true;
            self.next_limit_snapshot = self.started.elapsed() + DEFAULT_PERIOD;
            let what = if live >= limit { "live" } else { "resident" };
            self.announce(Reason::Limit, &format!("has {} {what}, and the limit is {}", Bytes(used), Bytes(limit)));
            self.attempt(|run| run.save_peak(1.0));
        }
        // A heap that hovers at the limit crosses it once.
        self.is_over_limit &= used >= limit / 10 * 9;
        if used >= limit {
            return 100 * MILLISECOND;
        }
        Duration::from_secs_f64((limit - used) as f64 / FASTEST_GROWTH).max(2 * MILLISECOND)
    }

    fn announce(&mut self, reason: Reason, why: &str) {
        if let Some(path) = self.attempt(|run| run.snapshot(reason)) {
            sys::write_stderr(&format!("heaptally: process {} {why}; wrote {}\n", std::process::id(), path.display()));
        }
    }

    fn attempt<T>(&mut self, write: impl FnOnce(&mut Self) -> io::Result<T>) -> Option<T> {
        let warn = |error: &io::Error, has_warned: &mut bool| {
            if !std::mem::replace(has_warned, true) {
                sys::write_stderr(&format!("heaptally: cannot record, and will keep trying in silence: {error}\n"));
            }
        };
        write(self).inspect_err(|error| warn(error, &mut self.has_warned)).ok()
    }

    pub(super) fn snapshot(&mut self, reason: Reason) -> io::Result<PathBuf> {
        let saved = self.folder.add_snapshot(reason, &snapshot::snapshot());
        let noted = self.point();
        let path = saved.and_then(|path| noted.map(|()| path))?;
        // After the snapshot is safe, since a scan takes time and memory.
        self.attempt(|run| run.save_retainers(reason == Reason::Exit));
        Ok(path)
    }

    fn save_retainers(&mut self, at_exit: bool) -> io::Result<()> {
        if !retainers::is_tracking() {
            return Ok(());
        }
        self.folder.set_scan(&retainers::retainers()?, at_exit)
    }

    fn point(&mut self) -> io::Result<()> {
        let (age, stats) = (self.started.elapsed(), snapshot::stats());
        self.next_point = age + (age / 100).clamp(20 * MILLISECOND, Duration::from_secs(1));
        self.folder.add_point(Point {
            ms: age.as_millis() as u64,
            live: stats.bytes_in_use,
            blocks: stats.blocks_in_use,
            peak: stats.peak_bytes_in_use,
            allocs: stats.num_allocs,
            allocated: stats.bytes_allocated,
            committed: snapshot::held_bytes(),
            resident: sys::resident().map(|resident| resident.total),
        })
    }

    /// Replaces the stored peak, if the heap has been `factor` times as high.
    fn save_peak(&mut self, factor: f64) -> io::Result<()> {
        if crate::engine::bytes_at_peak() as f64 > self.peak as f64 * factor
            && let Some(peak) = snapshot::peak_snapshot().filter(|peak| peak.bytes_in_use() > self.peak)
        {
            self.folder.set_peak(&peak)?;
            self.peak = peak.bytes_in_use();
        }
        Ok(())
    }
}
