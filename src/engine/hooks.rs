//! The cold path: the engine's entry points for calls that need more than a counter update.
//!
//! Each takes an address, a size and a source, and knows nothing else of the allocator that owns the block. The caller
//! reports an allocation after it has happened, and a free before it happens, while no other thread can have the address.
//!
//! This code runs inside the allocator. It never resolves symbols, formats text or calls the program's code.
//! For a call from C, the C library may hold any of its locks, so nothing is called that takes one.

use std::hint::black_box;

use super::blocks::Entry;
use super::counts::Source;
use super::filter::FILTER;
use super::live_block::{LiveBlock, TABLE};
use super::new_block::{NewBlock, Replaced, force_cold_path};
use super::registry::REGISTRY;
use super::sampler::LARGE;
use super::thread_state::{self, ThreadState};
use super::totals::Event;
use super::track::Ended;
use super::unwind::{Boundary, Origin};
use super::{early, mailbox, track};

/// Accounts for a new block. `is_counted` says whether the hot path has already updated the counters.
#[inline(always)]
pub(crate) fn on_alloc(source: Source, address: usize, size: usize, is_counted: bool, boundary: Boundary) {
    let new = NewBlock { origin: Origin::here(boundary), source, address, size };
    new.allocated(is_counted);
    // This rules out a tail call, which would end the frame that the walk starts from.
    black_box(&new);
}

/// Accounts for a block that is about to be freed.
pub(crate) fn on_free(source: Source, address: usize, size: usize) {
    thread_state::with(|state| {
        let ended =
            if FILTER.may_be_tracked(address) { TABLE.remove(address, track::count_dropped, Ended::of) } else { None };
        let Some(ended) = ended else {
            return count_free(state, source, address, size, /* was_tracked */ false);
        };
        let freed = ended.freed(state, address);
        // In exact mode, one visit to the slot counts both the call and the block.
        if state.is_exact() && ended.weight == 1.0 && !mailbox::has_request() {
            let slot = state.slot();
            let is_counted = slot.cold.with(|cold| {
                REGISTRY.totals.record_locked(slot, cold, source, Event::Free(size));
                cold.pending.as_mut().map(|pending| pending.count_free(ended.stack, freed)).is_some()
            });
            if is_counted {
                return;
            }
        } else {
            count_free(state, source, address, size, /* was_tracked */ true);
        }
        ended.count(freed, None);
    });
}

/// Adds a free to the counters.
#[inline(never)]
fn count_free(state: &ThreadState, source: Source, address: usize, size: usize, was_tracked: bool) {
    if !thread_state::hot_slot().count_free_unless_due(source, size) {
        let slot = if source == Source::C { state.slot_for_c_free() } else { state.slot() };
        REGISTRY.totals.record(slot, source, Event::Free(size));
        // A request that waits needs the next allocation to take the cold path.
        if !was_tracked && early::forget(address) || mailbox::has_request() {
            force_cold_path(slot);
        }
    }
}

/// A `realloc` that is under way. The old block's entry is out of the table meanwhile,
/// because another thread may get the old address as soon as the allocator has moved the block.
pub(crate) struct Realloc {
    address: usize,
    size: usize,
    entry: Option<Entry<LiveBlock>>,
}

impl Realloc {
    pub(crate) fn begin(address: usize, size: usize) -> Self {
        Self { address, size, entry: FILTER.may_be_tracked(address).then(|| TABLE.detach(address)).flatten() }
    }

    /// Accounts for the result. An `address` of zero means that the call failed, and the old block stays.
    #[inline(always)]
    pub(crate) fn end(self, source: Source, address: usize, size: usize, boundary: Boundary) {
        let new = NewBlock { origin: Origin::here(boundary), source, address, size };
        thread_state::with(|state| self.end_with(state, &new));
        black_box(&new);
    }

    #[inline(never)]
    fn end_with(self, state: &ThreadState, new: &NewBlock) {
        if new.address == 0 {
            self.entry.map(track::insert);
            return;
        }
        let copied = if new.address == self.address { 0 } else { self.size.min(new.size) };
        let mut replaced = Replaced { copied, ..Replaced::default() };
        if let Some(entry) = self.entry {
            if !TABLE.keep_for_peak(&entry) {
                track::count_dropped();
            }
            let ended = Ended::of(&entry);
            ended.count(ended.freed(state, self.address), entry.value.is_counted_as_end.then_some(entry.value.size));
            (replaced.weight, replaced.label) = (entry.value.weight, entry.value.label);
        } else {
            early::forget(self.address);
        }
        let outcome =
            REGISTRY.totals.record(state.slot(), new.source, Event::Realloc { old: self.size, new: new.size });
        // The hot path does not say that a sampled block came from a `realloc`. So those calls are sampled by their old
        // block, which sends them here if it is tracked. Some come here whatever their old block.
        if outcome.is_exact || new.size >= LARGE {
            replaced.weight = 1.0;
        }
        new.track(state, &outcome, replaced);
    }
}
