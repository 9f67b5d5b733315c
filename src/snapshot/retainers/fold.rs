//! Folds a tree of blocks into a tree of groups.
//!
//! Siblings of one kind are a group. A block of the same kind as a group above it
//! joins that one, so a list or a tree of any depth is one group.

use std::collections::HashMap;

use super::Size;
use super::graph::{NONE, Node};
use super::scan::Blocks;

/// Blocks below this depth join the group above them.
const DEEPEST: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Member {
    Kind(u32),
    /// By its position among the anchors.
    Anchor(usize),
}

pub(super) struct Group {
    pub(super) member: Member,
    pub(super) parent: u32,
    depth: u32,
    /// Its first node.
    pub(super) node: Node,
    pub(super) own: Size,
    /// With all groups below it.
    pub(super) total: Size,
    /// Largest first.
    pub(super) children: Vec<u32>,
}

pub(super) struct Folded<'a> {
    blocks: &'a Blocks,
    /// A parent comes before its children.
    pub(super) groups: Vec<Group>,
    pub(super) group_of: Vec<u32>,
    known: HashMap<(u32, Member), u32>,
}

impl<'a> Folded<'a> {
    pub(super) fn new(blocks: &'a Blocks, nodes: usize) -> Self {
        Self { blocks, groups: Vec::new(), group_of: vec![NONE; nodes], known: HashMap::new() }
    }

    /// Adds a node under one that has been added, or under `NONE`.
    pub(super) fn add(&mut self, node: Node, above: Node) {
        let index = node as usize;
        let member = self
            .blocks
            .kinds
            .get(index)
            .map_or_else(|| Member::Anchor(index - self.blocks.len()), |&it| Member::Kind(it));
        let (parent, groups) = (self.group_of.get(above as usize).copied().unwrap_or(NONE), &mut self.groups);
        let group = *self.known.entry((parent, member)).or_insert_with(|| {
            let depth = groups.get(parent as usize).map_or(0, |parent| parent.depth + 1);
            let like = upwards(groups, parent).find(|&group| groups[group as usize].member == member);
            like.or((depth > DEEPEST).then_some(parent)).unwrap_or_else(|| {
                let (own, total, children) = Default::default();
                groups.push(Group { member, parent, depth, node, own, total, children });
                groups.len() as u32 - 1
            })
        });
        self.group_of[index] = group;
        if let Some(&size) = self.blocks.sizes.get(index) {
            groups[group as usize].own += Size { bytes: size as u64, blocks: 1 };
        }
    }

    /// Fills in the totals and the children.
    pub(super) fn finish(mut self) -> Self {
        for index in (0..self.groups.len()).rev() {
            let mut children = std::mem::take(&mut self.groups[index].children);
            children.sort_by_key(|&child| std::cmp::Reverse(self.groups[child as usize].total.bytes));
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
pub(super) fn upwards(groups: &[Group], from: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(from), |&group| groups.get(group as usize).map(|it| it.parent))
        .take_while(|&it| it != NONE)
}
