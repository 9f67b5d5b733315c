//! The form in which the recorder stores a snapshot: version 1 if it is of ordinary size, and otherwise version 2.

use super::document::{SnapshotDoc, StackDoc};
use super::versioned::{SNAPSHOT, Versioned};
use super::write::document;
use crate::engine::RecursionGuard;
use crate::model::{Snapshot, sort_by};
use crate::symbols::Resolve;

/// Stacks share their outer calls only if they have more calls than this in all.
const MAX_CALLS: usize = 500_000;

pub(crate) fn compact_document(guard: &RecursionGuard, snapshot: Snapshot, resolve: Resolve) -> Versioned<SnapshotDoc> {
    let mut doc = document(guard, &snapshot.with_sums(guard), resolve);
    let is_large = doc.buffers.iter().any(|buffer| buffer.sum.is_some())
        || doc.stacks.iter().map(|stack| stack.calls.len()).sum::<usize>() > MAX_CALLS;
    if is_large {
        share_calls(&mut doc);
    }
    Versioned::of_version(SNAPSHOT, if is_large { 2 } else { 1 }, doc)
}

/// Sorts the stacks from their outermost call inwards, and cuts from each what it shares with the one before.
fn share_calls(doc: &mut SnapshotDoc) {
    let mut stacks: Vec<(usize, StackDoc)> = doc.stacks.drain(..).enumerate().collect();
    sort_by(&mut stacks, |a, b| a.1.calls.iter().rev().cmp(b.1.calls.iter().rev()));
    let mut new_index = vec![0; stacks.len()];
    for (old, stack) in stacks {
        new_index[old] = doc.stacks.len();
        doc.stacks.push(stack);
    }
    for buffer in doc.buffers.iter_mut().chain(&mut doc.external).chain(&mut doc.handles) {
        buffer.stack = new_index[buffer.stack];
    }
    // A reader then visits the stacks mostly in their order, which makes it much faster.
    sort_by(&mut doc.buffers, |a, b| b.size.cmp(&a.size).then(a.stack.cmp(&b.stack)));
    for index in (1..doc.stacks.len()).rev() {
        let [previous, stack] = &mut doc.stacks[index - 1..=index] else { continue };
        stack.shared = previous.calls.iter().rev().zip(stack.calls.iter().rev()).take_while(|(a, b)| a == b).count();
        stack.calls.truncate(stack.calls.len() - stack.shared);
    }
}
