//! Decides what to write, and when.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::folder::{Folder, Options};
use crate::engine::{RecursionGuard, TABLE};
use crate::export::recording::{Point, Reason};
use crate::sys::signal::SignalCount;
use crate::text::Bytes;
use crate::{capture, owners, sys};

const MILLISECOND: Duration = Duration::from_millis(1);
const DEFAULT_PERIOD: Duration = Duration::from_secs(10);

/// In bytes per second. The limit is checked often enough that a program growing this fast cannot cross it
/// unseen.
const FASTEST_GROWTH: f64 = 8e9;

pub(super) struct Run {
    options: Options,
    folder: Folder,
    signals: Option<SignalCount>,
    started: Instant,
    state: State,
}

#[derive(Default)]
struct State {
    /// When each kind of write is next due or allowed, as a time since the start.
    next_point: Duration,
    next_snapshot: Duration,
    next_limit_snapshot: Duration,
    next_scan: Duration,
    is_over_limit: bool,
    /// The bytes in use in the stored peak.
    peak: u64,
    has_warned: bool,
}

impl Run {
    pub(super) fn new(options: Options, signals: Option<SignalCount>) -> io::Result<Self> {
        Ok(Self {
            folder: Folder::reserve(&options)?,
            options,
            signals,
            started: Instant::now(),
            state: State::default(),
        })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Does what is due, and returns how long to rest.
    pub(super) fn step(&mut self, guard: &RecursionGuard) -> Duration {
        let mut rest = self.watch_limit(guard);
        if let Some(signals) = &mut self.signals {
            rest = rest.min(100 * MILLISECOND);
            if signals.has_arrived() {
                self.announce(guard, Reason::Request, "got its signal");
            }
        }
        let age = self.started.elapsed();
        if age >= self.state.next_snapshot {
            let is_saved = self.attempt(|run| run.snapshot_without_scan(guard, Reason::Periodic)).is_some();
            self.attempt(|run| run.save_peak(guard, 1.05));
            let cost = self.started.elapsed() - age;
            // A short run needs several snapshots to show a trend, so the gap starts small and grows with the
            // run's age. It also grows until snapshots take under 2% of a core.
            let by_default = || (age / 8).clamp(100 * MILLISECOND, DEFAULT_PERIOD).max((50 * cost).min(age / 4));
            self.state.next_snapshot = age.saturating_add(self.options.period.unwrap_or_else(by_default).max(2 * cost));
            // A scan for retainers costs far more than a snapshot. It has a budget of its own, so that it does not
            // make the snapshots too rare to judge.
            if is_saved && age >= self.state.next_scan {
                self.attempt(|run| run.save_retainers(false));
                let cost = self.started.elapsed() - age;
                let by_default = if self.options.period.is_none() { (50 * cost).min(age / 2) } else { Duration::ZERO };
                self.state.next_scan = age.saturating_add(by_default.max(2 * cost));
            }
        } else if age >= self.state.next_point {
            self.attempt(|run| run.point(guard));
        }
        rest.min(self.state.next_point.min(self.state.next_snapshot).saturating_sub(self.started.elapsed()))
    }

    /// Writes the last snapshot.
    pub(super) fn end(&mut self, guard: &RecursionGuard) -> Duration {
        self.attempt(|run| run.snapshot(guard, Reason::Exit));
        self.attempt(|run| run.save_peak(guard, 1.0));
        self.folder.release();
        Duration::ZERO
    }

    /// Takes a snapshot if memory has crossed the limit. Returns how soon to check again.
    fn watch_limit(&mut self, guard: &RecursionGuard) -> Duration {
        let Some(limit) = self.options.limit else { return Duration::MAX };
        let (live, resident) = (capture::stats().bytes_in_use, sys::resident().map_or(0, |resident| resident.total));
        let used = live.max(resident);
        if used >= limit && !self.state.is_over_limit && self.started.elapsed() >= self.state.next_limit_snapshot {
            self.state.is_over_limit = true;
            self.state.next_limit_snapshot = self.started.elapsed() + DEFAULT_PERIOD;
            let what = if live >= limit { "live" } else { "resident" };
            let why = format!("has {} {what}, and the limit is {}", Bytes(used), Bytes(limit));
            self.announce(guard, Reason::Limit, &why);
            self.attempt(|run| run.save_peak(guard, 1.0));
        }
        // Memory must fall a tenth below the limit before it can cross again, so a heap that hovers there
        // triggers once.
        self.state.is_over_limit &= used >= limit / 10 * 9;
        if used >= limit {
            return 100 * MILLISECOND;
        }
        Duration::from_secs_f64((limit - used) as f64 / FASTEST_GROWTH).max(2 * MILLISECOND)
    }

    /// Takes a snapshot, and says on standard error why and where.
    fn announce(&mut self, guard: &RecursionGuard, reason: Reason, why: &str) {
        if let Some(path) = self.attempt(|run| run.snapshot(guard, reason)) {
            sys::write_stderr(&format!("heaptally: process {} {why}; wrote {}\n", std::process::id(), path.display()));
        }
    }

    /// Tries a write. The first failure gets a warning, and later ones are silent.
    fn attempt<T>(&mut self, write: impl FnOnce(&mut Self) -> io::Result<T>) -> Option<T> {
        let result = write(self);
        if let Err(error) = &result
            && !std::mem::replace(&mut self.state.has_warned, true)
        {
            sys::write_stderr(&format!("heaptally: cannot record, and will keep trying in silence: {error}\n"));
        }
        result.ok()
    }

    pub(super) fn snapshot(&mut self, guard: &RecursionGuard, reason: Reason) -> io::Result<PathBuf> {
        let path = self.snapshot_without_scan(guard, reason)?;
        // The scan comes after the snapshot is on disk, since it takes time and memory that the process may not
        // have.
        self.attempt(|run| run.save_retainers(reason == Reason::Exit));
        Ok(path)
    }

    fn snapshot_without_scan(&mut self, guard: &RecursionGuard, reason: Reason) -> io::Result<PathBuf> {
        let saved = self.folder.add_snapshot(guard, reason);
        let noted = self.point(guard);
        saved.and_then(|path| noted.map(|()| path))
    }

    fn save_retainers(&mut self, at_exit: bool) -> io::Result<()> {
        if !cfg!(feature = "record") || !owners::is_tracking() {
            return Ok(());
        }
        self.folder.set_scan(&owners::retainers()?, at_exit)
    }

    fn point(&mut self, guard: &RecursionGuard) -> io::Result<()> {
        let (age, stats, overhead) = (self.started.elapsed(), capture::stats(), capture::overhead());
        self.state.next_point = age + (age / 100).clamp(20 * MILLISECOND, Duration::from_secs(1));
        let resident = sys::resident();
        self.folder.add_point(Point {
            ms: age.as_millis() as u64,
            live: stats.bytes_in_use,
            blocks: stats.blocks_in_use,
            peak: stats.peak_bytes_in_use,
            allocs: stats.num_allocs,
            allocated: stats.bytes_allocated,
            committed: capture::held_bytes(guard),
            resident: resident.map(|resident| resident.total),
            anonymous: resident.map(|resident| resident.anonymous),
            own: Some(overhead.own_bytes + overhead.symbol_bytes),
        })
    }

    /// Replaces the stored peak if the heap has since been more than `factor` times as high.
    fn save_peak(&mut self, guard: &RecursionGuard, factor: f64) -> io::Result<()> {
        if TABLE.bytes_at_peak() as f64 > self.state.peak as f64 * factor
            && let Some(peak) = capture::peak_snapshot().filter(|peak| peak.bytes_in_use() > self.state.peak)
        {
            self.folder.set_peak(guard, &peak)?;
            self.state.peak = peak.bytes_in_use();
        }
        Ok(())
    }
}
