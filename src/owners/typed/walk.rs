//! The state of a walk, and how it claims a block.

use std::collections::{HashMap, HashSet};

use foldhash::fast::FixedState;
use indexmap::{IndexMap, IndexSet};

use super::heap::{Claim, Heap, Record};
use super::labels::{Label, Labels, Name, NameId};
use super::queue::{Piece, Queue, Rank, Source, Task};
use super::shapes::Shapes;
use crate::owners::dwarf::types::TypeId;
use crate::owners::graph::{NONE, Node};
use crate::owners::memory::Memory;

type Map<K, V> = HashMap<K, V, FixedState>;

/// The blocks that hold one type of value.
#[derive(Clone, Copy, Default)]
pub(super) struct Census {
    pub(super) values: u64,
    pub(super) blocks: u64,
    pub(super) bytes: u64,
}

/// What a walk has found.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) labels: Labels,
    /// The labels of the roots. A root's node counts down from `NONE`, since the number of blocks is not known yet.
    pub(super) roots: IndexSet<Label, FixedState>,
    pub(super) edges: Vec<(Node, Node)>,
    /// The references that have `Trust::Unsure`, and guessed ones to an `Rc` or an `Arc`.
    pub(super) unsure_edges: Vec<(Source, Node)>,
    /// The claimed blocks that have no edge yet.
    pub(super) unheld: HashSet<Node, FixedState>,
    /// For a block whose holders have several labels, the part that those have in common.
    pub(super) common_labels: Map<Node, Label>,
    pub(super) census: IndexMap<TypeId, Census, FixedState>,
}

pub(super) struct Walk<'w, 'a> {
    pub(super) shapes: &'w Shapes<'a>,
    pub(super) memory: Memory<'w>,
    pub(super) heap: Heap<'w>,
    pub(super) queue: Queue,
    pub(super) found: Findings,
    /// The type of each vtable, by address. It is `UNKNOWN` where the optimiser has merged those of several types.
    pub(super) vtables: Map<usize, TypeId>,
    /// The names of the blocks that get a row of their own if they have no type.
    pub(super) sampled_names: Map<Node, NameId>,
    /// The values on stacks that have been followed. Several variables can lead to one.
    pub(super) seen_on_stack: HashSet<(usize, TypeId), FixedState>,
    /// Whether a container of some element is the one that a label's type names.
    pub(super) is_labels_container: Map<(Label, TypeId), bool>,
    /// The types that the program has in an `Rc` or an `Arc`, once a guess needs them.
    pub(super) counted_types: Option<Vec<TypeId>>,
    /// What pointers to tasks have led to, if the list of blocks is not whole.
    pub(super) task_addresses: Vec<usize>,
    /// Goes up each time that a weaker kind of root is added.
    pub(super) round: u8,
}

/// A root's node from its position, or the reverse.
pub(super) fn root_node(position: Node) -> Node {
    NONE - 1 - position
}

impl<'w, 'a> Walk<'w, 'a> {
    pub(super) fn new(shapes: &'w Shapes<'a>, memory: Memory<'w>, heap: Heap<'w>) -> Self {
        let (queue, found, vtables, sampled_names, seen_on_stack, is_labels_container, counted_types) =
            Default::default();
        Self {
            shapes,
            memory,
            heap,
            queue,
            found,
            vtables,
            sampled_names,
            seen_on_stack,
            is_labels_container,
            counted_types,
            task_addresses: Vec::new(),
            round: 0,
        }
    }

    /// Frees all but the results, and says whether memory could be read to the end.
    pub(super) fn finish(mut self) -> (Vec<Record>, Findings, Option<std::io::Error>) {
        let mut unsure = std::mem::take(&mut self.found.unsure_edges);
        let is_needed = |node: Node| {
            self.found.unheld.contains(&node) || matches!(self.heap.claim_of(node), Claim::Shared { unseen: 1.., .. })
        };
        unsure.retain(|&(_, node)| is_needed(node));
        unsure.into_iter().for_each(|(source, node)| self.share(node, source));
        (self.heap.records, self.found, self.memory.error)
    }

    /// The root with this name, as the source of one more value.
    pub(super) fn root(&mut self, name: Name) -> Source {
        let label = self.found.labels.enter(NONE, self.shapes.names.add(name));
        Source { node: root_node(self.found.roots.insert_full(label).0 as Node), label }
    }

    pub(super) fn is_root(&self, source: Source) -> bool {
        source.node as usize >= self.heap.records.len()
    }

    /// Gives the block that `Heap::fitting` found at `start` to `source`. Returns the source of what is in the block.
    pub(super) fn claim(&mut self, node: Node, start: usize, size: usize, claim: Claim, source: Source) -> Source {
        let node = self.heap.set(node, start, Record { size, label: source.label, claim });
        self.found.edges.extend((source.node != NONE).then_some((source.node, node)));
        Source { node, ..source }
    }

    /// Adds one more holder to a block that has been claimed.
    pub(super) fn share(&mut self, node: Node, source: Source) {
        self.found.edges.push((source.node, node));
        let first = self.heap.records[node as usize].label;
        if self.found.unheld.remove(&node) {
            self.found.common_labels.insert(node, source.label);
        } else if source.label != first {
            let common = self.found.common_labels.entry(node).or_insert(first);
            *common = self.found.labels.tree.common_ancestor(*common, source.label);
        }
    }

    pub(super) fn count(&mut self, ty: TypeId, values: usize, bytes: usize) {
        let census = self.found.census.entry(ty).or_default();
        *census = Census {
            values: census.values + values as u64,
            blocks: census.blocks + 1,
            bytes: census.bytes + bytes as u64,
        };
    }

    /// Queues what is in a block, unless that has no pointers.
    pub(super) fn push_contents(&mut self, piece: Piece, source: Source) {
        let is_flat = matches!(piece.task, Task::Values | Task::Table)
            && (piece.count == 0 || self.shapes.of(piece.ty).is_nothing());
        if !is_flat {
            self.queue.push(Rank::Sure, piece, source);
        }
    }
}
