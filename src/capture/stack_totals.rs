//! Reads what each stack has ever allocated, and the longest life of its freed blocks.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::fast::FixedState;
use indexmap::IndexMap;

use super::buffers::Converter;
use crate::engine::{self, Amount, Source, StackNode};
use crate::model::sort_by_number;
use crate::symbols::Stack;

/// With [`DeadStacks::Folded`], this many stacks with no live block stay whole, and the rest become at most as many.
const MAX_DEAD: usize = 1000;

/// What a snapshot does with the stacks that have no live block.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(feature = "record-lean"), allow(dead_code))]
pub(super) enum DeadStacks {
    Whole,
    /// If there are very many, those that allocated least lose their outer frames, and are summed by what remains.
    Folded,
}

#[derive(Default)]
pub(super) struct StackTotals {
    pub(super) allocated: Vec<(Arc<Stack>, Amount)>,
    pub(super) longest_lives: Vec<(Arc<Stack>, u64)>,
}

impl StackTotals {
    /// `converter` has made the snapshot's buffers.
    pub(super) fn read(converter: &mut Converter, dead_stacks: DeadStacks) -> Self {
        let (mut totals, mut dead) = (Self::default(), Vec::new());
        engine::for_each_stack(|node| match dead_stacks == DeadStacks::Folded && !converter.has(node) {
            true => dead.push((node.allocated().bytes.value as u64, node)),
            false => totals.add(converter, node),
        });
        if dead.len() > 2 * MAX_DEAD {
            sort_by_number(&mut dead, |&(bytes, _)| u64::MAX - bytes);
            // Visiting the nodes in the order of their memory is several times faster.
            sort_by_number(&mut dead[MAX_DEAD..], |&(_, node)| std::ptr::from_ref(node).addr() as u64);
            let folded = [32, 24, 18, 14, 11, 8, 5, 0].into_iter().find_map(|depth| fold(&dead[MAX_DEAD..], depth));
            totals.allocated.extend(folded.unwrap_or_default());
            dead.truncate(MAX_DEAD);
        }
        dead.into_iter().for_each(|(_, node)| totals.add(converter, node));
        totals
    }

    fn add(&mut self, converter: &mut Converter, node: &'static StackNode) {
        let (amount, life) = (node.allocated(), node.longest_life.load(Relaxed));
        self.longest_lives.extend((life > 0).then(|| (converter.stack(node), life)));
        self.allocated.extend((amount.blocks.value > 0.0).then(|| (converter.stack(node), amount)));
    }
}

/// Sums stacks by their innermost `depth` addresses, unless that leaves too many.
fn fold(nodes: &[(u64, &'static StackNode)], depth: usize) -> Option<Vec<(Arc<Stack>, Amount)>> {
    let mut sums: IndexMap<(&'static [u64], Source), Amount, FixedState> = IndexMap::default();
    for (_, node) in nodes {
        *sums.entry((&node.addresses[..node.addresses.len().min(depth)], node.source())).or_default() +=
            node.allocated();
        if sums.len() > MAX_DEAD {
            return None;
        }
    }
    Some(
        sums.into_iter()
            .map(|((addresses, source), amount)| (Arc::new(Stack::in_process(addresses, source)), amount))
            .collect(),
    )
}
