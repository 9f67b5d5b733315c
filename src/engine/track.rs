//! Puts blocks into the table, with the calling thread's stack.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::counts::Source;
use super::guard::RecursionGuard;
use super::label::Label;
use super::live_block::{LiveBlock, TABLE};
use super::table::Entry;
use super::unwind::{self, Boundary};
use super::{stacks, thread_state};
use crate::sys;

/// How many blocks could not be tracked, because there was no memory for their entry.
pub(crate) static DROPPED_BLOCKS: AtomicU64 = AtomicU64::new(0);
/// How many blocks were tracked without their stack, for lack of memory or of stack space.
pub(crate) static DROPPED_STACKS: AtomicU64 = AtomicU64::new(0);

impl LiveBlock {
    /// Describes a block as allocated now, by the calling thread, from the stack above `boundary`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn here(
        source: Source,
        size: usize,
        weight: f32,
        label: Option<Arc<Label>>,
        boundary: Boundary,
    ) -> Self {
        let (thread, context) = thread_state::with(|state| (state.id(), state.context.get()));
        let stack = unwind::capture(boundary).unwrap_or_else(|| {
            DROPPED_STACKS.fetch_add(1, Relaxed);
            &stacks::UNKNOWN[source as usize]
        });
        if source == Source::C {
            stack.mark_as_c();
        }
        Self { size, stack, born: sys::now(), weight, thread, context, is_counted_as_end: false, label }
    }
}

/// Returns false, and counts the block as dropped, if there is no memory for the entry.
#[inline]
pub(super) fn insert(entry: Entry<LiveBlock>) -> bool {
    let inserted = TABLE.insert(entry);
    if !inserted {
        count_dropped();
    }
    inserted
}

#[cold]
pub(super) fn count_dropped() {
    DROPPED_BLOCKS.fetch_add(1, Relaxed);
}

/// Labels a block, and starts tracking it if the sampler did not. Returns false if there was no memory for that.
///
/// The caller keeps the block alive during the call. `Tally` must be the global allocator, or no free would end the label.
pub(crate) fn attach_label(
    _: &RecursionGuard,
    source: Source,
    address: usize,
    size: usize,
    mut label: Label,
    from: Boundary,
) -> bool {
    let tracked = TABLE.update(address, |block| block.label.as_ref().map(|label| label.epoch));
    label.epoch = tracked.flatten().unwrap_or_else(|| TABLE.epoch());
    let label = Some(Arc::new(label));
    match tracked {
        Some(_) => TABLE.update(address, |block| std::mem::replace(&mut block.label, label)).is_some(),
        None => insert(Entry { address, value: LiveBlock::here(source, size, 0.0, label, from), epoch: TABLE.epoch() }),
    }
}
