//! Folds a tree of blocks into a much smaller tree of groups.
//!
//! Sibling blocks of one kind form one group. A block that has the same kind as a group above it joins that
//! group, so a linked list or a tree of any depth is one group.

use std::collections::HashMap;

use super::blocks::Blocks;
use super::graph::{NONE, Node};
use crate::engine::Amount;
use crate::model::largest_first;

/// Blocks below this depth join the group above them.
const MAX_DEPTH: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Member {
    Kind(u32),
    /// A node that is not a block, by its position among the root nodes.
    RootNode(usize),
}

pub(super) struct Group {
    pub(super) member: Member,
    pub(super) parent: u32,
    depth: u32,
    /// The first node that joined the group.
    pub(super) node: Node,
    /// The group's own blocks.
    pub(super) own: Amount,
    /// The group's blocks, and those of all groups below it.
    pub(super) total: Amount,
    /// The groups directly below this one, largest first.
    pub(super) children: Vec<u32>,
}

pub(super) struct Folded<'a> {
    blocks: &'a Blocks,
    /// A parent comes before its children.
    pub(super) groups: Vec<Group>,
    /// Each node's group.
    pub(super) group_of: Vec<u32>,
    /// The group for each parent group and member that has been seen.
    known: HashMap<(u32, Member), u32>,
}

impl<'a> Folded<'a> {
    pub(super) fn new(blocks: &'a Blocks, nodes: usize) -> Self {
        Self { blocks, groups: Vec::new(), group_of: vec![NONE; nodes], known: HashMap::new() }
    }

    /// Adds `node` as a child of `above`, which has been added before or is `NONE`.
    pub(super) fn add(&mut self, node: Node, above: Node) {
        let index = node as usize;
        let kind = self.blocks.kind_of.get(index).copied();
        let member = kind.map_or_else(|| Member::RootNode(index - self.blocks.len()), Member::Kind);
        let (parent, groups) = (self.group_of.get(above as usize).copied().unwrap_or(NONE), &mut self.groups);
        let group = *self.known.entry((parent, member)).or_insert_with(|| {
            let depth = groups.get(parent as usize).map_or(0, |parent| parent.depth + 1);
            let same_kind = ancestors(groups, parent).find(|&group| groups[group as usize].member == member);
            same_kind.or((depth > MAX_DEPTH).then_some(parent)).unwrap_or_else(|| {
                let (own, total, children) = Default::default();
                groups.push(Group { member, parent, depth, node, own, total, children });
                groups.len() as u32 - 1
            })
        });
        self.group_of[index] = group;
        if let Some(&size) = self.blocks.sizes.get(index) {
            groups[group as usize].own += Amount::exact(size as f64, 1.0);
        }
    }

    /// Fills in the totals and the children.
    pub(super) fn finish(mut self) -> Self {
        for index in (0..self.groups.len()).rev() {
            let mut children = std::mem::take(&mut self.groups[index].children);
            largest_first(&mut children, |&child| self.groups[child as usize].total.bytes.value);
            let group = &mut self.groups[index];
            group.total += group.own;
            group.children = children;
            let (total, parent) = (group.total, group.parent);
            if let Some(parent) = self.groups.get_mut(parent as usize) {
                parent.total += total;
                parent.children.push(index as u32);
            }
        }
        self
    }
}

/// A group and those above it.
pub(super) fn ancestors(groups: &[Group], from: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(from), |&group| groups.get(group as usize).map(|it| it.parent))
        .take_while(|&it| it != NONE)
}
