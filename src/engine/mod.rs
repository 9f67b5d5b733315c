//! What runs inside the allocator, and the few ways to read it.
//!
//! Every allocation is counted on its thread's [`slot`]. Some are also
//! *tracked*: recorded in the [`table`] with a stack and a time of birth.

mod arena;
mod buckets;
pub(crate) mod cold;
pub(crate) mod early;
pub(crate) mod external;
mod filter;
mod fork;
mod label;
mod ledger;
mod local;
mod lock;
#[cfg(feature = "ndarray")]
pub(crate) mod owned_array;
pub(crate) mod quarantine;
mod record;
mod registry;
pub(crate) mod sampler;
mod slot;
mod stacks;
mod sync;
mod table;
pub(crate) mod this_thread;
mod unwind;
mod words;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use buckets::WEIGHT_UNIT;
pub(crate) use fork::without_fork;
pub(crate) use label::{Label, dropped_labels};
pub(crate) use ledger::{Event, Totals};
pub(crate) use local::{hot_slot, own, own_measured, user};
pub(crate) use record::{Context, Record, attach_label};
pub(crate) use slot::{Anchors, Counts};
pub(crate) use stacks::{StackNode, each_stack};
pub(crate) use table::{Entry, Mark};
pub(crate) use words::each_word;

use crate::sys::{self, ThreadName};

static REGISTRY: registry::Registry<ThreadName> = registry::Registry::new();
static TABLE: table::Table<Record> = table::Table::new(&FILTER);
pub(crate) static FILTER: filter::Filter = filter::Filter::new();

/// The sizes of all blocks ever allocated.
pub(crate) static SIZES: buckets::Buckets = buckets::Buckets::new();
/// The lifetimes of freed blocks, in nanoseconds.
pub(crate) static LIFETIMES: buckets::Buckets = buckets::Buckets::new();

/// Blocks that were to be tracked when there was no memory for their record.
static DROPPED_BLOCKS: AtomicU64 = AtomicU64::new(0);
/// Blocks tracked without their stack, for the same reason.
static DROPPED_STACKS: AtomicU64 = AtomicU64::new(0);

static RESET_PEAK: AtomicU64 = AtomicU64::new(0);

static_assertions::const_assert_eq!(align_of::<slot::Slot>(), 128);
static_assertions::const_assert!(size_of::<slot::Slot>() <= 256);
static_assertions::const_assert!(std::mem::offset_of!(slot::Slot, ceiling) <= 64);
static_assertions::const_assert!(size_of::<Entry<Record>>() <= 64);
static_assertions::assert_impl_all!(slot::Slot: Send, Sync);

/// Work for load time, which may take the loader's lock. Counting needs none of it.
pub(crate) fn prepare() {
    sys::pin_this_library();
    sys::keep_sparse(&FILTER);
    unwind::prepare();
    fork::register();
}

pub(crate) fn totals() -> Totals {
    REGISTRY.totals()
}

/// The highest peak that has been reset since the last call, for a check whose subject resets it.
pub(crate) fn take_reset_peak() -> u64 {
    RESET_PEAK.swap(0, Relaxed)
}

/// Starts or ends one demand that every block be tracked, whatever mode is set meanwhile.
pub(crate) fn force_all(start: bool) {
    REGISTRY.force_all(start);
}

pub(crate) fn reset_peak() {
    RESET_PEAK.fetch_max(totals().peak, Relaxed);
    TABLE.reset_mark(REGISTRY.reset_peak(), sys::now());
    external::reset_peaks();
}

pub(crate) fn rate() -> u64 {
    REGISTRY.ledger.rate()
}

pub(crate) fn set_rate(rate: u64) {
    REGISTRY.set_rate(rate);
}

pub(crate) fn each_live(visit: impl FnMut(Entry<Record>)) {
    TABLE.each_live(visit);
}

/// The bytes of the tracked blocks that are `wanted`, which runs under a lock and must not allocate.
pub(crate) fn tracked_bytes(wanted: impl Fn(&Record) -> bool) -> u64 {
    let mut bytes = 0;
    TABLE.each_locked(|entry| bytes += if wanted(&entry.value) { entry.value.size as u64 } else { 0 });
    bytes
}

/// Visits the blocks that were live at the heap's high point, and returns that point.
pub(crate) fn each_at_peak(visit: impl FnMut(Entry<Record>, &Mark)) -> Mark {
    TABLE.each_at_mark(visit)
}

/// The bytes in use at that point.
#[cfg(feature = "record")]
pub(crate) fn bytes_at_peak() -> i64 {
    TABLE.mark.with(|mark| mark.bytes)
}

/// Who did the counting in one row of [`threads`].
pub(crate) enum Who {
    Running { id: u32 },
    Exited { name: ThreadName, threads: u64 },
}

/// The counters, split by thread. Call it inside [`own`].
pub(crate) fn threads() -> impl Iterator<Item = (Who, Counts)> {
    let mut rows = allocator_api2::vec::Vec::new_in(arena::Arena);
    REGISTRY.slots.with(|slots| {
        for slot in &slots.active {
            rows.push((Who::Running { id: slot.books.with(|books| books.thread) }, slot.counts()));
        }
        let (mut rest, mut threads) = (slots.exited, slots.exited_threads);
        rest.add(REGISTRY.shared.counts());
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

/// Visits each running thread that has a slot, with its id. It holds the registry's lock meanwhile.
pub(crate) fn each_anchor(mut visit: impl FnMut(u32, Anchors)) {
    let row = |slot: &&slot::Slot| slot.books.with(|books| (books.thread, books.anchors));
    REGISTRY.slots.with(|slots| {
        slots
            .active
            .iter()
            .map(row)
            .filter(|(_, anchors)| anchors.thread_local != 0)
            .for_each(|(id, it)| visit(id, it));
    });
}

pub(crate) fn anchors_here() -> Anchors {
    local::with(local::Local::anchors)
}

/// Our statics that are large, or have blocks' addresses in them.
pub(crate) fn own_statics() -> [std::ops::Range<usize>; 5] {
    fn place<T>(item: &'static T) -> std::ops::Range<usize> {
        let start = std::ptr::from_ref(item).addr();
        start..start + size_of::<T>()
    }
    [place(&FILTER), place(&TABLE), place(&SIZES), place(&LIFETIMES), place(&early::BLOCKS)]
}

/// Whether the live block at `address` is in the arena.
pub(crate) fn is_own_block(address: usize) -> bool {
    arena::owns(std::ptr::without_provenance_mut(address))
}

/// The memory that heaptally holds for itself.
pub(crate) fn own_bytes() -> u64 {
    let tables = FILTER.resident_bytes() + SIZES.resident_bytes() + LIFETIMES.resident_bytes();
    (arena::held_bytes() + tables + size_of_val(&TABLE) + unwind::STATIC_BYTES) as u64
}

/// How many blocks, and how many stacks, went untracked for want of memory.
pub(crate) fn dropped() -> (u64, u64) {
    (DROPPED_BLOCKS.load(Relaxed), DROPPED_STACKS.load(Relaxed))
}

/// Restarts the calling thread's sampler from a known seed.
#[cfg(test)]
pub(crate) fn reseed(seed: u64) {
    let slot = local::with(local::Local::slot);
    slot.books.with(|books| {
        books.sampler = sampler::Sampler::new(seed);
        slot.close();
    });
}
