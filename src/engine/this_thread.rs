//! Reads and changes the calling thread's state, for scopes and leak checks.

use super::counts::Counts;
use super::live_block::Context;
use super::registry::REGISTRY;
use super::slot::ThreadAddresses;
use super::stack_id::StackId;
use super::thread_state::{self, ThreadState};

/// The thread's counters, and the highest that its net bytes have been since the last call.
pub(crate) fn take_counts() -> (Counts, i64) {
    (counts(), REGISTRY.totals.take_high(thread_state::with(ThreadState::slot)))
}

pub(crate) fn counts() -> Counts {
    let slot = thread_state::with(ThreadState::slot);
    if std::ptr::eq(slot, &REGISTRY.shared) { slot.cold.with(|_| slot.counts()) } else { slot.counts() }
}

/// Sets whether the thread tracks every block, and returns the setting that it had.
pub(crate) fn track_all(on: bool) -> bool {
    let slot = thread_state::with(ThreadState::slot);
    slot.cold.with(|cold| {
        slot.force_cold_path();
        std::mem::replace(&mut cold.tracks_all, on)
    })
}

/// Changes the context that this thread's new blocks get, and returns the previous one.
pub(crate) fn change_context(change: impl FnOnce(&mut Context)) -> Context {
    thread_state::with(|state| {
        let mut context = state.context.get();
        change(&mut context);
        state.context.replace(context)
    })
}

/// Sets the stack and size that are remembered as the thread's first tracked block, and returns the previous
/// ones. `forbid_allocs` uses this.
pub(crate) fn replace_first(first: Option<(StackId, usize)>) -> Option<(StackId, usize)> {
    thread_state::with(|state| state.first.replace(first))
}

/// Sends all of this thread's later allocations to the arena, so that they appear in no figure.
pub(crate) fn stay_guarded() {
    thread_state::with(|state| state.set_guarded(true));
}

pub(crate) fn addresses() -> ThreadAddresses {
    thread_state::with(ThreadState::addresses)
}
