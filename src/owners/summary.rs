//! Turns the graph into the rows of the result.
//!
//! Two trees are folded into groups. The dominator tree says what each owner retains. The breadth-first tree
//! gives the shortest path from a root to each block.

use indexmap::IndexMap;

use super::blocks::Blocks;
use super::dominators;
use super::fold::{Folded, Group, Member, ancestors};
use super::found::{Chain, Found, Holder, Lost, Owner};
use super::graph::{Graph, NONE, Node};
use super::kinds::Kind;
use super::root_nodes::RootNode;
use crate::analysis::SiteSums;
use crate::engine::RecursionGuard;
use crate::model::{Site, largest_first};

const MAX_ROWS: usize = 64;

struct Tree<'a> {
    guard: &'a RecursionGuard,
    groups: &'a [Group],
    root_nodes: &'a [RootNode],
    kinds: &'a [Kind],
}

pub(super) fn summarise(guard: &RecursionGuard, graph: &Graph, root_nodes: &[RootNode], blocks: &Blocks) -> Found {
    let first = blocks.len() as Node;
    let top = first + root_nodes.iter().position(|node| matches!(node, RootNode::Top)).unwrap_or(0) as Node;
    let mut owned = Folded::new(graph.len());
    dominators::for_each_with_dominator(graph, top, |node, dominator| owned.add(blocks, node, dominator));
    // Search from the real roots first, and then from the nodes for unknown and lost blocks.
    let (mut nearest, mut seen) = (Folded::new(graph.len()), vec![false; graph.len()]);
    (top..graph.len() as Node)
        .for_each(|start| graph.breadth_first(&[start], &mut seen, &mut |node, from| nearest.add(blocks, node, from)));
    let (owned, nearest) = (owned.finish(), nearest.finish());
    let [owners, paths] =
        [&owned, &nearest].map(|folded| Tree { guard, groups: &folded.groups, root_nodes, kinds: &blocks.kinds });

    // The top-level rows, each with the holder to put before its chain.
    let mut heads: Vec<(Option<Holder>, u32)> = Vec::new();
    for &index in &owners.groups[0].children {
        let group = &owners.groups[index as usize];
        match owners.root_node(group) {
            Some(RootNode::Place(place)) => {
                heads.extend(group.children.iter().map(|&child| (Some(place.clone()), child)))
            }
            Some(_) => heads.push((None, index)),
            // No single root dominates this block, so several roots share it.
            None => {
                let one = &paths.path(nearest.group_of[group.node as usize]).0[0];
                heads.push((Some(Holder::root(format!("shared by {} and others", one.name))), index));
            }
        }
    }
    largest_first(&mut heads, |&(_, group)| owners.groups[group as usize].total.bytes.value);
    heads.retain(|&(_, group)| owners.groups[group as usize].total.blocks.value > 0.0);

    let (by_line, by_tensor) = paths.best_paths();
    let owners = heads.into_iter().take(MAX_ROWS).map(|(place, group)| owners.outermost(place, group)).collect();
    let mut found = Found { owners, by_line, by_tensor, ..Found::default() };
    paths.groups.iter().filter(|group| group.parent == NONE).for_each(|group| paths.account(group, &mut found));
    largest_first(&mut found.lost, |lost| lost.size.bytes.value);
    found.lost.truncate(MAX_ROWS);
    found
}

impl Tree<'_> {
    fn root_node(&self, group: &Group) -> Option<&RootNode> {
        if let Member::RootNode(index) = group.member { Some(&self.root_nodes[index]) } else { None }
    }

    fn holder(&self, group: &Group) -> Option<Holder> {
        Some(match group.member {
            Member::Kind(kind) => self.kinds[kind as usize].holder.clone(),
            Member::RootNode(index) => match &self.root_nodes[index] {
                RootNode::Top => return None,
                RootNode::Variable(holder) | RootNode::Place(holder) => holder.clone(),
                RootNode::Unknown => Holder::root("an unknown owner"),
                RootNode::Forgotten => Holder::root("nothing (forgotten)"),
                RootNode::Cycle(_) => Holder::root("a reference cycle"),
            },
        })
    }

    fn path(&self, group: u32) -> Chain {
        let mut holders: Vec<Holder> =
            ancestors(self.groups, group).filter_map(|it| self.holder(&self.groups[it as usize])).collect();
        holders.reverse();
        Chain(holders)
    }

    /// For each line and each tensor's name, the path to the group that has most of its bytes.
    fn best_paths(&self) -> (IndexMap<String, Chain>, IndexMap<String, Chain>) {
        let mut groups: Vec<(&Kind, u32)> = Vec::new();
        for (group, index) in self.groups.iter().zip(0..) {
            if let Member::Kind(kind) = group.member {
                groups.push((&self.kinds[kind as usize], index));
            }
        }
        largest_first(&mut groups, |&(_, group)| self.groups[group as usize].own.bytes.value);
        let (mut by_line, mut by_tensor) = (IndexMap::new(), IndexMap::new());
        for (kind, group) in groups {
            by_line.entry(kind.example.stack.line_key()).or_insert_with(|| self.path(group));
            if let Some(tensor) = kind.example.tensors.first() {
                by_tensor.entry(tensor.name().to_owned()).or_insert_with(|| self.path(group));
            }
        }
        (by_line, by_tensor)
    }

    /// Adds the blocks below one top-level node to the result's totals, and to its lost or unknown rows.
    fn account(&self, top: &Group, found: &mut Found) {
        let children = top.children.iter().take(MAX_ROWS);
        match self.root_node(top) {
            Some(RootNode::Unknown) => {
                found.unknown_size = top.total;
                found.unknown = children.map(|&child| self.outermost(None, child)).collect();
            }
            Some(RootNode::Forgotten) => {
                found.lost_size += top.total;
                let holders = |group: &Group| Vec::from_iter(self.holder(group));
                let lost = |group: &Group| Lost { holders: holders(group), is_cycle: false, size: group.total };
                found.lost.extend(children.map(|&child| lost(&self.groups[child as usize])));
            }
            Some(RootNode::Cycle(cycle)) => {
                found.lost_size += top.total;
                let holders = cycle.iter().map(|&kind| self.kinds[kind as usize].holder.clone()).collect();
                found.lost.push(Lost { holders, is_cycle: true, size: top.total });
            }
            _ => found.held_size += top.total,
        }
    }

    fn outermost(&self, place: Option<Holder>, group: u32) -> Owner {
        let mut owner = self.owner(group, (self.groups[group as usize].total.bytes.value / 1000.0).floor());
        owner.chain.0.splice(..0, place);
        owner
    }

    fn owner(&self, first: u32, min_bytes: f64) -> Owner {
        let head = &self.groups[first as usize];
        // The chain follows the largest child while that holds 99%, and ends at the last group that is one block.
        let heaviest = |group: &&Group| group.children.first().map(|&next| &self.groups[next as usize]);
        let holds_all = |group: &&Group| group.total.bytes.value >= 0.99 * head.total.bytes.value;
        let mut links: Vec<&Group> = std::iter::successors(Some(head), heaviest).take_while(holds_all).collect();
        links.truncate(1 + links.iter().rposition(|group| group.own.blocks.value == 1.0).unwrap_or(0));
        let (holders, last) = (links.iter().filter_map(|group| self.holder(group)).collect(), links[links.len() - 1]);
        let children =
            last.children.iter().take(MAX_ROWS).filter(|&&it| self.groups[it as usize].total.bytes.value >= min_bytes);
        let children = children.map(|&child| self.owner(child, min_bytes)).collect();
        Owner { chain: Chain(holders), size: head.total, sites: self.sites(first), children }
    }

    fn sites(&self, group: u32) -> Vec<Site> {
        let (mut pending, mut sites) = (vec![group], SiteSums::new(self.guard));
        while let Some(group) = pending.pop().map(|group| &self.groups[group as usize]) {
            pending.extend(&group.children);
            if let Member::Kind(kind) = group.member {
                sites.add(&Site { live: group.own, ..self.kinds[kind as usize].example.clone() });
            }
        }
        Site::by_line(&sites.finish()).into_iter().take(MAX_ROWS).collect()
    }
}
