//! Reads the stored stacks. No lock is held while the caller's code runs.

use std::sync::atomic::Ordering::Relaxed;

use allocator_api2::vec::Vec;

use super::account::Totals;
use super::folded::FOLDED;
use super::shard::{LockedShard, PAUSES, SHARDS};
use super::stored::StoredStacks;
use crate::engine::arena::Arena;
use crate::engine::counts::Source;
use crate::engine::stack_id::{MAX_FRAMES, StackId};

/// While a value of this type exists, no stack is dropped. So each block that is copied meanwhile keeps its stack, and no
/// sum is read twice.
pub(crate) struct StacksReader(());

impl Default for StacksReader {
    fn default() -> Self {
        PAUSES.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for StacksReader {
    fn drop(&mut self) {
        // A forked child starts from zero, even if the forking thread had a reader.
        let _ = PAUSES.fetch_update(Relaxed, Relaxed, |pauses| pauses.checked_sub(1));
    }
}

impl StacksReader {
    /// At most `depth` of a stack's return addresses, innermost first. Allocates.
    pub(crate) fn addresses(&self, id: StackId, depth: usize) -> Box<[u64]> {
        let (mut addresses, mut len) = ([0; MAX_FRAMES], 0);
        let mut copy = |stacks: &mut StoredStacks| {
            let stored = stacks.get(id).map_or(&[][..], |stored| &stored.addresses);
            len = stored.len().min(depth);
            addresses[..len].copy_from_slice(&stored[..len]);
        };
        match id.is_whole() {
            true => LockedShard::of(id).with(|shard| copy(&mut shard.stacks)),
            false => FOLDED.with(|folded| copy(&mut folded.sums)),
        }
        addresses[..len].into()
    }

    /// Visits every stack. The counts that threads have pending are not included.
    #[cold]
    pub(in crate::engine) fn for_each(&self, visit: &mut dyn FnMut(StackId, Totals)) {
        let mut copies = Vec::new_in(Arena);
        let copy = |stacks: &StoredStacks, copies: &mut Vec<_, _>| {
            copies.extend(stacks.0.iter().map(|stored| (stored.id, stored.account.totals())));
        };
        for shard in &SHARDS {
            // Growing the list under the lock would hold up the threads that allocate.
            copies.reserve(shard.with(|shard| shard.stacks.0.len()) + 64);
            shard.with(|shard| copy(&shard.stacks, &mut copies));
            copies.drain(..).for_each(|(id, totals)| visit(id, totals));
        }
        // These come last, when a sweep that began before this reader has ended.
        FOLDED.with(|folded| {
            copy(&folded.sums, &mut copies);
            copies.extend([Source::Rust, Source::C].map(|it| (StackId::unknown(it), folded.unknown(it).totals())));
        });
        copies.drain(..).for_each(|(id, totals)| visit(id, totals));
    }
}
