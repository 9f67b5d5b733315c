//! Turns each of the logger's snapshots into a [`Report`], and remembers enough of them to see what grows.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::report::{AgeBin, Listing, Report};
use super::sites::{SiteSums, by_operation, lack_line_numbers};
use super::suspects::History;
use super::trend::Trend;
use crate::capture;
use crate::engine::{Amount, RecursionGuard, Sum};
use crate::model::{Buffer, Site, Snapshot};
use crate::symbols::Stack;
use crate::sys::{self, Resident};

pub(crate) type Filter = Box<dyn Fn(&Buffer) -> bool + Send>;

/// Makes a series of reports. The first four fields are the `Logger`'s options.
#[derive(Default)]
pub(crate) struct Reporter {
    pub(crate) filter: Option<Filter>,
    pub(crate) detail_ages: Range<Duration>,
    pub(crate) max_details: usize,
    /// The edges between age bins, in rising order.
    pub(crate) age_edges: Vec<Duration>,
    /// The time of the first snapshot.
    started: Option<u64>,
    history: History,
    outside_heap: Trend,
    /// The most that the heap has held in any snapshot so far.
    heap_high: u64,
    /// Whether a report has already said how to get line numbers.
    explained_lines: bool,
}

impl Reporter {
    pub(crate) fn report(&mut self, guard: &RecursionGuard, snapshot: Snapshot) -> Report {
        let (fragmentation, resident) = (capture::fragmentation(), sys::resident());
        let selected: Vec<usize> =
            (0..snapshot.buffers.len()).filter(|&index| self.passes(guard, &snapshot.buffers[index])).collect();
        let buffers: Vec<&Buffer> = selected.iter().map(|&index| &snapshot.buffers[index]).collect();
        self.history.push(guard, &snapshot);
        let explains_lines = !self.explained_lines && lack_line_numbers(snapshot.sites());
        self.explained_lines |= explains_lines;
        Report {
            elapsed: Duration::from_nanos(snapshot.time - *self.started.get_or_insert(snapshot.time)),
            fragmentation,
            resident_bytes: resident.map(|resident| resident.total),
            ages: self.ages(&buffers),
            details: self.details(guard, &snapshot.allocated, &buffers),
            external: self.listing(guard, &snapshot.external),
            handles: self.listing(guard, &snapshot.handles),
            suspects: self.history.suspects(guard, &snapshot),
            growth_outside_heap: resident.and_then(|resident| self.growth_outside_heap(&snapshot, resident)),
            explains_lines,
            selected,
            snapshot,
        }
    }

    fn passes(&self, guard: &RecursionGuard, buffer: &Buffer) -> bool {
        self.filter.as_ref().is_none_or(|filter| guard.suspend(|| filter(buffer)))
    }

    fn listing(&self, guard: &RecursionGuard, buffers: &[Buffer]) -> Listing {
        let buffers: Vec<&Buffer> = buffers.iter().filter(|buffer| self.passes(guard, buffer)).collect();
        let (ages, details) = (self.ages(&buffers), self.details(guard, &[], &buffers));
        Listing { ages, details, buffers: buffers.into_iter().cloned().collect() }
    }

    fn ages(&self, buffers: &[&Buffer]) -> Vec<AgeBin> {
        let edges = self.age_edges.iter().copied();
        let ranges = [Duration::ZERO].into_iter().chain(edges.clone()).zip(edges.chain([Duration::MAX]));
        let bin = |(from, to): (Duration, Duration)| {
            let inside = buffers.iter().filter(|buffer| (from..to).contains(&buffer.age()));
            let Amount { bytes, blocks } = inside.clone().map(|buffer| buffer.amount()).sum();
            AgeBin {
                ages: from..to,
                buffers: inside.count() as u64,
                blocks: blocks.estimate(),
                bytes: bytes.estimate(),
            }
        };
        ranges.map(bin).collect()
    }

    fn details(&self, guard: &RecursionGuard, allocated: &[(Arc<Stack>, Amount)], buffers: &[&Buffer]) -> Vec<Site> {
        let in_window = buffers.iter().copied().filter(|buffer| self.detail_ages.contains(&buffer.age()));
        let mut sums = SiteSums::of_buffers(guard, in_window);
        allocated.iter().for_each(|(stack, amount)| sums.add_allocated(stack, *amount, false));
        by_operation(guard, &sums.finish()).into_iter().take(self.max_details).collect()
    }

    /// The rate at which resident memory grows beyond what the heap explains, if it keeps growing. The heap
    /// explains twice its highest size, plus heaptally's own memory. The factor of two allows for rounding and
    /// the allocator's metadata, so that a growing heap is not mistaken for growth outside it.
    fn growth_outside_heap(&mut self, snapshot: &Snapshot, resident: Resident) -> Option<f64> {
        /// The standard error given to each reading. Resident size moves in steps of pages and arenas, so smaller
        /// changes mean nothing.
        const NOISE: f64 = 256.0 * 1024.0;
        self.heap_high = self.heap_high.max(snapshot.bytes_in_use);
        let explained = 2 * self.heap_high + snapshot.overhead.own_bytes + snapshot.overhead.symbol_bytes;
        let size = Sum { value: resident.anonymous as f64 - explained as f64, variance: NOISE * NOISE };
        self.outside_heap.push(snapshot.time as f64 / 1e9, size, 0.0);
        self.outside_heap.growth(3).map(|rate| rate.value)
    }
}
