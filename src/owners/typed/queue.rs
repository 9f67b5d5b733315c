//! The work that a walk has left, with the surest first.
//!
//! Jobs of one rank are done together in order of address, so the heap is read in a few passes and not at random.

use std::collections::BTreeMap;

use super::labels::Label;
use super::shape::Hold;
use crate::owners::dwarf::types::TypeId;
use crate::owners::graph::Node;

/// From the least trusted to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Guess,
    LastResort,
    /// References, and raw pointers on a stack. Each rank with a number has the highest types first, since a value that
    /// was moved is now within a higher one.
    Borrowed(u32),
    Raw(u32),
    Doubtful(u32),
    Sure,
}

/// How a reference to an `Rc` or an `Arc` counts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trust {
    Sure,
    /// It may be a stale copy. It holds the block only if the sure references do not add up to the strong count.
    Unsure,
    /// It is part of the strong count, but holds the block only if nothing else does.
    LastResort,
}

/// What is at a job's address.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Task {
    /// `count` values.
    Values,
    /// The control bytes of a table with `count` slots.
    Table,
    /// A node of a B-tree, at height `count`. The type is the map's.
    TreeNode,
    /// `count` bytes of no known type.
    Words,
    /// A value that may be dead. The flag says that its label has counted it, which is undone if it is.
    Doubtful(bool),
    /// What a pointer to `count` values points to.
    Target(Hold, Trust),
    /// What a word points to.
    Guess,
}

#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub(super) task: Task,
    pub(super) address: usize,
    pub(super) count: usize,
    pub(super) ty: TypeId,
}

/// The block or the root that a value is in, and the value's label.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub(super) node: Node,
    pub(super) label: Label,
}

pub(super) type Job = (Piece, Source);

#[derive(Default)]
pub(super) struct Queue(BTreeMap<Rank, Vec<Job>>);

impl Queue {
    pub(super) fn push(&mut self, rank: Rank, piece: Piece, source: Source) {
        self.0.entry(rank).or_default().push((piece, source));
    }

    /// All the jobs of the best rank, if that is at least `least`.
    pub(super) fn next_batch(&mut self, least: Rank) -> Option<Vec<Job>> {
        let mut jobs = self.0.last_entry().filter(|entry| *entry.key() >= least)?.remove();
        // Of two guesses at one block, the earlier root's wins.
        jobs.sort_unstable_by_key(|(piece, source)| (piece.address, !source.node));
        Some(jobs)
    }
}
