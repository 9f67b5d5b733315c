//! Takes snapshots. No symbols are resolved here.

use std::time::{Duration, SystemTime};

use super::buffers::{self, Converter, Wanted};
use super::counters;
use super::external::ExternalKind;
use super::stack_totals::{DeadStacks, StackTotals};
use crate::engine::{Lazy, Peak, RecursionGuard, TABLE, buckets, guarded};
use crate::model::{Buffer, Histogram, Snapshot};
use crate::{allocator, sys};

/// Takes a snapshot of the heap. Its memory is in none of the figures.
///
/// See [`Snapshot`] for an example.
pub fn snapshot() -> Snapshot {
    guarded(|guard| whole_snapshot_of(guard, &|_| true))
}

/// The heap as it stood at or near its peak, since the start or the last
/// [`reset_peak`](crate::reset_peak). `None` before anything is allocated.
///
/// [`Snapshot::share_of_peak`] says how near.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// drop(std::hint::black_box(vec![0_u8; 8 << 20]));
/// let at_peak = heaptally::peak_snapshot().unwrap();
/// assert_eq!(at_peak.buffers()[0].size(), 8 << 20);
/// assert!(at_peak.share_of_peak() > 0.99);
/// # }
/// ```
pub fn peak_snapshot() -> Option<Snapshot> {
    guarded(|guard| of_peak(guard, &|_| true, DeadStacks::Whole))
}

/// A snapshot that holds only the `wanted` blocks and their stacks.
#[cfg(any(feature = "bench", feature = "metrics"))]
pub(crate) fn snapshot_of(guard: &RecursionGuard, wanted: Wanted<'_>) -> Snapshot {
    of_now(guard, wanted, DeadStacks::LeftOut)
}

/// A snapshot of the `wanted` blocks, with the totals of every stack, so that it can be compared with another.
pub(crate) fn whole_snapshot_of(guard: &RecursionGuard, wanted: Wanted<'_>) -> Snapshot {
    of_now(guard, wanted, DeadStacks::Whole)
}

/// A peak snapshot that holds only the `wanted` blocks and their stacks.
pub(crate) fn peak_snapshot_of(guard: &RecursionGuard, wanted: Wanted<'_>) -> Option<Snapshot> {
    of_peak(guard, wanted, DeadStacks::LeftOut)
}

/// A snapshot for the recorder. It folds dead stacks, so that their number hardly adds to its size.
#[cfg(feature = "record-lean")]
pub(crate) fn folded_snapshot(guard: &RecursionGuard) -> Snapshot {
    of_now(guard, &|_| true, DeadStacks::Folded)
}

/// As [`folded_snapshot`], of the peak.
#[cfg(feature = "record-lean")]
pub(crate) fn folded_peak_snapshot(guard: &RecursionGuard) -> Option<Snapshot> {
    of_peak(guard, &|_| true, DeadStacks::Folded)
}

fn of_now(guard: &RecursionGuard, wanted: Wanted<'_>, dead: DeadStacks) -> Snapshot {
    let (mut converter, mut buffers) = (Converter::default(), Vec::new());
    converter.for_each_live(wanted, &mut |buffer| buffers.push(buffer));
    complete(guard, &mut converter, dead, buffers, None)
}

fn of_peak(guard: &RecursionGuard, wanted: Wanted<'_>, dead: DeadStacks) -> Option<Snapshot> {
    let (mut converter, mut buffers) = (Converter::default(), Vec::new());
    let peak = TABLE.for_each_at_peak(|entry, peak| {
        buffers.extend(wanted(&entry.value).then(|| converter.buffer(entry, peak.epoch)))
    });
    (peak.epoch > 0).then(|| complete(guard, &mut converter, dead, buffers, Some(peak)))
}

/// Adds the counters and the other totals to a list of buffers, which is that of now or of a `peak`.
fn complete(
    guard: &RecursionGuard,
    converter: &mut Converter,
    dead: DeadStacks,
    buffers: Vec<Buffer>,
    peak: Option<Peak>,
) -> Snapshot {
    let (time, stats) = (peak.map_or_else(sys::now, |peak| peak.time), counters::stats());
    let StackTotals { allocated, longest_lives, churn } = StackTotals::read(converter, dead);
    let external = |kind| if peak.is_none() { buffers::external_buffers(guard, kind, time) } else { Vec::new() };
    Snapshot {
        time,
        date: SystemTime::now() - Duration::from_nanos(sys::now().saturating_sub(time)),
        program: None,
        installed: allocator::is_installed() || stats.num_allocs > 0,
        at_peak: peak.is_some(),
        bytes_in_use: peak.map_or(stats.bytes_in_use, |peak| peak.bytes.max(0) as u64),
        stats,
        sampling: counters::sampling(),
        overhead: counters::overhead(),
        threads: counters::threads(),
        devices: buffers::device_totals(guard, &buffers),
        buffers: buffers::age_and_sort(buffers, time),
        external: external(ExternalKind::Buffer),
        handles: external(ExternalKind::Handle),
        allocated,
        longest_lives,
        churn: Some(churn),
        resident: None,
        sizes: Histogram::from_units(guard, buckets::SIZES.read()),
        lifetimes: Histogram::from_units(guard, buckets::LIFETIMES.read()),
        sites: Lazy::default(),
        all_sites: Lazy::default(),
    }
}
