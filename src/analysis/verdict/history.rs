//! What is remembered about each stack, from one snapshot to the next.
//!
//! Times are on the judge's clock, which counts seconds or steps.

use std::cell::OnceCell;
use std::sync::Arc;

use foldhash::fast::FixedState;
use indexmap::IndexMap;

use crate::analysis::thinning::least_missed;
use crate::engine::{Amount, Sum, sampler};
use crate::model::{Buffer, Snapshot, number, sort_by_number};
use crate::symbols::Stack;

/// How many snapshots the sizes are kept for. More are thinned out.
const MAX_READINGS: usize = 40;
/// A stack's blocks are judged in at most this many cohorts, which bounds the work when every block is tracked.
const MAX_COHORTS: usize = 128;

/// Live blocks of one stack that were allocated at about the same time.
#[derive(Clone, Copy, Default)]
pub(super) struct Cohort {
    /// When the youngest was allocated.
    pub(super) born: f64,
    pub(super) bytes: Sum,
    /// The variance of the bytes if each tracked block counts as one random event, even if it was tracked for certain.
    pub(super) chance_variance: f64,
    pub(super) blocks: f64,
}

/// What a stack held in one snapshot.
#[derive(Clone, Copy, Default)]
pub(super) struct Level {
    pub(super) time: f64,
    pub(super) bytes: Sum,
    pub(super) largest: Block,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Block {
    pub(super) size: f64,
    pub(super) born: f64,
}

/// The keys of the nodes that a stack belongs to in the two call trees of `search`, from the root.
pub(super) struct Paths {
    pub(super) by_line: Box<[u64]>,
    pub(super) by_function: Box<[u64]>,
}

pub(super) struct StackHistory {
    pub(super) stack: Arc<Stack>,
    pub(super) paths: OnceCell<Paths>,
    /// When each tracked block of the last snapshot was allocated: in nanoseconds, and on the judge's clock.
    /// Oldest first.
    births: Vec<(u64, f64)>,
    /// The same blocks with their sizes.
    pub(super) cohorts: Vec<Cohort>,
    /// The readings at which it held anything, oldest first.
    pub(super) levels: Vec<Level>,
    /// The longest that a block is known to have lived before it was freed.
    pub(super) longest_life: f64,
    /// Whether any of its blocks has been in two snapshots.
    pub(super) has_lasted: bool,
}

impl StackHistory {
    fn new(stack: &Arc<Stack>) -> Self {
        let (paths, births, cohorts, levels) = Default::default();
        Self { stack: stack.clone(), paths, births, cohorts, levels, longest_life: 0.0, has_lasted: false }
    }

    pub(super) fn tracked_blocks(&self) -> usize {
        self.births.len()
    }

    pub(super) fn live_bytes(&self) -> f64 {
        self.cohorts.iter().map(|cohort| cohort.bytes.value).sum()
    }

    /// Replaces the blocks that were live at `before` with those that are live `now`, which are sorted by birth.
    fn update(&mut self, buffers: &[&Buffer], before: f64, now: f64, birth_time: &dyn Fn(u64) -> f64) {
        let mut earlier = std::mem::take(&mut self.births).into_iter().peekable();
        // A block that is missing from among sums may be in one of them, and need not have been freed.
        if buffers.iter().any(|buffer| buffer.summed.is_some()) {
            self.has_lasted |= earlier.by_ref().last().is_some_and(|(youngest, _)| buffers[0].born <= youngest);
        }
        self.births.reserve_exact(buffers.len());
        for buffer in buffers {
            while let Some((_, born)) = earlier.next_if(|&(nanos, _)| nanos < buffer.born) {
                self.longest_life = self.longest_life.max(before - born);
            }
            let same = earlier.next_if(|&(nanos, _)| nanos == buffer.born);
            self.has_lasted |= same.is_some();
            // A snapshot is not taken in an instant, so a block that the last one missed may be older than it.
            let not_before = self.births.last().map_or(f64::MIN, |birth| birth.1);
            self.births.push((buffer.born, same.map_or_else(|| birth_time(buffer.born), |it| it.1).max(not_before)));
        }
        earlier.for_each(|(_, born)| self.longest_life = self.longest_life.max(before - born));

        let mut level = Level { time: now, ..Level::default() };
        let total: f64 = buffers.iter().map(|buffer| buffer.amount().bytes.value).sum();
        self.cohorts.clear();
        self.cohorts.shrink_to(2 * buffers.len());
        self.cohorts.reserve_exact(buffers.len().min(MAX_COHORTS));
        for (buffer, &(_, born)) in buffers.iter().zip(&self.births) {
            let Amount { bytes, blocks } = buffer.amount();
            level.bytes += bytes;
            if buffer.size as f64 > level.largest.size {
                level.largest = Block { size: buffer.size as f64, born };
            }
            let has_room = |cohort: &Cohort| cohort.bytes.value + bytes.value <= total / MAX_COHORTS as f64;
            let mut cohort = self.cohorts.pop_if(|cohort| has_room(cohort)).unwrap_or_default();
            cohort.born = born;
            cohort.bytes += bytes;
            cohort.chance_variance +=
                bytes.value * bytes.value / buffer.summed.as_ref().map_or(1.0, |sum| sum.count as f64);
            cohort.blocks += blocks.value;
            self.cohorts.push(cohort);
        }
        if !buffers.is_empty() {
            // There may be hundreds of thousands of stacks, and few readings.
            if self.levels.len() == self.levels.capacity() {
                self.levels.reserve_exact(self.levels.len().clamp(1, 8));
            }
            self.levels.push(level);
        }
    }
}

/// One snapshot's place in a [`History`].
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub(super) time: f64,
    /// The process's peak so far, in bytes.
    pub(super) peak: f64,
}

/// The stacks of the heap, or those of the external buffers.
#[derive(Default)]
pub(super) struct History {
    /// Oldest first.
    pub(super) readings: Vec<Reading>,
    /// By the stack's [`Stack::id`].
    pub(super) stacks: IndexMap<u64, StackHistory, FixedState>,
}

impl History {
    /// Adds a snapshot's `buffers`. `birth_time` puts a new block's birth on the judge's clock.
    pub(super) fn push(&mut self, reading: Reading, buffers: &[Buffer], birth_time: &dyn Fn(u64) -> f64) {
        let position =
            |buffer: &Buffer| number(&mut self.stacks, buffer.stack.id(), |_| StackHistory::new(&buffer.stack));
        let mut sorted = Vec::from_iter(buffers.iter().map(position).zip(buffers));
        sort_by_number(&mut sorted, |&(position, _)| position as u64);
        let (before, mut own) = (self.readings.last().map_or(reading.time, |last| last.time), Vec::new());
        let mut sorted = sorted.into_iter().peekable();
        for (position, stack) in self.stacks.values_mut().enumerate() {
            own.clear();
            own.extend(std::iter::from_fn(|| sorted.next_if(|it| it.0 == position)).map(|(_, buffer)| buffer));
            sort_by_number(&mut own, |buffer| buffer.born);
            stack.update(&own, before, reading.time, birth_time);
        }

        self.readings.push(reading);
        if self.readings.len() > MAX_READINGS {
            // The newest few stay, since they show whether a rise has stopped.
            let older = &self.readings[..MAX_READINGS - 4];
            let index = least_missed(older, |reading| (reading.time * 1e6) as u64).unwrap_or(1);
            let dropped = self.readings.remove(index).time;
            self.stacks.retain(|_, stack| {
                stack.levels.retain(|level| level.time != dropped);
                !stack.levels.is_empty()
            });
        }
    }

    /// Adds what a snapshot knows of how long each stack's freed blocks lived. The judge's clock must count seconds.
    pub(super) fn add_lives(&mut self, snapshot: &Snapshot) {
        for (stack, nanos) in &snapshot.longest_lives {
            if let Some(stack) = self.stacks.get_mut(&stack.id()) {
                stack.longest_life = stack.longest_life.max(*nanos as f64 / 1e9);
            }
        }
    }

    /// Whether `snapshot` was taken while a large block was being reallocated. Such a block is in the exact total but not
    /// among the tracked ones, and would seem to have been freed. `untracked_before` is [`untracked`] of the last snapshot.
    pub(super) fn is_mid_realloc(&self, snapshot: &Snapshot, untracked_before: f64) -> bool {
        let (missing, noise) = (untracked(snapshot) - untracked_before, snapshot.estimated_bytes().std_error);
        let could_be_it = |stack: &&StackHistory| {
            let last = stack.levels.last().filter(|level| level.time == self.now());
            last.is_some_and(|it| (it.largest.size - missing).abs() <= it.largest.size / 4.0)
        };
        let is_gone = |stack: &StackHistory| {
            !snapshot.buffers.iter().any(|it| it.size as f64 > missing / 2.0 && it.stack.id() == stack.stack.id())
        };
        missing > noise.max(sampler::LARGE as f64) && self.stacks.values().filter(could_be_it).any(is_gone)
    }

    pub(super) fn now(&self) -> f64 {
        self.readings.last().map_or(0.0, |reading| reading.time)
    }

    /// What these stacks held together at each reading, from the last one at which they had held nothing yet.
    pub(super) fn levels(&self, stacks: &[&StackHistory]) -> Vec<Level> {
        let mut sums: Vec<Level> = self.readings.iter().map(|it| Level { time: it.time, ..Level::default() }).collect();
        for stack in stacks {
            let mut later = sums.iter_mut();
            for (level, sum) in
                stack.levels.iter().map_while(|level| Some((level, later.find(|sum| sum.time >= level.time)?)))
            {
                sum.bytes += level.bytes;
                if level.largest.size > sum.largest.size {
                    sum.largest = level.largest;
                }
            }
        }
        sums.split_off(sums.iter().position(|sum| sum.bytes.value > 0.0).unwrap_or(0).saturating_sub(1))
    }
}

/// The bytes in use that the tracked blocks do not account for.
pub(super) fn untracked(snapshot: &Snapshot) -> f64 {
    snapshot.bytes_in_use as f64 - snapshot.estimated_bytes().value
}
