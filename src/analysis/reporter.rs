//! Turns each of the logger's snapshots into a [`Report`], and remembers enough of them to see what grows.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::report::{AgeBin, Listing, Report};
use super::sites::{SiteSums, by_operation, lack_line_numbers};
use super::verdict::{Judge, Schedule, Total};
use crate::capture;
use crate::engine::{Amount, RecursionGuard};
use crate::model::{Buffer, Site, Snapshot};
use crate::symbols::{Stack, release_debug_info};
use crate::sys;

pub(crate) type Filter = Box<dyn Fn(&Buffer) -> bool + Send>;

/// Makes a series of reports. The public fields are the `Logger`'s options.
#[derive(Default)]
pub(crate) struct Reporter {
    pub(crate) filter: Option<Filter>,
    pub(crate) detail_ages: Range<Duration>,
    pub(crate) max_details: usize,
    /// The edges between age bins, in rising order.
    pub(crate) age_edges: Vec<Duration>,
    /// The memory limit in bytes, if the user has set one.
    pub(crate) limit: Option<u64>,
    /// The time of the first snapshot.
    started: Option<u64>,
    schedule: Schedule,
    judge: Option<Judge>,
    /// Whether a report has already said how to get line numbers.
    explained_lines: bool,
}

impl Reporter {
    pub(crate) fn report(&mut self, guard: &RecursionGuard, mut snapshot: Snapshot) -> Report {
        snapshot.resident = capture::resident_parts(guard, true);
        let (fragmentation, resident) = (capture::periodic_fragmentation(guard), sys::resident());
        let selected: Vec<usize> =
            (0..snapshot.buffers.len()).filter(|&index| self.passes(guard, &snapshot.buffers[index])).collect();
        let buffers: Vec<&Buffer> = selected.iter().map(|&index| &snapshot.buffers[index]).collect();
        let judge = self.judge.get_or_insert_with(|| {
            Judge::new(self.schedule, self.limit.or_else(|| Some(sys::cgroup::memory_limit()?.0)))
        });
        judge.push_total(Total {
            nanos: snapshot.time,
            live: snapshot.bytes_in_use,
            peak: snapshot.stats.peak_bytes_in_use,
            held: fragmentation.map(|heap| heap.held_bytes),
            resident: resident.map(|resident| resident.anonymous),
            own: snapshot.overhead.own_bytes + snapshot.overhead.symbol_bytes,
            c_live: snapshot.stats.c_bytes(),
            parts: snapshot.resident.as_ref().map(|resident| resident.sizes),
        });
        judge.push(guard, &snapshot);
        let mut verdict = judge.verdict(guard, u64::MAX);
        verdict.explain_free_pages(guard, &snapshot, &mut capture::peak_snapshot);
        let details = self.details(guard, &snapshot.allocated, &buffers);
        let explains_lines = !self.explained_lines && lack_line_numbers(&details);
        self.explained_lines |= explains_lines;
        let report = Report {
            elapsed: Duration::from_nanos(snapshot.time - *self.started.get_or_insert(snapshot.time)),
            fragmentation,
            resident_bytes: resident.map(|resident| resident.total),
            ages: self.ages(&buffers),
            details: details.into_iter().map(|site| site.part_of(snapshot.bytes_in_use)).collect(),
            external: self.listing(guard, &snapshot.external),
            handles: self.listing(guard, &snapshot.handles),
            verdict,
            explains_lines,
            selected,
            snapshot,
        };
        release_debug_info(guard);
        report
    }

    /// Forgets the earlier reports, since the next ones come on another schedule.
    pub(crate) fn restart(&mut self, schedule: Schedule) {
        (self.schedule, self.judge) = (schedule, None);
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
        // Most stacks that have ever allocated hold nothing now, and are not worth their symbols.
        for (stack, amount) in allocated {
            if sums.has(stack) {
                sums.add_allocated(stack, *amount, true);
            }
        }
        by_operation(guard, &sums.finish()).into_iter().take(self.max_details).collect()
    }
}
