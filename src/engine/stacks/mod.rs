//! Stores each distinct stack once, with its *account*: what it has allocated, and what became of those blocks.
//!
//! A stack is *in use* while a tracked block has it, now or at the peak. When the others have outgrown their allowance, a
//! *sweep* drops the least important of them, and *folds* their sums into stacks of a few innermost frames. So memory
//! is bounded, and the sums over all stacks stay whole.
//!
//! This code runs inside the allocator and must not unwind.

mod account;
mod folded;
mod reader;
mod shard;
mod stored;

pub(super) use account::Account;
pub(crate) use account::{Totals, importance};
pub(super) use folded::FOLDED;
pub(crate) use reader::StacksReader;
pub(super) use shard::{PAUSES, SHARDS};

use super::stack_id::StackId;
use shard::LockedShard;

/// Stores a stack unless it is stored already, and calls `change` with its account. Unless that puts the stack in use, it
/// may be dropped at once. `tracks_all` says whether the thread tracks every block.
/// Returns false, and calls nothing, if there is no room for the stack.
#[inline]
pub(super) fn store(id: StackId, addresses: &[u64], tracks_all: bool, change: impl FnOnce(&mut Account)) -> bool {
    LockedShard::of(id).with(|shard| {
        let stored = match shard.stacks.get(id) {
            None => shard.add(id, addresses, tracks_all),
            stored => stored,
        };
        let Some(stored) = stored else { return false };
        // A stack's first `realloc` makes its account larger.
        let before = stored.bytes();
        change(&mut stored.account);
        shard.bytes += stored.bytes() - before;
        true
    })
}

/// Calls `change` with the account of a stack that is in use or unknown.
#[inline]
pub(super) fn update(id: StackId, change: impl FnOnce(&mut Account)) {
    if !id.is_whole() {
        return FOLDED.with(|folded| change(folded.unknown(id.source())));
    }
    LockedShard::of(id).with(|shard| _ = shard.stacks.get(id).map(|stored| change(&mut stored.account)));
}
