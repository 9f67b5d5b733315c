//! From the anchored graph to owners, lost memory and paths.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::anchor::Anchor;
use super::fold::{Folded, Group, Member, upwards};
use super::graph::{Graph, NONE, Node};
use super::kinds::Kind;
use super::scan::Blocks;
use super::{Chain, Found, Holder, Lost, Owner, Size, dominators};
use crate::snapshot::estimate::{Amount, Sum};
use crate::snapshot::site::Sites;
use crate::snapshot::{Sample, Site};

const MOST_ROWS: usize = 64;

struct Tree<'a> {
    groups: &'a [Group],
    anchors: &'a [Anchor],
    kinds: &'a [Kind],
}

pub(super) fn summarise(
    graph: &Graph,
    anchors: &[Anchor],
    blocks: &Blocks,
    kinds: &[Kind],
    doubts: Vec<String>,
) -> Found {
    let first = blocks.len() as Node;
    let top = first + anchors.iter().position(|anchor| matches!(anchor, Anchor::Top)).unwrap_or(0) as Node;
    let mut owned = Folded::new(blocks, graph.len());
    dominators::each_with_dominator(graph, top, |node, dominator| owned.add(node, dominator));
    // Breadth first, from the true roots and then from each way of having none.
    let (mut nearest, mut seen) = (Folded::new(blocks, graph.len()), vec![false; graph.len()]);
    (top..graph.len() as Node).for_each(|start| graph.spread([start], &mut seen, |node, from| nearest.add(node, from)));
    let (owned, nearest) = (owned.finish(), nearest.finish());
    let [owners, paths] = [&owned, &nearest].map(|folded| Tree { groups: &folded.groups, anchors, kinds });

    let mut heads: Vec<(Option<Holder>, u32)> = Vec::new();
    for &index in &owners.groups[0].children {
        let group = &owners.groups[index as usize];
        match owners.anchor(group) {
            Some(Anchor::Place(place)) => {
                heads.extend(group.children.iter().map(|&child| (Some(place.clone()), child)))
            }
            Some(_) => heads.push((None, index)),
            None => {
                let one = &paths.path(nearest.group_of[group.node as usize]).0[0];
                heads.push((Some(Holder::root(format!("shared by {} and others", one.name))), index));
            }
        }
    }
    heads.sort_by_key(|&(_, group)| Reverse(owners.groups[group as usize].total.bytes));
    heads.retain(|&(_, group)| owners.groups[group as usize].total.blocks > 0);

    let (by_line, by_tensor) = paths.best_paths();
    let (lost, unknown, [total, forgotten, in_cycles, unknown_size]) = Default::default();
    let owners = heads.into_iter().take(MOST_ROWS).map(|(place, group)| owners.outermost(place, group)).collect();
    let mut found =
        Found { time: 0, owners, lost, unknown, total, forgotten, in_cycles, unknown_size, by_line, by_tensor, doubts };
    paths.groups.iter().filter(|group| group.parent == NONE).for_each(|group| paths.account(group, &mut found));
    found.lost.sort_by_key(|lost| Reverse(lost.size.bytes));
    found.lost.truncate(MOST_ROWS);
    found
}

impl Tree<'_> {
    fn anchor(&self, group: &Group) -> Option<&Anchor> {
        if let Member::Anchor(index) = group.member { Some(&self.anchors[index]) } else { None }
    }

    fn holder(&self, group: &Group) -> Option<Holder> {
        Some(match group.member {
            Member::Kind(kind) => self.kinds[kind as usize].holder.clone(),
            Member::Anchor(index) => match &self.anchors[index] {
                Anchor::Top => return None,
                Anchor::Variable(holder) | Anchor::Place(holder) => holder.clone(),
                Anchor::Unknown => Holder::root("an unknown owner"),
                Anchor::Forgotten => Holder::root("nothing (forgotten)"),
                Anchor::Cycle(_) => Holder::root("a reference cycle"),
            },
        })
    }

    fn path(&self, group: u32) -> Chain {
        let mut holders: Vec<Holder> =
            upwards(self.groups, group).filter_map(|it| self.holder(&self.groups[it as usize])).collect();
        holders.reverse();
        Chain(holders)
    }

    /// For each line and each tensor's name, the path to the group that has most of its bytes.
    fn best_paths(&self) -> (HashMap<String, Chain>, HashMap<String, Chain>) {
        let mut groups: Vec<(&Kind, u32)> = Vec::new();
        for (group, index) in self.groups.iter().zip(0..) {
            if let Member::Kind(kind) = group.member {
                groups.push((&self.kinds[kind as usize], index));
            }
        }
        groups.sort_by_key(|&(_, group)| Reverse(self.groups[group as usize].own.bytes));
        let (mut by_line, mut by_tensor) = (HashMap::new(), HashMap::new());
        for (kind, group) in groups {
            by_line.entry(kind.stack.line()).or_insert_with(|| self.path(group));
            if let Some(tensor) = &kind.tensor {
                by_tensor.entry(tensor.name().to_owned()).or_insert_with(|| self.path(group));
            }
        }
        (by_line, by_tensor)
    }

    /// Adds what hangs from one of the topmost anchors.
    fn account(&self, top: &Group, found: &mut Found) {
        found.total += top.total;
        let children = top.children.iter().take(MOST_ROWS);
        match self.anchor(top) {
            Some(Anchor::Unknown) => {
                found.unknown_size = top.total;
                found.unknown = children.map(|&child| self.outermost(None, child)).collect();
            }
            Some(Anchor::Forgotten) => {
                found.forgotten = top.total;
                let lost = |group: &Group| Lost {
                    holders: Vec::from_iter(self.holder(group)),
                    is_cycle: false,
                    size: group.total,
                };
                found.lost.extend(children.map(|&child| lost(&self.groups[child as usize])));
            }
            Some(Anchor::Cycle(ring)) => {
                found.in_cycles += top.total;
                let holders = ring.iter().map(|&kind| self.kinds[kind as usize].holder.clone()).collect();
                found.lost.push(Lost { holders, is_cycle: true, size: top.total });
            }
            _ => {}
        }
    }

    fn outermost(&self, place: Option<Holder>, group: u32) -> Owner {
        let mut owner = self.owner(group, self.groups[group as usize].total.bytes / 1000);
        owner.chain.0.splice(..0, place);
        owner
    }

    fn owner(&self, first: u32, least_bytes: u64) -> Owner {
        let head = &self.groups[first as usize];
        let heaviest = |group: &&Group| group.children.first().map(|&next| &self.groups[next as usize]);
        let holds_all = |group: &&Group| group.total.bytes >= head.total.bytes - head.total.bytes / 100;
        let mut links: Vec<&Group> = std::iter::successors(Some(head), heaviest).take_while(holds_all).collect();
        links.truncate(1 + links.iter().rposition(|group| group.own.blocks == 1).unwrap_or(0));
        let (holders, last) = (links.iter().filter_map(|group| self.holder(group)).collect(), links[links.len() - 1]);
        let children =
            last.children.iter().take(MOST_ROWS).filter(|&&it| self.groups[it as usize].total.bytes >= least_bytes);
        let children = children.map(|&child| self.owner(child, least_bytes)).collect();
        Owner { chain: Chain(holders), size: head.total, sites: self.sites(first), children }
    }

    fn sites(&self, group: u32) -> Vec<Site> {
        let (mut pending, mut sites) = (vec![group], Sites::default());
        while let Some(group) = pending.pop().map(|group| &self.groups[group as usize]) {
            pending.extend(&group.children);
            if let Member::Kind(kind) = group.member {
                let (Kind { stack, tensor, .. }, Size { bytes, blocks }) = (&self.kinds[kind as usize], group.own);
                let [bytes, blocks] = [bytes, blocks].map(|count| Sum { value: count as f64, variance: 0.0 });
                let (stack, tensor, live) = (stack.clone(), tensor.clone(), Amount { bytes, blocks });
                sites.add_samples(&[Sample { stack, tag: None, tensor, live, allocated: Amount::default() }]);
            }
        }
        Site::by_line(&sites.finish()).into_iter().take(MOST_ROWS).map(|(_, site)| site).collect()
    }
}
