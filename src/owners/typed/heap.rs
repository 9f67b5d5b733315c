//! The blocks, and what the walk has found out about each.

use std::collections::BTreeMap;
use std::ops::Range;

use super::labels::Label;
use crate::owners::blocks::Blocks;
use crate::owners::dwarf::types::TypeId;
use crate::owners::graph::{NONE, Node};
use crate::owners::places::Places;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Claim {
    Unclaimed,
    /// Some word points into it. `round` says how far down the roots the walk had come.
    Guessed {
        round: u8,
    },
    /// `entries` is its length if it is the container of its label. `spare` is its unused capacity, in `SPARE_UNIT`s.
    Owned {
        entries: u32,
        spare: u32,
    },
    /// `unseen` is how many of its strong references have not been met.
    Shared {
        ty: TypeId,
        unseen: u32,
    },
    /// A buffer that `Bytes` point into, with what they leave unused.
    Viewed {
        spare: u32,
    },
    Task,
}

pub(super) const SPARE_UNIT: usize = 8;

pub(super) fn in_spare_units(bytes: usize) -> u32 {
    u32::try_from(bytes / SPARE_UNIT).unwrap_or(u32::MAX)
}

#[derive(Clone, Copy)]
pub(super) struct Record {
    /// The size that was asked for, if a type tells it. Otherwise it is the size that the allocator lists.
    pub(super) size: usize,
    /// The label of the pointer that claimed it.
    pub(super) label: Label,
    pub(super) claim: Claim,
}

/// The memory that a pointer or a container should own.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) start: usize,
    pub(super) size: usize,
    pub(super) align: usize,
    /// Whether `realloc` may have left it in a larger block.
    pub(super) may_shrink: bool,
}

pub(super) struct Heap<'a> {
    pub(super) listed: &'a Blocks,
    /// The listed blocks come first.
    pub(super) records: Vec<Record>,
    /// If the list is not whole: the blocks that are known only from their types, by address.
    pub(super) deduced: Option<BTreeMap<usize, Node>>,
    pub(super) places: &'a Places,
}

impl<'a> Heap<'a> {
    pub(super) fn new(listed: &'a Blocks, is_whole: bool, places: &'a Places) -> Self {
        let records = listed.sizes.iter().map(|&size| Record { size, label: NONE, claim: Claim::Unclaimed }).collect();
        Self { listed, records, deduced: (!is_whole).then(BTreeMap::new), places }
    }

    pub(super) fn claim_of(&self, node: Node) -> Claim {
        self.records.get(node as usize).map_or(Claim::Unclaimed, |record| record.claim)
    }

    pub(super) fn is_claimed(&self, address: usize) -> bool {
        self.listed.find(address).is_some_and(|node| self.claim_of(node) != Claim::Unclaimed)
    }

    /// The listed block that `address` is in, and its addresses.
    pub(super) fn around(&self, address: usize) -> Option<(Node, Range<usize>)> {
        self.listed.find(address).map(|node| (node, self.listed.range(node as usize)))
    }

    /// The block that an allocator could have given for `request`. That is `NONE` if it would be a newly deduced one.
    pub(super) fn fitting(&self, Request { start, size, align, may_shrink }: Request) -> Option<Node> {
        let end = start.checked_add(size).filter(|_| size > 0 && start.is_multiple_of(align))?;
        if let Some((node, block)) = self.around(start) {
            let padding = if align > 16 { align } else { 0 };
            let most =
                (size.saturating_add(padding) / 4).saturating_mul(if may_shrink { 10 } else { 5 }).saturating_add(24);
            return (start - block.start <= padding && end <= block.end && block.len() <= most).then_some(node);
        }
        match self.deduced.as_ref()?.range(..end).next_back() {
            Some((&other, &node)) if other == start && self.records[node as usize].size == size => Some(node),
            Some((&other, &node)) if other + self.records[node as usize].size > start => None,
            _ => {
                let is_mapped = self.places.mapping_of(start).is_some_and(|mapping| end <= mapping.end);
                let is_variable = self.is_on_stack(start) || self.places.statics.iter().any(|it| it.contains(&start));
                (is_mapped && !is_variable && start.is_multiple_of(8)).then_some(NONE)
            }
        }
    }

    pub(super) fn is_on_stack(&self, address: usize) -> bool {
        self.places.threads.iter().any(|it| it.stack.contains(&address) || it.locals.contains(&address))
    }

    /// Records a claim to the block at `start`, which `fitting` gave as `node`. Returns its node.
    pub(super) fn set(&mut self, node: Node, start: usize, record: Record) -> Node {
        if let Some(known) = self.records.get_mut(node as usize) {
            *known = record;
            return node;
        }
        self.records.push(record);
        let node = self.records.len() as Node - 1;
        self.deduced.as_mut().map(|deduced| deduced.insert(start, node));
        node
    }
}
