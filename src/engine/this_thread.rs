//! What scopes need from the calling thread's slot.

use super::record::Context;
use super::slot::Counts;
use super::stacks::StackNode;
use super::{REGISTRY, local};

/// The thread's counters, and the highest that its net bytes have been since the last call.
pub(crate) fn take_counts() -> (Counts, i64) {
    let slot = local::with(local::Local::slot);
    (slot.counts(), REGISTRY.ledger.take_high(slot))
}

pub(crate) fn counts() -> Counts {
    local::with(local::Local::slot).counts()
}

/// Sets whether the thread tracks every block, and returns the setting that it had.
pub(crate) fn track_all(on: bool) -> bool {
    let slot = local::with(local::Local::slot);
    slot.books.with(|books| {
        slot.close();
        std::mem::replace(&mut books.tracks_all, on)
    })
}

/// Changes what new records carry, and returns what they carried.
pub(crate) fn change_context(change: impl FnOnce(&mut Context)) -> Context {
    local::with(|local| {
        let mut context = local.context.get();
        change(&mut context);
        local.context.replace(context)
    })
}

/// Swaps the stack and size of the first block that the thread has tracked.
pub(crate) fn replace_first(first: Option<(&'static StackNode, usize)>) -> Option<(&'static StackNode, usize)> {
    local::with(|local| local.first.replace(first))
}

/// Makes all that the thread allocates from now on heaptally's own, and so in no figure.
pub(crate) fn leave_out() {
    local::with(|local| local.set_own(true));
}
