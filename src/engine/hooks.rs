//! The cold path: the engine's entry points for calls that need more than a counter update.
//!
//! Each takes an address, a size and a source, and knows nothing else of the allocator that owns the block. The caller
//! reports an allocation after it has happened, and a free before it happens, while no other thread can have the address.
//!
//! This code runs inside the allocator. It never resolves symbols, formats text or calls the program's code.
//! For a call from C, the C library may hold any of its locks, so nothing is called that takes one.

use std::sync::Arc;

use super::buckets::{LIFETIMES, SIZES};
use super::counts::Source;
use super::filter::FILTER;
use super::label::Label;
use super::live_block::{LiveBlock, TABLE};
use super::registry::REGISTRY;
use super::table::Entry;
use super::thread_state::{self, ThreadState};
use super::totals::Event;
use super::unwind::{self, Boundary};
use super::{early, mailbox, track};
use crate::sys;

/// Accounts for a new block. `is_counted` says whether the hot path has already updated the counters.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) fn on_alloc(source: Source, address: usize, size: usize, is_counted: bool, boundary: Boundary) {
    let event = if is_counted { Event::Counted(size) } else { Event::Alloc(size) };
    on_new_block(source, address, size, event, None, boundary);
}

/// What a `realloc` passes on from the old block to the new one.
struct Replaced {
    /// The old block's weight, or zero if it was not sampled.
    weight: f32,
    copied: usize,
    label: Option<Arc<Label>>,
}

/// Counts a new block, and tracks it if it is sampled or keeps a label from before a `realloc`.
/// This is inlined, because each frame of ours is one more step for the unwinder.
#[cfg_attr(not(debug_assertions), inline(always))]
fn on_new_block(
    source: Source,
    address: usize,
    size: usize,
    event: Event,
    replaced: Option<Replaced>,
    boundary: Boundary,
) {
    let slot = thread_state::with(ThreadState::slot);
    let outcome = REGISTRY.totals.record(slot, source, event);
    // The hot path does not say that a sampled block came from a `realloc`. So those calls are sampled by their old
    // block, which sends them here if it is tracked.
    let (realloc_weight, copied, label) =
        replaced.map_or((0.0, 0, None), |it| (if outcome.is_certain { 1.0 } else { it.weight }, it.copied, it.label));
    let (is_tracked, mut time) = (outcome.weight.is_some() || label.is_some(), None);
    if is_tracked || realloc_weight > 0.0 {
        let _unasked = (source == Source::C).then(unwind::Unasked::start);
        let block = LiveBlock::here(source, size, outcome.weight.unwrap_or(0.0), label, boundary);
        if realloc_weight > 0.0 {
            block.stack.churn.count_realloc(copied, realloc_weight.into());
        }
        time = Some(block.born);
        if is_tracked {
            start_tracking(address, block);
        }
    }
    if !is_tracked && early::note(source, address, size) {
        // The process's first few blocks are noted for retainers scans, so the next call must come here too.
        slot.cold.with(|_| slot.force_cold_path());
    }
    // This comes after the insertion, so that the block that sets a new peak is part of that peak.
    // The total is read again, because other threads may have freed much while this one walked its stack.
    if outcome.total > TABLE.bytes_at_peak() {
        TABLE.raise_peak(outcome.total.min(REGISTRY.totals.total()), time.unwrap_or_else(sys::now));
    }
    if mailbox::has_request() {
        match source {
            Source::Rust => answer_mailbox(),
            // Starting a thread takes the C library's locks, so the request waits for a call from Rust.
            Source::C => slot.cold.with(|_| slot.force_cold_path()),
        }
    }
}

#[inline]
fn start_tracking(address: usize, mut block: LiveBlock) {
    let LiveBlock { size, stack, weight, .. } = block;
    thread_state::with(|state| {
        // `forbid_allocs` reports the first block that the thread tracks.
        state.first.set(state.first.get().or(Some((stack, size))));
        state.set_newest(address);
    });
    if weight > 0.0 {
        stack.count(size, weight);
        SIZES.add(block.thread, size as u64, weight);
        block.is_counted_as_end = stack.churn.count_end(size, weight.into());
    }
    track::insert(Entry { address, epoch: TABLE.epoch(), value: block });
}

#[cold]
#[inline(never)]
fn answer_mailbox() {
    // Starting a thread takes some stack. Without that, another call or thread answers.
    if sys::has_room_below(std::ptr::from_ref(&std::hint::black_box(0_u8)).addr(), 8 << 10) {
        super::guard::guarded(|_| mailbox::take_request());
    }
}

/// Accounts for a block that is about to be freed.
pub(crate) fn on_free(source: Source, address: usize, size: usize) {
    let entry = FILTER.may_be_tracked(address).then(|| TABLE.remove(address, track::count_dropped)).flatten();
    if let Some(entry) = &entry {
        record_lifetime(entry);
    }
    if !thread_state::hot_slot().count_free_unless_due(source, size) {
        let slot = thread_state::with(|state| if source == Source::C { state.slot_for_c_free() } else { state.slot() });
        REGISTRY.totals.record(slot, source, Event::Free(size));
        // A request that waits needs the next allocation to take the cold path.
        if entry.is_none() && early::forget(address) || mailbox::has_request() {
            slot.cold.with(|_| slot.force_cold_path());
        }
    }
}

/// The block's free must not have been counted yet.
#[inline]
fn record_lifetime(Entry { address, value: block, .. }: &Entry<LiveBlock>) {
    let life = sys::now().saturating_sub(block.born);
    block.stack.note_life(life);
    if block.weight > 0.0 {
        LIFETIMES.add(block.thread, life, block.weight);
        let is_temporary = thread_state::with(|state| state.is_newest(*address, block.thread));
        block.stack.churn.count_free(life, block.weight.into(), is_temporary);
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
    #[inline]
    pub(crate) fn end(self, source: Source, address: usize, size: usize, boundary: Boundary) {
        if address == 0 {
            self.entry.map(track::insert);
            return;
        }
        let copied = if address == self.address { 0 } else { self.size.min(size) };
        let mut replaced = Replaced { weight: 0.0, copied, label: None };
        if let Some(entry) = self.entry {
            if !TABLE.keep_for_peak(&entry) {
                track::count_dropped();
            }
            record_lifetime(&entry);
            let old = entry.value;
            if old.is_counted_as_end {
                old.stack.churn.count_end(old.size, -f64::from(old.weight));
            }
            (replaced.weight, replaced.label) = (old.weight, old.label);
        } else {
            early::forget(self.address);
        }
        on_new_block(source, address, size, Event::Realloc { old: self.size, new: size }, Some(replaced), boundary);
    }
}
