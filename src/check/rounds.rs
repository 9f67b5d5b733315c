//! Repeats a body until its memory stops growing, or is shown not to.
//!
//! A *round* is the runs from `N` to `3N`, for `N` of 16, 48 and 144. One-time
//! set-up, pools and bounded caches stop growing in some round, and a leak
//! grows in all. Rounds are counted in runs, so load cannot change a verdict.
//!
//! The first `N` is 16 because channels allocate in blocks of about 32 messages, and a round must span that many
//! runs. Each round more than doubles the runs, so a vector that doubles grows in every one.

use std::collections::{HashMap, HashSet};
use std::ops::{Range, RangeInclusive};
use std::time::{Duration, Instant};

use super::c_runtime;
use super::idle::IdleWaiter;
use super::leak::{Coverage, Leak};
use crate::engine::{LiveBlock, RecursionGuard, this_thread};
use crate::model::{Buffer, Site, Snapshot};
use crate::symbols::Frame;
use crate::sys::{self, Registers};
use crate::{capture, owners, symbols};

const FIRST_ROUND: u64 = 16;
const LAST_ROUND: u64 = 144;

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub(super) coverage: Coverage,
    pub(super) min_runs: u64,
    pub(super) time_limit: Duration,
    /// Bytes that each run may leak.
    pub(super) max_leak: u64,
}

impl Plan {
    pub(super) const DEFAULT: Self =
        Self { coverage: Coverage::Thread, min_runs: 1, time_limit: Duration::from_secs(30), max_leak: 0 };
}

/// The heap after some run.
struct Checkpoint {
    run: u64,
    /// The bytes of the blocks that the check covers.
    bytes: i64,
    /// Live bytes by the counters, which also include blocks from before the check.
    counted: i64,
    snapshot: Snapshot,
}

impl Checkpoint {
    /// How many live blocks each line has, of those that were allocated at these times.
    fn blocks_by_line(&self, born: RangeInclusive<u64>) -> HashMap<String, u64> {
        let mut blocks = HashMap::new();
        for buffer in self.snapshot.buffers().iter().filter(|buffer| born.contains(&buffer.born)) {
            *blocks.entry(buffer.stack.line_key()).or_default() += 1;
        }
        blocks
    }
}

/// Live bytes by the counters.
fn counted_bytes(coverage: Coverage) -> i64 {
    if coverage == Coverage::Thread {
        this_thread::counts().all.net_bytes
    } else {
        capture::stats().bytes_in_use as i64
    }
}

/// The state of one leak check.
pub(super) struct Rounds<'a> {
    guard: &'a RecursionGuard,
    plan: Plan,
    body: &'a mut dyn FnMut(),
    waiter: IdleWaiter,
    born_after: u64,
    thread: u32,
    /// The registers of the check's caller. A retainers scan skips the frames below them, which are ours and hold
    /// blocks' addresses.
    caller: Registers,
    /// The time spent in the body. Resolving symbols can take long on a busy machine, and must not use up the limit.
    spent: Duration,
    /// The least and the most live bytes, by the counters, after any run of this round.
    swing: (i64, i64),
    pub(super) runs: u64,
}

impl<'a> Rounds<'a> {
    pub(super) fn new(guard: &'a RecursionGuard, plan: Plan, caller: Registers, body: &'a mut dyn FnMut()) -> Self {
        let waiter = match plan.coverage {
            Coverage::TestProcess => IdleWaiter::for_new_threads(),
            Coverage::Process => IdleWaiter::for_all_threads(),
            Coverage::Thread => IdleWaiter::for_no_thread(),
        };
        let (born_after, thread) = (sys::now(), sys::thread_id());
        Self { guard, plan, body, waiter, born_after, thread, caller, spent: Duration::ZERO, swing: (0, 0), runs: 0 }
    }

    fn is_covered(&self, block: &LiveBlock) -> bool {
        block.born >= self.born_after
            && !block.context.may_leak
            && (self.plan.coverage != Coverage::Thread || block.thread == self.thread)
    }

    fn bytes(&self) -> u64 {
        capture::tracked_bytes(&|block| self.is_covered(block))
    }

    pub(super) fn run(&mut self) {
        self.runs += 1;
        let started = Instant::now();
        symbols::run_checked_code(self.guard, self.body);
        self.spent += started.elapsed();
        let counted = counted_bytes(self.plan.coverage);
        self.swing = (self.swing.0.min(counted), self.swing.1.max(counted));
    }

    /// Runs the body until run `last`. Returns false if time ran out first.
    fn run_until(&mut self, last: u64) -> bool {
        while self.runs < last {
            if self.runs >= self.plan.min_runs.max(2) && self.spent > self.plan.time_limit {
                return false;
            }
            self.run();
        }
        true
    }

    fn checkpoint(&mut self, allow_for_timers: bool) -> Checkpoint {
        self.waiter.wait(self.guard, allow_for_timers);
        let counted = counted_bytes(self.plan.coverage);
        let snapshot = capture::whole_snapshot_of(self.guard, &|block| self.is_covered(block));
        let bytes = snapshot.buffers().iter().map(|buffer| buffer.size() as i64).sum();
        Checkpoint { run: self.runs, bytes, counted, snapshot }
    }

    /// Whether the runs so far left no more than they may.
    fn is_clean(&mut self, allow_for_timers: bool) -> bool {
        let allowed = self.plan.max_leak.saturating_mul(self.runs);
        self.bytes() <= allowed || {
            self.waiter.wait(self.guard, allow_for_timers);
            self.bytes() <= allowed
        }
    }

    /// Runs the body once. All that it leaves is a leak, except the C library's own blocks.
    pub(super) fn once(&mut self) -> Result<(), Leak> {
        self.run();
        if self.is_clean(true) {
            return Ok(());
        }
        let mut left = self.checkpoint(false).snapshot;
        left.buffers = c_runtime::without_own_blocks(self.guard, left.buffers);
        if left.buffers.iter().map(Buffer::size).sum::<u64>() <= self.plan.max_leak {
            return Ok(());
        }
        self.verdict(Site::by_line(left.sites()), 0..1, None)
    }

    /// Turns the `sites` that grew during `runs` into a verdict. It is a leak unless there are none.
    fn verdict(&self, sites: Vec<Site>, runs: Range<u64>, timed_out: Option<Duration>) -> Result<(), Leak> {
        if sites.is_empty() {
            return Ok(());
        }
        let retainers = owners::scan_from(self.guard, &self.caller).ok();
        Err(Leak { sites, runs, timed_out, max_leak: self.plan.max_leak, coverage: self.plan.coverage, retainers })
    }

    /// Runs the body as often as it takes to reach a verdict.
    pub(super) fn repeat(&mut self) -> Result<(), Leak> {
        self.run();
        if self.plan.min_runs <= 1 && self.is_clean(false) {
            return Ok(());
        }
        // Take early checkpoints, so that a slow body that runs out of time before the first round can still be
        // judged.
        let mut from = self.checkpoint(false);
        for run in [5, FIRST_ROUND.max(self.plan.min_runs)] {
            if !self.run_until(run) {
                return self.judge_at_time_limit(&from, None);
            }
            if self.runs >= self.plan.min_runs && self.is_clean(false) {
                return Ok(());
            }
            from = self.checkpoint(false);
        }

        // The lines that have grown in every round so far.
        let mut growing: Option<HashSet<String>> = None;
        loop {
            let is_first = growing.is_none();
            self.swing = (from.counted, from.counted);
            if !self.run_until(3 * from.run) {
                return self.judge_at_time_limit(&from, growing.as_ref());
            }
            let mut to = self.checkpoint(!is_first);
            // If other threads are running, a change may only mean that they have not finished. So wait longer,
            // and read again.
            if is_first && to.bytes != from.bytes && self.waiter.has_threads() {
                to = self.checkpoint(true);
            }
            let is_last = from.run >= LAST_ROUND;
            let may_hide_leak = to.bytes < from.bytes && !is_last && self.waiter.has_threads();
            if !self.has_grown(&from, &to) && !may_hide_leak {
                return Ok(());
            }
            let lines = grown_lines(&from, &to, growing.as_ref());
            if is_last || lines.is_empty() {
                let lines = self.without_bounded_garbage(lines, &from, &to);
                return self.verdict(lines, from.run..to.run, None);
            }
            growing = Some(lines.iter().map(|site| site.stack.line_key()).collect());
            from = to;
        }
    }

    /// Drops those of the `lines` that grew in the last round only because they are freed in batches, and the round
    /// ended with a fuller batch than it began with. Telling that takes one more round, so it is done only if a line
    /// has freed old blocks.
    fn without_bounded_garbage(&mut self, mut lines: Vec<Site>, from: &Checkpoint, to: &Checkpoint) -> Vec<Site> {
        let (before, kept) = (from.blocks_by_line(0..=u64::MAX), to.blocks_by_line(0..=from.snapshot.time));
        // A buffer that is reallocated frees its old block too, but it gains no blocks.
        let frees_batches = |line: &Site| {
            let key = line.stack.line_key();
            line.live_blocks().value > 0.0 && kept.get(&key) < before.get(&key)
        };
        let (low, high) = self.swing;
        if !lines.iter().any(frees_batches) || !self.run_until(3 * to.run) {
            return lines;
        }
        let next = self.checkpoint(true);
        let survivors = next.blocks_by_line(from.snapshot.time..=to.snapshot.time);
        // In a queue that backs up no block survives either, but three times the runs make it three times as long.
        if next.counted - low <= 2 * (high - low) {
            lines.retain(|line| !frees_batches(line) || survivors.contains_key(&line.stack.line_key()));
        }
        lines
    }

    fn has_grown(&self, from: &Checkpoint, to: &Checkpoint) -> bool {
        let growth = to.bytes - from.bytes;
        // If new blocks merely replace blocks from before the check, as in a full cache, the tracked bytes grow
        // but the counters do not.
        let is_turnover =
            self.plan.coverage != Coverage::TestProcess && (to.counted - from.counted).abs() <= growth / 8;
        growth > 0 && growth as u64 > self.plan.max_leak.saturating_mul(to.run - from.run) && !is_turnover
    }

    fn judge_at_time_limit(&mut self, from: &Checkpoint, growing: Option<&HashSet<String>>) -> Result<(), Leak> {
        // Run once more if there has been no run since `from`, or there would be nothing to compare.
        if self.runs == from.run {
            self.run();
        }
        let to = self.checkpoint(true);
        if !self.has_grown(from, &to) {
            return Ok(());
        }
        self.verdict(grown_lines(from, &to, growing), from.run..to.run, Some(self.plan.time_limit))
    }
}

/// The lines that grew between two checkpoints, of those that are still `growing`.
fn grown_lines(from: &Checkpoint, to: &Checkpoint, growing: Option<&HashSet<String>>) -> Vec<Site> {
    // The test harness keeps what `print!` writes, in a buffer that only grows.
    let is_capture = |frame: &Frame| frame.function().is_some_and(|it| it.contains("print_to_buffer_if_capture_used"));
    let mut sites = to.snapshot.diff(&from.snapshot).sites().to_vec();
    sites.retain(|site| !site.frames().iter().any(is_capture));
    let mut lines = Site::by_line(&sites);
    lines.retain(|it| {
        it.live_bytes().value > 0.0 && growing.is_none_or(|growing| growing.contains(&it.stack.line_key()))
    });
    lines
}
