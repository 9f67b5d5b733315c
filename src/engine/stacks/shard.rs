//! One shard of the stacks, and the sweep that drops those that no block needs.

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::account::importance;
use super::folded::FOLDED;
use super::stored::{Stored, StoredStacks};
use crate::engine::live_block::TABLE;
use crate::engine::lock::Lock;
use crate::engine::stack_id::StackId;

const COUNT: usize = 64;
/// The most that a shard's stacks may take. Further stacks are not told apart.
const MAX_BYTES: usize = (256 << 20) / COUNT;

pub(crate) static SHARDS: [LockedShard; COUNT] = [const { LockedShard(Lock::new(None)) }; COUNT];

/// How many readers forbid sweeping. A sweep reads it under its shard's lock, so it sees any reader that has since met
/// one of the shard's stacks, or a block of one.
pub(crate) static PAUSES: AtomicUsize = AtomicUsize::new(0);

/// How much memory a shard's stacks that are not in use may take. Tracking every block meets far more stacks, and whoever asks
/// for it wants the detail. So each stack that is found that way raises the allowance, up to the end of this range.
const ALLOWANCE: RangeInclusive<usize> = (4 << 20) / COUNT..=(64 << 20) / COUNT;

/// A shard is made on first use, since even an empty one is not all zeros.
#[repr(align(128))]
pub(crate) struct LockedShard(pub(crate) Lock<Option<Shard>>);

impl LockedShard {
    #[inline]
    pub(super) fn of(id: StackId) -> &'static Self {
        &SHARDS[id.index(COUNT)]
    }

    #[inline]
    pub(super) fn with<R>(&self, access: impl FnOnce(&mut Shard) -> R) -> R {
        self.0.with(|shard| access(shard.get_or_insert_with(Shard::new)))
    }
}

pub(crate) struct Shard {
    pub(super) stacks: StoredStacks,
    pub(super) bytes: usize,
    /// The bytes of the stacks that were in use at the last sweep.
    in_use: usize,
    /// The bytes of the stacks that did not fit in since then.
    refused: usize,
    allowance: usize,
}

impl Shard {
    const fn new() -> Self {
        Self { stacks: StoredStacks::new(), bytes: 0, in_use: 0, refused: 0, allowance: *ALLOWANCE.start() }
    }

    /// Stores a stack that is not here yet, if there is room.
    #[cold]
    pub(super) fn add(&mut self, id: StackId, addresses: &[u64], tracks_all: bool) -> Option<&mut Stored> {
        let bytes = Stored::bytes_for(addresses);
        if tracks_all {
            self.allowance = (self.allowance + 2 * bytes).min(*ALLOWANCE.end());
        }
        // A sweep visits the stacks in use too, so the more there are of those, the longer it waits.
        let due = (self.in_use * 3 / 2 + self.allowance).min(MAX_BYTES / 8 * 9);
        if self.bytes + self.refused > due && PAUSES.load(Relaxed) == 0 {
            self.sweep(self.allowance / 2);
        }
        let stored = if self.bytes + bytes <= MAX_BYTES { self.stacks.add(id, addresses) } else { None };
        match stored {
            Some(_) => self.bytes += bytes,
            None => self.refused = (self.refused + bytes).min(MAX_BYTES),
        }
        stored
    }

    /// Keeps the stacks that are in use, and as many of the most important others as fit in `room`. The rest are folded.
    #[cold]
    #[inline(never)]
    fn sweep(&mut self, mut room: usize) {
        // Ranking by the power of two needs no sort, and so no memory.
        let rank = |stored: &Stored| importance(stored.account.allocated).max(1).ilog2() as usize;
        let (epoch, mut room_by_rank) = (TABLE.epoch(), [0; u64::BITS as usize]);
        (self.in_use, self.refused) = (0, 0);
        for stored in &self.stacks.0 {
            match stored.account.is_in_use(epoch) {
                true => self.in_use += stored.bytes(),
                false => room_by_rank[rank(stored)] += stored.bytes(),
            }
        }
        for share in room_by_rank.iter_mut().rev() {
            *share = room.min(*share);
            room -= *share;
        }

        self.bytes = self.in_use;
        let mut keeps = |stored: &Stored| {
            let (share, bytes) = (&mut room_by_rank[rank(stored)], stored.bytes());
            let fits = *share >= bytes;
            if fits {
                (*share, self.bytes) = (*share - bytes, self.bytes + bytes);
            }
            fits
        };
        let dropped = self.stacks.0.extract_if(|stored| !stored.account.is_in_use(epoch) && !keeps(stored));
        FOLDED.with(|folded| dropped.for_each(|stored| folded.absorb(stored)));
        self.shrink();
    }

    /// Moves the stacks to a table that just holds them, if there is memory for one. That also ends the marks that removed
    /// entries leave, which would make the table grow.
    fn shrink(&mut self) {
        let mut smaller = StoredStacks::new();
        if smaller.reserve(self.stacks.0.len()) {
            self.stacks.0.drain().for_each(|stored| _ = smaller.put(stored));
            self.stacks = smaller;
        }
    }
}
