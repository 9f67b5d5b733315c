//! Readings and resets that span several parts of the engine.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::arena::{self, Arena};
use super::buckets::{LIFETIMES, SIZES};
use super::counts::Counts;
use super::filter::FILTER;
use super::guard::RecursionGuard;
use super::live_block::TABLE;
use super::registry::REGISTRY;
use super::slot::ThreadAddresses;
use super::stack_id::StackId;
use super::stacks::{StacksReader, Totals};
use super::totals::Reading;
use super::{early, unwind};
use crate::sys::{self, ThreadName};

/// The highest peak that `reset_peak` has discarded. A budget check reads it, in case the code under test resets the peak.
pub(crate) static DISCARDED_PEAK: AtomicU64 = AtomicU64::new(0);

pub(crate) fn reset_peak() {
    DISCARDED_PEAK.fetch_max(REGISTRY.read().peak, Relaxed);
    TABLE.reset_peak(REGISTRY.reset_peak(), sys::now());
}

/// Reads the counters. With thousands of threads, the small drifts that they have not flushed can add up to much of
/// the heap. They are flushed here in that case, so that the peak snapshot can follow.
pub(crate) fn read_totals() -> Reading {
    const LEAST_DRIFT: u64 = 1 << 20;
    let reading = REGISTRY.read();
    let drift = reading.in_use.abs_diff(REGISTRY.totals.total().max(0) as u64);
    if drift > LEAST_DRIFT.max(reading.in_use / 64) {
        TABLE.raise_peak(REGISTRY.slots.with(|slots| REGISTRY.totals.flush_all(REGISTRY.all(slots))), sys::now());
    }
    reading
}

/// Whose counters one row of [`counts_by_thread`] holds.
pub(crate) enum Who {
    Running { id: u32 },
    Exited { name: ThreadName, threads: u64 },
}

/// The counters of each running thread, and of the exited threads by name.
pub(crate) fn counts_by_thread(_: &RecursionGuard) -> impl Iterator<Item = (Who, Counts)> {
    let mut rows = allocator_api2::vec::Vec::new_in(Arena);
    REGISTRY.slots.with(|slots| {
        for slot in &slots.active {
            rows.push(slot.cold.with(|cold| (Who::Running { id: cold.thread }, slot.counts())));
        }
        let (mut rest, mut threads) = (slots.exited, slots.exited_threads);
        rest.add(REGISTRY.shared.cold.with(|_| REGISTRY.shared.counts()));
        for row in slots.named.iter().filter(|row| row.name != ThreadName::default()) {
            rows.push((Who::Exited { name: row.name, threads: row.threads }, row.counts));
            rest = rest.since(row.counts);
            threads -= row.threads;
        }
        if rest != Counts::ZERO {
            rows.push((Who::Exited { name: ThreadName::default(), threads }, rest));
        }
    });
    rows.into_iter()
}

/// Calls `visit` with the id and addresses of each thread that has a slot, under the registry's lock.
pub(crate) fn for_each_thread(mut visit: impl FnMut(u32, ThreadAddresses)) {
    REGISTRY.slots.with(|slots| {
        let threads = slots.active.iter().map(|slot| slot.cold.with(|cold| (cold.thread, cold.addresses)));
        threads.filter(|(_, addresses)| addresses.thread_local != 0).for_each(|(id, addresses)| visit(id, addresses));
    });
}

/// Visits every stack. It first flushes the counts that threads have pending, which also brings the histograms up to date.
#[cold]
pub(crate) fn for_each_stack(reader: &StacksReader, visit: &mut dyn FnMut(StackId, Totals)) {
    REGISTRY.slots.with(|slots| {
        REGISTRY.all(slots).for_each(|slot| slot.cold.with(|cold| cold.pending.iter_mut().for_each(|it| it.flush())));
    });
    reader.for_each(visit);
}

/// The engine's statics that a scan for pointers must skip, because they are large or hold blocks' addresses.
pub(crate) fn internal_statics() -> [Range<usize>; 5] {
    fn range<T>(item: &'static T) -> Range<usize> {
        let start = std::ptr::from_ref(item).addr();
        start..start + size_of::<T>()
    }
    [range(&FILTER), range(&TABLE), range(&SIZES), range(&LIFETIMES), range(&early::BLOCKS)]
}

/// The addresses of the memory that heaptally holds for itself.
pub(crate) fn internal_ranges(_: &RecursionGuard) -> impl Iterator<Item = Range<usize>> {
    arena::ranges().into_iter().chain(internal_statics())
}

/// The memory that heaptally holds for itself.
pub(crate) fn internal_bytes() -> u64 {
    let tables = FILTER.resident_bytes() + SIZES.resident_bytes() + LIFETIMES.resident_bytes();
    (arena::held_bytes() + tables + size_of_val(&TABLE) + unwind::STATIC_BYTES) as u64
}
