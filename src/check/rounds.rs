//! Repeats a body until its memory stops growing, or is shown not to.
//!
//! A *round* is the runs from `N` to `3N`, for `N` of 16, 48 and 144. One-time
//! set-up, pools and bounded caches stop growing in some round, and a leak
//! grows in all. Rounds are counted in runs, so load cannot change a verdict.
//!
//! The first `N` is 16 because channels allocate in blocks of about 32
//! messages. A vector that doubles does so in every round.

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::Leak;
use super::settle::Settler;
use crate::engine::{self, Record, this_thread, user};
use crate::snapshot::{self, Site, Snapshot};
use crate::sys::{self, Caller};

const FIRST_ROUND: u64 = 16;
const LAST_ROUND: u64 = 144;

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub(super) fewest_runs: u64,
    pub(super) time_limit: Duration,
    /// Bytes that each run may leak.
    pub(super) max_leak: u64,
}

impl Plan {
    pub(super) const DEFAULT: Self = Self { fewest_runs: 1, time_limit: Duration::from_secs(30), max_leak: 0 };
}

/// Whose blocks count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reach {
    /// All of a process in which every block has always been tracked.
    TestProcess,
    Process,
    Thread,
}

/// The heap after some run.
struct Checkpoint {
    run: u64,
    bytes: i64,
    /// By the counters, which also see blocks from before tracking began.
    counted: i64,
    snapshot: Snapshot,
}

/// Use it inside `own`; it calls the body outside.
pub(super) struct Rounds<'a> {
    plan: Plan,
    reach: Reach,
    body: &'a mut dyn FnMut(),
    settler: Settler,
    born_after: u64,
    thread: u32,
    /// A scan leaves out the frames below this, which have blocks' addresses in them.
    caller: Caller,

    started: Instant,
    pub(super) runs: u64,
}

impl<'a> Rounds<'a> {
    pub(super) fn new(plan: Plan, reach: Reach, caller: Caller, body: &'a mut dyn FnMut()) -> Self {
        let settler = match reach {
            Reach::TestProcess => Settler::for_new_threads(),
            Reach::Process => Settler::for_all_threads(),
            Reach::Thread => Settler::for_no_thread(),
        };
        Self {
            plan,
            reach,
            body,
            settler,
            born_after: sys::now(),
            thread: sys::thread_id(),
            caller,
            started: Instant::now(),
            runs: 0,
        }
    }

    fn counts(&self, record: &Record) -> bool {
        record.born >= self.born_after
            && !record.context.may_leak
            && (self.reach != Reach::Thread || record.thread == self.thread)
    }

    fn bytes(&self) -> u64 {
        engine::tracked_bytes(|record| self.counts(record))
    }

    pub(super) fn run(&mut self) {
        self.runs += 1;
        user(&mut *self.body);
    }

    /// Runs the body until run `last`. Returns false if time ran out first.
    fn run_until(&mut self, last: u64) -> bool {
        while self.runs < last {
            if self.runs >= self.plan.fewest_runs.max(2) && self.started.elapsed() > self.plan.time_limit {
                return false;
            }
            self.run();
        }
        true
    }

    fn checkpoint(&mut self, patiently: bool) -> Checkpoint {
        self.settler.wait(patiently);
        let counted =
            if self.reach == Reach::Thread { this_thread::counts().net } else { snapshot::stats().bytes_in_use as i64 };
        let snapshot = snapshot::snapshot_of(|record| self.counts(record));
        Checkpoint {
            run: self.runs,
            bytes: snapshot.buffers().iter().map(|buffer| buffer.size() as i64).sum(),
            counted,
            snapshot,
        }
    }

    /// Whether the runs so far left no more than they may.
    fn is_clean(&mut self, patiently: bool) -> bool {
        let allowed = self.plan.max_leak.saturating_mul(self.runs);
        self.bytes() <= allowed || {
            self.settler.wait(patiently);
            self.bytes() <= allowed
        }
    }

    /// Runs the body once. All that it leaves is a leak.
    pub(super) fn once(&mut self) -> Result<(), Leak> {
        self.run();
        if self.is_clean(true) {
            return Ok(());
        }
        let left = self.checkpoint(false);
        let sites = Site::by_line(left.snapshot.sites()).into_iter().map(|(_, site)| site).collect();
        Err(self.leak(sites, 0..1, None))
    }

    fn leak(&self, sites: Vec<Site>, runs: Range<u64>, timed_out: Option<Duration>) -> Leak {
        let retainers = snapshot::retainers::scan_from(&self.caller).ok();
        Leak { sites, runs, timed_out, max_leak: self.plan.max_leak, reach: self.reach, retainers }
    }

    /// Runs the body as often as it takes to reach a verdict.
    pub(super) fn repeat(&mut self) -> Result<(), Leak> {
        self.run();
        if self.plan.fewest_runs <= 1 && self.is_clean(false) {
            return Ok(());
        }
        // A slow body may run out of time before the first round, and is judged from these.
        let mut from = self.checkpoint(false);
        for run in [5, FIRST_ROUND.max(self.plan.fewest_runs)] {
            if !self.run_until(run) {
                return self.judge_at_time_limit(&from, None);
            }
            if self.runs >= self.plan.fewest_runs && self.is_clean(false) {
                return Ok(());
            }
            from = self.checkpoint(false);
        }

        // The lines that have grown in every round so far.
        let mut growing: Option<HashSet<String>> = None;
        loop {
            let is_first = growing.is_none();
            if !self.run_until(3 * from.run) {
                return self.judge_at_time_limit(&from, growing.as_ref());
            }
            let mut to = self.checkpoint(!is_first);
            // With other threads about, a fall may be only their timing, and could hide a leak.
            if is_first && to.bytes != from.bytes && self.settler.has_threads() {
                to = self.checkpoint(true);
            }
            let is_last = from.run >= LAST_ROUND;
            let may_hide_leak = to.bytes < from.bytes && !is_last && self.settler.has_threads();
            if !self.has_grown(&from, &to) && !may_hide_leak {
                return Ok(());
            }
            let lines = grown_lines(&from, &to, growing.as_ref());
            if is_last || lines.is_empty() {
                return self.verdict(&from, &to, lines, None);
            }
            growing = Some(lines.into_iter().map(|(line, _)| line).collect());
            from = to;
        }
    }

    fn has_grown(&self, from: &Checkpoint, to: &Checkpoint) -> bool {
        let growth = to.bytes - from.bytes;
        // Tracked blocks that only replace older, untracked ones leave the counters where they were.
        let is_turnover = self.reach != Reach::TestProcess && (to.counted - from.counted).abs() <= growth / 8;
        growth > 0 && growth as u64 > self.plan.max_leak.saturating_mul(to.run - from.run) && !is_turnover
    }

    fn judge_at_time_limit(&mut self, from: &Checkpoint, growing: Option<&HashSet<String>>) -> Result<(), Leak> {
        // There must be something to compare, and growth of long ago is no longer evidence.
        if self.runs == from.run {
            self.run();
        }
        let to = self.checkpoint(true);
        if !self.has_grown(from, &to) {
            return Ok(());
        }
        self.verdict(from, &to, grown_lines(from, &to, growing), Some(self.plan.time_limit))
    }

    fn verdict(
        &self,
        from: &Checkpoint,
        to: &Checkpoint,
        lines: Vec<(String, Site)>,
        timed_out: Option<Duration>,
    ) -> Result<(), Leak> {
        if lines.is_empty() {
            return Ok(());
        }
        let sites = lines.into_iter().map(|(_, site)| site).collect();
        Err(self.leak(sites, from.run..to.run, timed_out))
    }
}

/// The lines that grew between two checkpoints, of those that are still `growing`.
fn grown_lines(from: &Checkpoint, to: &Checkpoint, growing: Option<&HashSet<String>>) -> Vec<(String, Site)> {
    // The test harness keeps what `print!` writes, in a buffer that only grows.
    let is_captured_output = |site: &&Site| {
        site.frames()
            .iter()
            .any(|frame| frame.function().is_some_and(|name| name.contains("print_to_buffer_if_capture_used")))
    };
    let diff = to.snapshot.diff(&from.snapshot);
    let mut lines = Site::by_line(diff.sites().iter().filter(|site| !is_captured_output(site)));
    lines.retain(|(line, site)| site.live_bytes().value > 0.0 && growing.is_none_or(|growing| growing.contains(line)));
    lines
}
