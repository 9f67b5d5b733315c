//! Starts and ends the tracking of a block: its entry in the table, and its share of its stack's account.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::blocks::Entry;
use super::buckets::LIFETIMES;
use super::counts::Source;
use super::guard::RecursionGuard;
use super::label::Label;
use super::live_block::{LiveBlock, TABLE};
use super::pending::Freed;
use super::registry::REGISTRY;
use super::sampler::ALL;
use super::stack_id::{MAX_FRAMES, PathHash, StackId};
use super::stacks::{self, Account};
use super::thread_state::{self, ThreadState};
use super::unwind::{Boundary, Origin};
use crate::sys;

/// How many blocks could not be tracked, because there was no memory for their entry.
pub(crate) static DROPPED_BLOCKS: AtomicU64 = AtomicU64::new(0);
/// How many blocks were tracked without their stack, for lack of memory or of stack space.
pub(crate) static DROPPED_STACKS: AtomicU64 = AtomicU64::new(0);

impl LiveBlock {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn new(state: &ThreadState, stack: StackId, size: usize, weight: f32, born: u64) -> Self {
        let (thread, context) = (state.id(), state.context.get());
        Self { size, stack, born, weight, thread, context, is_counted_as_end: false, label: None }
    }

    /// Describes a block of Rust's or C's as allocated now, by the calling thread, from the stack above `boundary`. That
    /// stack is in use until [`release`](Self::release). The block is not counted in the stack's sums.
    pub(crate) fn here(
        source: Source,
        size: usize,
        weight: f32,
        label: Option<Arc<Label>>,
        boundary: Boundary,
    ) -> Self {
        let origin = Origin::here(boundary);
        thread_state::with(|state| {
            state.slot();
            let stack = store_stack(state, &origin, source, &mut |account| account.live += 1);
            Self { label, ..Self::new(state, stack, size, weight, now(state)) }
        })
    }

    /// Says that a block from [`here`](Self::here) no longer needs its stack.
    pub(crate) fn release(&self) {
        release(self.stack);
    }
}

fn release(stack: StackId) {
    stacks::update(stack, |account| account.live -= 1);
}

#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn now(state: &ThreadState) -> u64 {
    if state.is_exact() { sys::quick_now() } else { sys::now() }
}

/// Captures and stores the calling thread's stack, and calls `change` with its account. If there is no room for that,
/// the unknown stack stands in.
#[inline(never)]
pub(super) fn store_stack(
    state: &ThreadState,
    origin: &Origin,
    source: Source,
    change: &mut dyn FnMut(&mut Account),
) -> StackId {
    let tracks_all = state.is_exact() || REGISTRY.rate() == ALL;
    let mut store = |hash: PathHash, addresses: &[u64]| {
        Some(StackId::new(hash, source)).filter(|&stack| stacks::store(stack, addresses, tracks_all, &mut *change))
    };
    let stack = match state.lend_trail().get() {
        Some(trail) => origin.retrace(trail).and_then(|(hash, addresses)| store(hash, addresses)),
        None => origin.has_room().then(|| walk_whole(origin, store)).flatten(),
    };
    stack.unwrap_or_else(|| {
        DROPPED_STACKS.fetch_add(1, Relaxed);
        stacks::update(StackId::unknown(source), change);
        StackId::unknown(source)
    })
}

/// This has a frame of its own, since its buffer takes a kibibyte of stack.
#[inline(never)]
fn walk_whole(origin: &Origin, store: impl FnOnce(PathHash, &[u64]) -> Option<StackId>) -> Option<StackId> {
    origin.walk(&mut [0; MAX_FRAMES]).and_then(|addresses| store(PathHash::of(addresses), addresses))
}

/// What is counted of a block that leaves the table.
#[derive(Clone, Copy)]
pub(super) struct Ended {
    pub(super) stack: StackId,
    pub(super) weight: f32,
    pub(super) thread: u32,
    born: u64,
    epoch: u64,
}

impl Ended {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn of(
        &Entry { epoch, value: LiveBlock { stack, weight, thread, born, .. }, .. }: &Entry<LiveBlock>,
    ) -> Self {
        Self { stack, weight, thread, born, epoch }
    }

    /// The block's free must not have been counted yet.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn freed(&self, state: &ThreadState, address: usize) -> Freed {
        let peak = TABLE.epoch();
        Freed {
            nanos: now(state).saturating_sub(self.born),
            is_temporary: state.is_newest(address, self.thread),
            needed_until: if self.epoch < peak { peak + 1 } else { 0 },
        }
    }

    /// Adds the block's end to its stack's account, which ends the block's use of that stack. `outgrown` is its size, if it
    /// was counted as its buffer's last and has been reallocated after all.
    #[inline(never)]
    pub(super) fn count(self, freed: Freed, outgrown: Option<usize>) {
        LIFETIMES.add(self.thread, freed.nanos, self.weight);
        stacks::update(self.stack, |account| {
            freed.add_to(account, self.weight);
            if let Some((regrowth, size)) = account.regrowth.as_mut().zip(outgrown) {
                regrowth.count_end(size, -self.weight);
            }
        });
    }
}

/// Returns false, and counts the block as dropped, if there is no memory for the entry.
#[inline(never)]
pub(super) fn insert(Entry { address, epoch, value }: Entry<LiveBlock>) -> bool {
    insert_with(address, epoch, value.stack, || value)
}

#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn insert_with(address: usize, epoch: u64, stack: StackId, block: impl FnOnce() -> LiveBlock) -> bool {
    let inserted = TABLE.insert(address, epoch, block);
    if !inserted {
        give_up(stack);
    }
    inserted
}

#[cold]
fn give_up(stack: StackId) {
    count_dropped();
    release(stack);
}

#[cold]
pub(super) fn keep_for_good(stack: StackId) {
    stacks::update(stack, |account| account.live += 1);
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
