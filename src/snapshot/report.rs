//! What the logger says about one snapshot, given those before it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::estimate::{Amount, Sum};
use super::site::Sites;
use super::suspects::History;
use super::trend::Trend;
use super::{Buffer, DeviceTotal, Estimate, Fragmentation, Site, Snapshot, Stack, Stats, Suspect, text};
use crate::engine::{own, user};
use crate::sys::{self, Resident};

/// One entry of the lifetime log. `Display` prints all of it.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) elapsed: Duration,
    pub(super) snapshot: Snapshot,
    pub(super) fragmentation: Option<Fragmentation>,
    pub(super) resident_bytes: Option<u64>,
    /// Indices of the snapshot's buffers that pass the filter.
    selected: Vec<usize>,
    pub(super) ages: Vec<AgeBin>,
    pub(super) external: Listing,
    pub(super) handles: Listing,
    pub(super) details: Vec<Site>,
    pub(super) suspects: Vec<Suspect>,
    pub(super) growth_outside_heap: Option<f64>,
    /// Whether this is the one report that says how to get line numbers.
    pub(super) explains_lines: bool,
}

/// The buffers that pass the logger's filter and are of one range of ages.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct AgeBin {
    /// The ages, the lower edge included.
    pub ages: Range<Duration>,
    /// How many tracked buffers there are.
    pub buffers: u64,
    /// The blocks that those stand for.
    pub blocks: Estimate,
    /// The bytes that those stand for.
    pub bytes: Estimate,
}

/// What a report says about its external buffers, or about its handles.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// Those that pass the filter.
    pub buffers: Vec<Buffer>,
    /// Those by age.
    pub ages: Vec<AgeBin>,
    /// Those in the window of ages to detail, by site: the most bytes first, or the most handles.
    pub details: Vec<Site>,
}

impl Report {
    /// The time since the logger's first report.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// The snapshot that the report was made from.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// The counters.
    pub fn stats(&self) -> Stats {
        self.snapshot.stats
    }

    /// The allocator's memory, if it tells.
    pub fn fragmentation(&self) -> Option<Fragmentation> {
        self.fragmentation
    }

    /// The process's resident size, where the platform tells.
    pub fn resident_bytes(&self) -> Option<u64> {
        self.resident_bytes
    }

    /// The buffers that pass the filter, largest first.
    pub fn buffers(&self) -> impl ExactSizeIterator<Item = &Buffer> {
        self.selected.iter().map(|&index| &self.snapshot.buffers[index])
    }

    /// Those buffers by age, youngest first.
    pub fn ages(&self) -> &[AgeBin] {
        &self.ages
    }

    /// Live memory by tag, whatever the filter.
    pub fn tags(&self) -> Vec<super::TagTotal> {
        self.snapshot.tags()
    }

    /// Labelled tensors and external buffers by device, whatever the filter.
    pub fn devices(&self) -> &[DeviceTotal] {
        self.snapshot.devices()
    }

    /// The [`External`](crate::tensor::External) buffers.
    pub fn external(&self) -> &Listing {
        &self.external
    }

    /// The [`Handle`](crate::tensor::Handle)s.
    pub fn handles(&self) -> &Listing {
        &self.handles
    }

    /// The buffers that pass the filter and are in the window of ages to
    /// detail, grouped by site, largest first. Sites in which one line called
    /// one [library operation](Site::operation) are merged.
    pub fn details(&self) -> &[Site] {
        &self.details
    }

    /// The lines whose live bytes keep growing, fastest first, whatever the
    /// filter. It takes five reports to name one.
    pub fn suspects(&self) -> &[Suspect] {
        &self.suspects
    }

    /// In bytes a second, how fast resident size keeps growing while neither
    /// the Rust heap nor heaptally's own memory does. That is a leak in C code,
    /// or memory that the allocator holds on to.
    pub fn growth_outside_heap(&self) -> Option<f64> {
        self.growth_outside_heap
    }
}

pub(crate) type Filter = Box<dyn Fn(&Buffer) -> bool + Send>;

pub(crate) struct ReportOptions {
    pub(crate) filter: Option<Filter>,
    pub(crate) detail_ages: Range<Duration>,
    pub(crate) most_details: usize,
    /// In rising order.
    pub(crate) age_edges: Vec<Duration>,
}

/// Makes a series of reports.
pub(crate) struct Reporter {
    pub(crate) options: ReportOptions,
    started: Option<u64>,
    history: History,
    outside_heap: Trend,
    /// The most that the heap has held so far.
    heap_high: u64,
    explained_lines: bool,
}

impl Reporter {
    pub(crate) fn new(options: ReportOptions) -> Self {
        let (history, outside_heap) = Default::default();
        Self { options, started: None, history, outside_heap, heap_high: 0, explained_lines: false }
    }

    pub(crate) fn report(&mut self) -> Report {
        own(|| {
            let (snapshot, resident) = (super::snapshot(), sys::resident());
            let selected: Vec<usize> =
                (0..snapshot.buffers.len()).filter(|&index| self.passes(&snapshot.buffers[index])).collect();
            let buffers = selected.iter().map(|&index| &snapshot.buffers[index]);
            let details = self.details(&snapshot.allocated, buffers.clone());
            self.history.push(&snapshot);
            let suspects = self.history.suspects(&snapshot);
            let explains_lines = !self.explained_lines && text::Lines::default().missing_lines(snapshot.sites());
            self.explained_lines |= explains_lines;
            Report {
                elapsed: Duration::from_nanos(snapshot.time - *self.started.get_or_insert(snapshot.time)),
                fragmentation: super::fragmentation(),
                resident_bytes: resident.map(|resident| resident.total),
                ages: self.ages(buffers),
                external: self.listing(&snapshot.external),
                handles: self.listing(&snapshot.handles),
                suspects,
                growth_outside_heap: resident.and_then(|resident| self.growth_outside_heap(&snapshot, resident)),
                details,
                explains_lines,
                selected,
                snapshot,
            }
        })
    }

    fn passes(&self, buffer: &Buffer) -> bool {
        self.options.filter.as_ref().is_none_or(|filter| user(|| filter(buffer)))
    }

    fn listing(&self, buffers: &[Buffer]) -> Listing {
        let buffers: Vec<Buffer> = buffers.iter().filter(|buffer| self.passes(buffer)).cloned().collect();
        Listing { ages: self.ages(buffers.iter()), details: self.details(&[], buffers.iter()), buffers }
    }

    fn ages<'a>(&self, buffers: impl Iterator<Item = &'a Buffer> + Clone) -> Vec<AgeBin> {
        let edges = self.options.age_edges.iter().copied();
        let ranges = [Duration::ZERO].into_iter().chain(edges.clone()).zip(edges.chain([Duration::MAX]));
        let bin = |(from, to): (Duration, Duration)| {
            let inside = buffers.clone().filter(|buffer| (from..to).contains(&buffer.age()));
            let amount = Amount::of(inside.clone());
            AgeBin {
                ages: from..to,
                buffers: inside.count() as u64,
                blocks: amount.blocks.estimate(),
                bytes: amount.bytes.estimate(),
            }
        };
        ranges.map(bin).collect()
    }

    fn details<'a>(&self, allocated: &[(Arc<Stack>, Amount)], buffers: impl Iterator<Item = &'a Buffer>) -> Vec<Site> {
        let mut sites = Sites::default();
        sites.add_live(buffers.filter(|buffer| self.options.detail_ages.contains(&buffer.age())));
        sites.add_allocated(allocated, 1.0, false);
        let mut sites = Site::by_operation(&sites.finish());
        sites.truncate(self.options.most_details);
        sites
    }

    /// Follows what is resident beyond twice the heap's high point and our own
    /// memory. The factor leaves room for rounding and the allocator's
    /// metadata, so that a growing heap does not explain too little.
    fn growth_outside_heap(&mut self, snapshot: &Snapshot, resident: Resident) -> Option<f64> {
        /// Resident size moves by pages and arenas; smaller steps say nothing.
        const NOISE: f64 = 256.0 * 1024.0;
        self.heap_high = self.heap_high.max(snapshot.bytes_in_use);
        let explained = 2 * self.heap_high + snapshot.overhead.own_bytes + snapshot.overhead.symbol_bytes;
        let size = Sum { value: resident.anonymous as f64 - explained as f64, variance: NOISE * NOISE };
        self.outside_heap.push(snapshot.time as f64 / 1e9, size, 0.0);
        self.outside_heap.growth(3).map(|rate| rate.value)
    }
}
