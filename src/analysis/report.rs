//! One report of the logger, as data. `text::report` prints it.

use std::ops::Range;
use std::time::Duration;

use super::verdict::{Suspect, Verdict};
use crate::model::{Buffer, DeviceTotal, Estimate, Fragmentation, Resident, Site, Snapshot, Stats, TagTotal};

/// One report of the [`Logger`](crate::Logger). `Display` prints all of it.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) elapsed: Duration,
    pub(super) snapshot: Snapshot,
    pub(super) fragmentation: Option<Fragmentation>,
    pub(super) resident_bytes: Option<u64>,
    /// Indices of the snapshot's buffers that pass the filter.
    pub(super) selected: Vec<usize>,
    pub(super) ages: Vec<AgeBin>,
    pub(super) external: Listing,
    pub(super) handles: Listing,
    pub(super) details: Vec<Site>,
    pub(super) verdict: Verdict,
    /// Whether this is the one report that says how to get line numbers.
    pub(crate) explains_lines: bool,
}

/// The buffers that pass the logger's filter and are of one range of ages.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct AgeBin {
    /// The ages, the lower edge included.
    pub ages: Range<Duration>,
    /// How many tracked buffers there are.
    pub buffers: u64,
    /// The blocks that the tracked buffers stand for.
    pub blocks: Estimate,
    /// The bytes that the tracked buffers stand for.
    pub bytes: Estimate,
}

/// What a report says about its external buffers, or about its handles.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// The buffers or handles that pass the filter.
    pub buffers: Vec<Buffer>,
    /// Those `buffers`, summed by age.
    pub ages: Vec<AgeBin>,
    /// Those `buffers` whose age is in the range given to `Logger::detail`, grouped by site. The site with the
    /// most bytes, or the most handles, comes first.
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

    /// How much memory the allocator holds, if it has a [`Backend`](crate::Backend). Over glibc, C's uncounted
    /// blocks count as unused here, since only [`fragmentation`](crate::fragmentation) may stall the program to count them.
    pub fn fragmentation(&self) -> Option<Fragmentation> {
        self.fragmentation
    }

    /// The process's resident size, on platforms that report it.
    pub fn resident_bytes(&self) -> Option<u64> {
        self.resident_bytes
    }

    /// That size in parts, on Linux.
    pub fn resident(&self) -> Option<&Resident> {
        self.snapshot.resident()
    }

    /// The buffers that pass the filter, largest first.
    pub fn buffers(&self) -> impl ExactSizeIterator<Item = &Buffer> {
        self.selected.iter().map(|&index| &self.snapshot.buffers[index])
    }

    /// The [`buffers`](Self::buffers) by age, youngest first.
    pub fn ages(&self) -> &[AgeBin] {
        &self.ages
    }

    /// Live memory by tag, whatever the filter.
    pub fn tags(&self) -> Vec<TagTotal> {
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

    /// Whether memory keeps growing, how fast, and how much of that the suspects explain.
    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    /// The lines whose live bytes keep growing, fastest first, whatever the filter. It takes four or five reports
    /// to name one.
    pub fn suspects(&self) -> &[Suspect] {
        &self.verdict.suspects
    }

    /// In bytes per second, how fast the resident memory grows that the counters do not see. [`Verdict::parts`] tells
    /// where it is.
    pub fn growth_outside_heap(&self) -> Option<f64> {
        self.verdict.outside_heap.map(|growth| growth.bytes_per_second)
    }
}
