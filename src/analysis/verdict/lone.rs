//! Judges a process's whole life from one snapshot, by the births of the blocks that are still alive.

use super::growth::GrowthTests;
use super::history::{History, Reading};
use super::judge::{Judge, Schedule, whole_life_span};
use super::outcome::Verdict;
use crate::engine::{RecursionGuard, guarded};
use crate::model::{Buffer, Snapshot};

impl Snapshot {
    /// The lines whose blocks have piled up over the process's life, and still do. One snapshot cannot show a single
    /// buffer that grows, or a queue that backs up. So without a suspect the outcome is
    /// [`TooEarly`](crate::Outcome::TooEarly), and never an all-clear.
    pub fn verdict(&self) -> Verdict {
        guarded(|guard| {
            let mut judge = Judge::new(Schedule::Once, None);
            judge.push(guard, self);
            judge.verdict(guard, u64::MAX)
        })
    }
}

/// How fast some of a snapshot's blocks pile up, in bytes a second, if they do.
#[cfg_attr(not(all(target_os = "linux", feature = "control")), allow(dead_code))]
pub(crate) fn growth_among(_: &RecursionGuard, snapshot: &Snapshot, buffers: &[Buffer]) -> Option<f64> {
    let (mut history, now) = (History::default(), snapshot.time as f64 / 1e9);
    history.push(Reading { time: now, peak: 0.0 }, buffers, &|nanos| (nanos as f64 / 1e9).min(now));
    history.add_lives(snapshot);
    let tests = GrowthTests { history: &history, min_span: whole_life_span(snapshot), unexplained: None };
    let stacks = Vec::from_iter(history.stacks.values());
    let is_one_line = stacks.iter().all(|stack| stack.line() == stacks[0].line());
    Some(tests.run(&stacks, is_one_line, false)?.rise.pace())
}
