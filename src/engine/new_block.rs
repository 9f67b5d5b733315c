//! Counts and tracks a new block on the cold path.
//!
//! This code runs inside the allocator, under the rules in `hooks`.

use std::sync::Arc;

use super::amount::Amount;
use super::blocks::Entry;
use super::buckets::SIZES;
use super::churn::Regrowth;
use super::counts::Source;
use super::label::Label;
use super::live_block::{LiveBlock, TABLE};
use super::registry::REGISTRY;
use super::slot::Slot;
use super::stack_id::StackId;
use super::thread_state::{self, ThreadState};
use super::totals::{Event, Outcome};
use super::unwind::{self, Origin};
use super::{early, mailbox, track};
use crate::sys;

/// A block that the allocator has just returned.
pub(super) struct NewBlock {
    pub(super) origin: Origin,
    pub(super) source: Source,
    pub(super) address: usize,
    pub(super) size: usize,
}

/// What a `realloc` passes on from the old block to the new one.
#[derive(Default)]
pub(super) struct Replaced {
    /// How many calls this one stands for. It is zero if the call is not sampled.
    pub(super) weight: f32,
    pub(super) copied: usize,
    pub(super) label: Option<Arc<Label>>,
}

impl NewBlock {
    #[inline(never)]
    pub(super) fn allocated(&self, is_counted: bool) {
        thread_state::with(|state| {
            if is_counted {
                self.count(state, Event::Counted(self.size));
            } else if !state.is_exact() || self.count_exactly(state).is_none() {
                self.count(state, Event::Alloc(self.size));
            }
        });
    }

    #[inline(never)]
    fn count(&self, state: &ThreadState, event: Event) {
        self.track(state, &REGISTRY.totals.record(state.slot(), self.source, event), Replaced::default());
    }

    /// The way of a thread that has been tracking every block. It captures the stack first, so that one visit to the slot
    /// counts both the call and the block. Returns `None` if it has done nothing.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn count_exactly(&self, state: &ThreadState) -> Option<()> {
        let (slot, mut trail) = (state.slot(), state.lend_trail());
        let (hash, addresses) = {
            let _unasked = (self.source == Source::C).then(unwind::Unasked::start);
            self.origin.retrace(trail.get()?)?
        };
        let stack = StackId::new(hash, self.source);
        let (outcome, is_counted) = slot.cold.with(|cold| {
            let outcome = REGISTRY.totals.record_locked(slot, cold, self.source, Event::Alloc(self.size));
            let pending = cold.pending.as_mut().filter(|_| outcome.is_exact);
            (outcome, pending.is_some_and(|pending| pending.count_alloc(stack, addresses, self.size)))
        });
        drop(trail);
        if !is_counted {
            self.track(state, &outcome, Replaced::default());
            return Some(());
        }
        let born = sys::quick_now();
        self.remember(state, stack);
        track::insert_with(self.address, TABLE.epoch(), stack, || LiveBlock::new(state, stack, self.size, 1.0, born));
        self.finish(state, &outcome, Some(born));
        Some(())
    }

    /// Tracks a counted block if it is sampled, or keeps a label from before a `realloc`.
    #[inline(never)]
    pub(super) fn track(&self, state: &ThreadState, outcome: &Outcome, replaced: Replaced) {
        let (weight, is_tracked) =
            (outcome.weight.unwrap_or(0.0), outcome.weight.is_some() || replaced.label.is_some());
        let (mut born, mut is_counted_as_end) = (None, false);
        if is_tracked || replaced.weight > 0.0 {
            let _unasked = (self.source == Source::C).then(unwind::Unasked::start);
            let stack = track::store_stack(state, &self.origin, self.source, &mut |account| {
                account.live += i64::from(is_tracked);
                account.allocated += Amount::sample(self.size as f64, weight.into());
                if replaced.weight > 0.0 {
                    Regrowth::count_realloc(&mut account.regrowth, replaced.copied, replaced.weight);
                }
                if let Some(regrowth) = account.regrowth.as_mut().filter(|_| weight > 0.0) {
                    regrowth.count_end(self.size, weight);
                    is_counted_as_end = true;
                }
            });
            if weight > 0.0 {
                SIZES.add(state.id(), self.size as u64, weight);
            }
            if is_tracked {
                let block = LiveBlock::new(state, stack, self.size, weight, *born.insert(track::now(state)));
                let value = LiveBlock { is_counted_as_end, label: replaced.label, ..block };
                self.remember(state, stack);
                track::insert(Entry { address: self.address, epoch: TABLE.epoch(), value });
            }
        }
        if !is_tracked && early::note(self.source, self.address, self.size) {
            // The process's first few blocks are noted for retainers scans, so the next call must come here too.
            force_cold_path(state.slot());
        }
        self.finish(state, outcome, born);
        state.note_mode(outcome.is_exact);
    }

    /// Tells the thread's state of a block that is being tracked.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn remember(&self, state: &ThreadState, stack: StackId) {
        // `forbid_allocs` reports the first block that the thread tracks.
        if state.first.get().is_none() {
            track::keep_for_good(stack);
            state.first.set(Some((stack, self.size)));
        }
        state.set_newest(self.address);
    }

    /// Does what else is due on the cold path.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn finish(&self, state: &ThreadState, outcome: &Outcome, time: Option<u64>) {
        // This comes after the insertion, so that the block that sets a new peak is part of that peak.
        // The total is read again, because other threads may have freed much while this one walked its stack.
        if outcome.total > TABLE.bytes_at_peak() {
            TABLE.raise_peak(outcome.total.min(REGISTRY.totals.total()), time.unwrap_or_else(sys::now));
        }
        if mailbox::has_request() {
            match self.source {
                Source::Rust => answer_mailbox(),
                // Starting a thread takes the C library's locks, so the request waits for a call from Rust.
                Source::C => force_cold_path(state.slot()),
            }
        }
    }
}

#[cold]
pub(super) fn force_cold_path(slot: &Slot) {
    slot.cold.with(|_| slot.force_cold_path());
}

#[cold]
#[inline(never)]
fn answer_mailbox() {
    // Starting a thread takes some stack. Without that, another call or thread answers.
    if sys::has_room_below(std::ptr::from_ref(&std::hint::black_box(0_u8)).addr(), 8 << 10) {
        super::guard::guarded(|_| mailbox::take_request());
    }
}
