//! Follows one process's snapshots and totals, and gives a verdict after each.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::time::Duration;

use indexmap::IndexMap;

use super::curve::Rise;
use super::growth::{Evictions, Evidence, Finding, GrowthTests};
use super::history::{History, Reading, untracked};
use super::outcome::{Growth, Outcome, Verdict};
use super::parts::{MIN_LARGE, PartHistory, growth_outside_heap};
use super::search::Search;
use super::suspect::{Suspect, clusters};
use super::totals::{HUGE_PAGE_SLACK, LONG_ENOUGH, MIN_HEAP_GAIN, MIN_OUTSIDE_GAIN, Series, Total};
use crate::analysis::sites::SiteSums;
use crate::analysis::thinning::least_missed;
use crate::engine::{RecursionGuard, Sum};
use crate::model::{Buffer, Site, Snapshot, largest_first};

/// An all-clear takes this many snapshots, or else this many readings of the totals.
const MIN_READINGS: usize = 5;
const MIN_TOTALS: usize = 50;
const MAX_TOTALS: usize = 512;

/// When snapshots come, which decides how time is counted and how long growth must last.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Schedule {
    /// Whenever the program asks. Time is counted in snapshots, since the program's steps may take any time.
    /// Growth must last for three of them.
    #[default]
    Steps,
    /// At a fixed period. Growth must last for three periods at first, and later for nearly two.
    Periodic(Duration),
    /// At ever longer intervals. Growth must last for three of them, or for an eighth of the run.
    #[cfg_attr(not(feature = "record"), allow(dead_code))]
    Recording,
    /// There is only one. Growth must last for an eighth of the life of its oldest block.
    Once,
}

/// How long growth must have lasted, in a run of this many seconds.
fn span_for(age: f64) -> f64 {
    (age / 8.0).clamp(0.4, LONG_ENOUGH)
}

pub(super) fn whole_life_span(snapshot: &Snapshot) -> f64 {
    span_for(snapshot.buffers.iter().map(|buffer| buffer.age).max().unwrap_or(0) as f64 / 1e9)
}

/// The stacks of the heap or of the external buffers, and what was last found among them.
#[derive(Default)]
struct Population {
    history: History,
    /// The keys of the nodes that were growing.
    known: HashSet<u64>,
    /// The suspects, and whether each is only a container.
    suspects: Vec<(Suspect, bool)>,
}

#[derive(Default)]
pub(crate) struct Judge {
    schedule: Schedule,
    /// The memory limit in bytes.
    limit: Option<u64>,
    /// Each total with its time on the judge's clock, oldest first.
    totals: Vec<(f64, Total)>,
    /// How many snapshots there have been.
    readings: usize,
    /// Whether the heap as a whole was growing smoothly at the last snapshot.
    was_growing: bool,
    /// The bytes that the last snapshot's tracked blocks did not account for.
    untracked: f64,
    /// How long growth must have lasted in the last snapshot, until that is searched.
    unsearched_span: Option<f64>,
    parts: PartHistory,
    heap: Population,
    external: Population,
}

impl Judge {
    pub(crate) fn new(schedule: Schedule, limit: Option<u64>) -> Self {
        Self { schedule, limit, ..Self::default() }
    }

    /// A moment's time on the judge's clock. In steps, it must not be before the last snapshot.
    fn time(&self, nanos: u64) -> f64 {
        if self.schedule == Schedule::Steps { self.readings as f64 } else { nanos as f64 / 1e9 }
    }

    /// The seconds at a time on the judge's clock.
    fn seconds(&self, time: f64) -> f64 {
        let after = self.totals.partition_point(|total| total.0 <= time);
        let total = self.totals.get(after.saturating_sub(1)).filter(|_| self.schedule == Schedule::Steps);
        total.map_or(time, |(_, total)| total.nanos as f64 / 1e9)
    }

    /// Adds the totals of a moment. Those of a snapshot's moment go in before the snapshot.
    pub(crate) fn push_total(&mut self, total: Total) {
        let time = self.time(total.nanos);
        total.parts.inspect(|&sizes| self.parts.push_sizes(time, total.nanos, sizes));
        if self.totals.last().is_none_or(|last| last.0 <= time) {
            self.totals.push((time, total));
        }
        if self.totals.len() > MAX_TOTALS {
            self.totals.remove(least_missed(&self.totals, |total| (total.0 * 1e6) as u64).unwrap_or(1));
        }
    }

    /// Adds a snapshot, and looks for suspects in it. One that is not later than the last is ignored, and so is one that
    /// lacks a large block.
    pub(crate) fn push(&mut self, guard: &RecursionGuard, snapshot: &Snapshot) {
        self.remember(guard, snapshot);
        self.search(guard, snapshot);
    }

    /// As `push`, and leaves the heap's suspects as they are. Finding those is most of the work. Returns false if
    /// the snapshot is ignored.
    pub(crate) fn remember(&mut self, guard: &RecursionGuard, snapshot: &Snapshot) -> bool {
        let (now, schedule) = (self.time(snapshot.time), self.schedule);
        if self.readings > 0 && now <= self.heap.history.now() {
            return false;
        }
        snapshot.resident.as_ref().inspect(|resident| self.parts.describe(snapshot.time, resident));
        let untracked_before = std::mem::replace(&mut self.untracked, untracked(snapshot));
        if schedule != Schedule::Steps && self.heap.history.is_mid_realloc(snapshot, untracked_before) {
            return false;
        }
        self.readings += 1;
        let reading = Reading { time: now, peak: snapshot.stats.peak_bytes_in_use as f64 };
        let birth_time = |nanos: u64| if schedule == Schedule::Steps { now } else { (nanos as f64 / 1e9).min(now) };
        self.heap.history.push(reading, &snapshot.buffers, &birth_time);
        // A peak snapshot has the lifetimes of a later moment, and no external buffers.
        if schedule != Schedule::Steps && !snapshot.at_peak {
            self.heap.history.add_lives(snapshot);
        }
        // Without lifetimes, as in a file of the first release, only several snapshots can tell a cache from a leak.
        let knows_lifetimes = !snapshot.longest_lives.is_empty() || snapshot.lifetimes.count() == 0.0;
        let span_without_lifetimes = if self.readings > 3 { self.min_span() } else { f64::INFINITY };
        let span = if schedule == Schedule::Once { whole_life_span(snapshot) } else { self.min_span() };
        self.unsearched_span = Some(if knows_lifetimes { span } else { span_without_lifetimes });
        if !snapshot.at_peak {
            self.external.history.push(reading, &snapshot.external, &birth_time);
            let (known, findings) = find(&self.external, span_without_lifetimes, None);
            let suspects = self.suspects(guard, findings, snapshot, true);
            (self.external.known, self.external.suspects) = (known, suspects);
        }
        true
    }

    /// Looks for the heap's suspects in the snapshot that was remembered last, unless that is done.
    pub(crate) fn search(&mut self, guard: &RecursionGuard, snapshot: &Snapshot) {
        let Some(min_span) = self.unsearched_span.take() else { return };
        let total = self.series(&|total| Some(total.live));
        self.was_growing = total.smooth_rise(self.min_span(), MIN_HEAP_GAIN).is_some();
        let (known, findings) = find(&self.heap, min_span, Some(&total));
        let suspects = self.suspects(guard, findings, snapshot, false);
        (self.heap.known, self.heap.suspects) = (known, suspects);
    }

    /// How long growth must have lasted.
    fn min_span(&self) -> f64 {
        let (readings, now) = (&self.heap.history.readings, self.heap.history.now());
        let three_intervals = readings.iter().nth_back(3).map_or(f64::INFINITY, |reading| now - reading.time);
        let age = readings.first().map_or(0.0, |first| now - first.time);
        let span = match self.schedule {
            Schedule::Steps => 3.0,
            Schedule::Periodic(_) if self.readings < MIN_READINGS => three_intervals,
            // Reports on demand come between the periodic ones, and must not make a brief rise count.
            Schedule::Periodic(period) => (0.6 * three_intervals).max(period.as_secs_f64().min(age / 4.0)),
            Schedule::Recording | Schedule::Once => three_intervals.min(span_for(age)),
        };
        span.min(LONG_ENOUGH)
    }

    fn series(&self, size: &dyn Fn(&Total) -> Option<u64>) -> Series {
        Series::new(self.totals.iter().filter_map(|(time, total)| Some((*time, size(total)?))))
    }

    fn bytes_per_second(&self, rise: &Rise) -> Sum {
        let seconds = (self.seconds(rise.measured.1) - self.seconds(rise.measured.0)).max(1e-9);
        Sum { value: rise.gain.value / seconds, variance: rise.gain.variance / (seconds * seconds) }
    }

    fn suspects(
        &self,
        guard: &RecursionGuard,
        findings: Vec<Finding<'_>>,
        snapshot: &Snapshot,
        external: bool,
    ) -> Vec<(Suspect, bool)> {
        if findings.is_empty() {
            return Vec::new();
        }
        let ids = HashSet::from_iter(findings.iter().flat_map(|it| &it.stacks).map(|it| it.stack.id()));
        let sites = sites_by_id(guard, snapshot, if external { &snapshot.external } else { &snapshot.buffers }, &ids);
        let suspect = |findings: Vec<Finding<'_>>| {
            let mut rate = Sum::default();
            findings.iter().for_each(|finding| rate += self.bytes_per_second(&finding.rise));
            let is_container = findings.iter().all(|finding| matches!(finding.evidence, Evidence::Container { .. }));
            Some((Suspect::new(guard, &findings, &sites, rate, external)?, is_container))
        };
        clusters(findings, self.heap.history.now()).into_iter().filter_map(suspect).collect()
    }

    /// The verdict on all that has been pushed. `outside_until` is the moment, in nanoseconds, after which the memory
    /// outside the heap is ignored.
    pub(crate) fn verdict(&self, _: &RecursionGuard, outside_until: u64) -> Verdict {
        let (min_span, total) = (self.min_span(), self.series(&|total| Some(total.live)));
        let started = self.totals.first().map_or(0.0, |total| total.0);
        let since_start = |time: f64| Duration::from_secs_f64((self.seconds(time) - self.seconds(started)).max(0.0));
        let growth = |rise: Rise| Growth {
            bytes_per_second: self.bytes_per_second(&rise).value,
            since: since_start(rise.since),
        };
        let heap = total.rise(min_span, MIN_HEAP_GAIN).map(growth);
        let resident = self.parts.latest(outside_until);
        let parts =
            self.parts.judge(outside_until, min_span, self.schedule != Schedule::Steps, heap.is_some(), &growth);
        let outside_heap = match &resident {
            Some(resident) => growth_outside_heap(&parts, resident),
            None => self.rise_outside_heap(outside_until, min_span).map(growth),
        };

        // A recording's totals go on after its last snapshot, and may show that the growth has ended since.
        let (end, now) = (self.totals.last().map_or(0.0, |total| total.0), self.heap.history.now());
        let has_ended = self.was_growing && heap.is_none() && end - now > (end - started) / 20.0;
        let on_heap = self.heap.suspects.iter().filter(|&&(_, is_container)| is_container || !has_ended);
        let mut suspects: Vec<Suspect> = on_heap.chain(&self.external.suspects).map(|(it, _)| it.clone()).collect();
        largest_first(&mut suspects, |suspect| suspect.bytes_per_second().value);

        let (high, reached) = total.high();
        let outcome = if heap.is_some() || !suspects.is_empty() {
            Outcome::Growing
        } else if self.readings < MIN_READINGS && self.totals.len() < MIN_TOTALS {
            Outcome::TooEarly
        } else {
            total.outcome_without_growth(min_span)
        };
        let mut verdict = Verdict {
            outcome,
            suspects,
            heap,
            outside_heap,
            parts,
            idle_addresses: resident.as_ref().and_then(|_| self.idle_addresses(outside_until)),
            resident,
            time_to_limit: None,
            high: (high as u64, since_start(reached)),
        };
        verdict.time_to_limit = self.time_to_limit(&verdict);
        verdict
    }

    /// Judges the memory outside the heap as one, for a recording that has no parts.
    fn rise_outside_heap(&self, until: u64, min_span: f64) -> Option<Rise> {
        let outside = self.series(&|total| total.outside().filter(|_| total.nanos <= until));
        let held = self.series(&|total| total.held.map(|held| held.min(total.peak.saturating_mul(2))));
        let is_not_slack = |rise: &Rise| rise.gain.value > HUGE_PAGE_SLACK * held.gain(rise.measured);
        outside.rise(min_span, MIN_OUTSIDE_GAIN).filter(is_not_slack)
    }

    /// What the allocator holds beyond the whole resident size of the heaps, if that is the larger share.
    fn idle_addresses(&self, until: u64) -> Option<u64> {
        let (_, last) = self.totals.iter().rfind(|(_, total)| total.nanos <= until && total.parts.is_some())?;
        let [rust, c, free, ..] = last.parts?;
        let resident = rust.saturating_add(c).saturating_add(free);
        last.held?.checked_sub(resident).filter(|&idle| idle >= resident.max(MIN_LARGE))
    }

    fn time_to_limit(&self, verdict: &Verdict) -> Option<(u64, Duration)> {
        let (limit, (_, last)) = (self.limit?, self.totals.last()?);
        let suspects = verdict.suspects.iter().filter(|it| !it.is_external()).map(|it| it.bytes_per_second().value);
        let rate = verdict.heap.map_or(suspects.sum(), |heap| heap.bytes_per_second)
            + verdict.outside_heap.map_or(0.0, |outside| outside.bytes_per_second);
        let room = limit.checked_sub(last.live.max(last.resident.unwrap_or(0)))?;
        Some((limit, Duration::try_from_secs_f64(room as f64 / rate).ok()?))
    }
}

/// The groups that keep growing, and the keys of their nodes. `total` is the exact sum of all the stacks.
fn find<'a>(space: &'a Population, min_span: f64, total: Option<&Series>) -> (HashSet<u64>, Vec<Finding<'a>>) {
    let tests = GrowthTests { history: &space.history, min_span, unexplained: None };
    let mut search = Search { tests, known: &space.known, found: Vec::new() };
    let evictions = OnceCell::new();
    if min_span.is_finite() {
        search.run();
    }
    match total.map(|total| (total, total.rise(min_span, MIN_HEAP_GAIN))) {
        Some((_, Some(rise))) => {
            let unexplained = rise.pace() - search.found.iter().map(|(_, it)| it.rise.pace()).sum::<f64>();
            if unexplained > rise.pace() / 2.0 {
                search.tests.unexplained = Some(unexplained);
                search.run();
            }
        }
        Some((total, None)) => search.found.retain(|(_, finding)| match finding.evidence {
            // A container shows no sign of being full until its next doubling is overdue. But if it only indexes
            // something much larger that has stopped growing, it has stopped too.
            Evidence::Container { previous_step: since, bytes: size } => {
                total.range(since, f64::MAX).1 - total.range(0.0, since).1 < 3.0 * size
            }
            _ => !finding
                .may_be_part_of_a_cache(space.history.now(), evictions.get_or_init(|| Evictions::of(&space.history))),
        }),
        None => {}
    }
    search.found.into_iter().unzip()
}

/// The site of each of the stacks with these `ids` that has one of the `buffers`.
fn sites_by_id(
    guard: &RecursionGuard,
    snapshot: &Snapshot,
    buffers: &[Buffer],
    ids: &HashSet<u64>,
) -> IndexMap<u64, Site> {
    let mut by_id = IndexMap::<u64, Vec<&Buffer>>::new();
    buffers
        .iter()
        .filter(|it| ids.contains(&it.stack.id()))
        .for_each(|it| by_id.entry(it.stack.id()).or_default().push(it));
    let site = |(id, buffers): (u64, Vec<&Buffer>)| Some((id, SiteSums::of_buffers(guard, buffers).finish().pop()?));
    let mut sites: IndexMap<u64, Site> = by_id.into_iter().filter_map(site).collect();
    if buffers.first().is_some_and(|it| !it.external) {
        sites.values_mut().for_each(|site| site.whole = snapshot.bytes_in_use);
        for (stack, amount) in &snapshot.allocated {
            sites.entry(stack.id()).and_modify(|site| site.allocated += *amount);
        }
    }
    sites
}
