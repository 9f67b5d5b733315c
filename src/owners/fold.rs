//! Folds a tree of blocks into a much smaller tree of groups.
//!
//! Sibling blocks of one kind form one group. A block that has the same kind as a group above it joins that
//! group, so a linked list or a tree of any depth is one group.

use std::collections::HashMap;

use foldhash::fast::FixedState;

use super::blocks::Blocks;
use super::graph::{NONE, Node};
use crate::engine::Amount;
use crate::model::largest_first;

/// Blocks below this depth join the group above them.
const MAX_DEPTH: u32 = 64;
/// So do all blocks that would need a new group once there are this many. Types that hold each other have very many paths.
const MAX_GROUPS: usize = 200_000;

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

#[derive(Default)]
pub(super) struct Folded {
    /// A parent comes before its children.
    pub(super) groups: Vec<Group>,
    /// Each node's group.
    pub(super) group_of: Vec<u32>,
    /// The group for each parent group and member that has been seen.
    known: HashMap<(u32, Member), u32, FixedState>,
}

impl Folded {
    pub(super) fn new(nodes: usize) -> Self {
        Self { group_of: vec![NONE; nodes], ..Self::default() }
    }

    /// The group for `member` below `parent`, which may be `NONE`.
    pub(super) fn child(&mut self, parent: u32, member: Member) -> u32 {
        let groups = &mut self.groups;
        *self.known.entry((parent, member)).or_insert_with(|| {
            let depth = groups.get(parent as usize).map_or(0, |parent| parent.depth + 1);
            let same_kind = ancestors(groups, parent).find(|&group| groups[group as usize].member == member);
            let is_full = depth > MAX_DEPTH || depth > 2 && groups.len() >= MAX_GROUPS;
            same_kind.or(is_full.then_some(parent)).unwrap_or_else(|| {
                let (own, total, children) = Default::default();
                groups.push(Group { member, parent, depth, node: NONE, own, total, children });
                groups.len() as u32 - 1
            })
        })
    }

    /// Puts a node in a group. Only a block has a size.
    pub(super) fn place(&mut self, node: Node, group: u32, size: Option<usize>) {
        self.group_of[node as usize] = group;
        let group = &mut self.groups[group as usize];
        group.node = if group.node == NONE { node } else { group.node };
        size.inspect(|&size| group.own += Amount::exact(size as f64, 1.0));
    }

    /// Adds `node` by its kind, as a child of `above`, which has been added before or is `NONE`.
    pub(super) fn add(&mut self, blocks: &Blocks, node: Node, above: Node) {
        let kind = blocks.kind_of.get(node as usize).copied();
        let member = kind.map_or_else(|| Member::RootNode(node as usize - blocks.len()), Member::Kind);
        let group = self.child(self.group_of.get(above as usize).copied().unwrap_or(NONE), member);
        self.place(node, group, blocks.sizes.get(node as usize).copied());
    }

    /// The lowest group that both are in or below, or `NONE`.
    #[cfg(all(target_os = "linux", not(miri)))]
    pub(super) fn common_ancestor(&self, mut a: u32, mut b: u32) -> u32 {
        while a != b && a != NONE && b != NONE {
            // A parent comes before its children.
            (a, b) = (a.min(b), self.groups[a.max(b) as usize].parent);
        }
        if a == b { a } else { NONE }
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
