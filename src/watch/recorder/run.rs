//! Decides what to write, and when.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::folder::{Folder, Options};
use super::prune::prune;
use crate::engine::{RecursionGuard, TABLE};
use crate::export::recording::{Point, Reason};
use crate::model::{PartSizes, Resident, Sampling};
use crate::sys::signal::SignalCount;
use crate::text::Bytes;
use crate::{capture, owners, sys};

const MILLISECOND: Duration = Duration::from_millis(1);
const DEFAULT_PERIOD: Duration = Duration::from_secs(10);

/// In bytes per second. The limit is checked often enough that a program growing this fast cannot cross it
/// unseen.
const FASTEST_GROWTH: f64 = 8e9;

/// Snapshots and points may take this much processor time in all, and a hundredth of the run's time on top.
const FREE_TIME: Duration = Duration::from_millis(60);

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
    /// For the parts of resident memory: in a point, and with their members in a snapshot.
    next_parts: [Duration; 2],
    /// The processor time that those have taken.
    parts_cost: Duration,
    next_prune: Duration,
    /// The processor time that periodic snapshots and points have taken.
    periodic_cost: Duration,
    is_over_limit: bool,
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

    /// Writes the first snapshot unless that is done, so that the caller learns whether recording works.
    #[cfg(all(target_os = "linux", not(miri)))]
    pub(super) fn begin(&mut self, guard: &RecursionGuard) -> io::Result<()> {
        if self.path().exists() { Ok(()) } else { self.snapshot_without_scan(guard, Reason::Periodic).map(drop) }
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
        if age >= self.state.next_point && self.attempt(|run| run.folder.restore()) == Some(true) {
            self.state.next_snapshot = age;
        }
        let processor_time = self.processor_time();
        if age >= self.state.next_snapshot {
            let is_saved = self.attempt(|run| run.snapshot_without_scan(guard, Reason::Periodic)).is_some();
            self.attempt(|run| run.save_peak(guard, 1.05));
            let cost = self.started.elapsed() - age;
            self.state.periodic_cost += self.processor_time() - processor_time;
            let gap = self.options.period.unwrap_or_else(|| self.default_gap(age, cost));
            self.state.next_snapshot = age.saturating_add(gap.max(2 * cost));
            // A scan for retainers costs far more than a snapshot. It has a budget of its own, so that it does not
            // make the snapshots too rare to judge.
            if is_saved && age >= self.state.next_scan {
                self.attempt(|run| run.save_retainers(guard, false));
                let cost = self.started.elapsed() - age;
                let by_default = if self.options.period.is_none() { (50 * cost).min(age / 2) } else { Duration::ZERO };
                self.state.next_scan = age.saturating_add(by_default.max(2 * cost));
            }
        } else if age >= self.state.next_point {
            self.attempt(|run| run.point(guard, None));
            self.state.periodic_cost += self.processor_time() - processor_time;
        }
        rest.min(self.state.next_point.min(self.state.next_snapshot).saturating_sub(self.started.elapsed()))
    }

    /// This thread's processor time, without that for the parts of resident memory, which have a budget of their own.
    fn processor_time(&self) -> Duration {
        sys::thread_time().saturating_sub(self.state.parts_cost)
    }

    /// Splits resident memory, if that is due. Points and snapshots may each take 1/400 of the time for it, or more while
    /// the run is so young that it would get too few readings.
    fn parts_if_due(&mut self, guard: &RecursionGuard, with_members: bool) -> Option<Resident> {
        let (age, before) = (self.started.elapsed(), sys::thread_time());
        let next = Some(&mut self.state.next_parts[usize::from(with_members)]).filter(|next| age >= **next)?;
        let resident = capture::resident_parts(guard, with_members);
        let cost = sys::thread_time() - before;
        (*next, self.state.parts_cost) = (age + (400 * cost).min(age / 6).max(10 * cost), self.state.parts_cost + cost);
        resident
    }

    /// The time to the next snapshot, after one that took `cost`. A short run needs several snapshots to show a trend,
    /// so the gap starts small and grows with the run's age. It also grows until the recorder is within its budget.
    fn default_gap(&self, age: Duration, cost: Duration) -> Duration {
        let gap = (age / 8).clamp(100 * MILLISECOND, DEFAULT_PERIOD).max((50 * cost).min(age / 4));
        let until_paid_for = (100 * self.state.periodic_cost.saturating_sub(FREE_TIME)).saturating_sub(age);
        // Tracking every block costs far more than that anyway.
        if capture::sampling() == Sampling::All { gap } else { gap.max(until_paid_for.min(4 * age)) }
    }

    /// Writes the last snapshot.
    pub(super) fn end(&mut self, guard: &RecursionGuard) -> Duration {
        self.attempt(|run| run.snapshot(guard, Reason::Exit));
        self.attempt(|run| run.save_peak(guard, 1.0));
        self.folder.release();
        self.options.max_total_bytes.inspect(|&bytes| prune(&self.options.parent, self.folder.path(), bytes));
        Duration::ZERO
    }

    /// Takes a snapshot if memory has crossed the limit. Returns how soon to check again.
    fn watch_limit(&mut self, guard: &RecursionGuard) -> Duration {
        let Some(threshold) = &self.options.limit else { return Duration::MAX };
        // The kernel takes longer to add up a cgroup's figures.
        let least_rest = if threshold.cgroup.is_some() { 10 * MILLISECOND } else { 2 * MILLISECOND };
        let (limit, (used, what)) = (threshold.bytes, threshold.used());
        if used >= limit && !self.state.is_over_limit && self.started.elapsed() >= self.state.next_limit_snapshot {
            self.state.is_over_limit = true;
            self.state.next_limit_snapshot = self.started.elapsed() + DEFAULT_PERIOD;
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
        Duration::from_secs_f64((limit - used) as f64 / FASTEST_GROWTH).max(least_rest)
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
        self.attempt(|run| run.save_retainers(guard, reason == Reason::Exit));
        Ok(path)
    }

    fn snapshot_without_scan(&mut self, guard: &RecursionGuard, reason: Reason) -> io::Result<PathBuf> {
        // Old recordings go first, since the disk may be full of them.
        if let Some(bytes) = self.options.max_total_bytes.filter(|_| self.started.elapsed() >= self.state.next_prune) {
            self.state.next_prune = self.started.elapsed() + Duration::from_secs(1);
            prune(&self.options.parent, self.folder.path(), bytes);
        }
        if reason != Reason::Periodic {
            self.state.next_parts = Default::default();
        }
        // At the limit the process may be about to die, so the snapshot goes first, and its point gets the parts.
        let resident = (reason != Reason::Limit).then(|| self.parts_if_due(guard, true)).flatten();
        let parts = resident.as_ref().map(|resident| resident.sizes);
        let saved = self.folder.restore().and_then(|_| self.folder.add_snapshot(guard, reason, resident));
        let noted = self.point(guard, parts);
        saved.and_then(|path| noted.map(|()| path))
    }

    fn save_retainers(&mut self, guard: &RecursionGuard, at_exit: bool) -> io::Result<()> {
        if !cfg!(feature = "record") || !owners::is_tracking() {
            return Ok(());
        }
        // The program may free its heap during the scan, which must then not pass for the largest.
        let before = capture::stats().bytes_in_use;
        let found = owners::untyped_retainers(guard)?;
        self.folder.set_scan(&found, before.min(capture::stats().bytes_in_use), at_exit)
    }

    /// `parts` are those of a moment ago, if they are known.
    fn point(&mut self, guard: &RecursionGuard, parts: Option<PartSizes>) -> io::Result<()> {
        let parts = parts.or_else(|| Some(self.parts_if_due(guard, false)?.sizes));
        let (age, processor_time) = (self.started.elapsed(), sys::thread_time());
        let (stats, overhead) = (capture::stats(), capture::overhead());
        let (committed, resident) = (capture::held_bytes(guard), sys::resident());
        // With thousands of threads or mappings, reading those figures takes a while.
        let cost = sys::thread_time() - processor_time;
        self.state.next_point = age + (age / 100).clamp(20 * MILLISECOND, Duration::from_secs(1)).max(100 * cost);
        self.folder.add_point(Point {
            ms: age.as_millis() as u64,
            live: stats.bytes_in_use,
            blocks: stats.blocks_in_use,
            peak: stats.peak_bytes_in_use,
            allocs: stats.num_allocs,
            allocated: stats.bytes_allocated,
            committed,
            resident: resident.map(|resident| resident.total),
            anonymous: resident.map(|resident| resident.anonymous),
            own: Some(overhead.own_bytes + overhead.symbol_bytes),
            c_live: stats.c_bytes(),
            parts,
        })
    }

    /// Replaces the stored peak if the heap has since been more than `factor` times as high.
    fn save_peak(&mut self, guard: &RecursionGuard, factor: f64) -> io::Result<()> {
        if TABLE.bytes_at_peak() as f64 > self.folder.live_at_peak as f64 * factor
            && let Some(peak) =
                capture::folded_peak_snapshot(guard).filter(|peak| peak.bytes_in_use > self.folder.live_at_peak)
        {
            self.folder.set_peak(guard, peak)?;
        }
        Ok(())
    }
}
