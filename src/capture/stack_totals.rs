//! Reads what each stack has ever allocated, and what became of its blocks.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::fast::FixedState;
use indexmap::IndexMap;

use super::buffers::Converter;
use crate::engine::{self, Amount, Churn, RecursionGuard, Source, StackNode};
use crate::model::sort_by_number;
use crate::symbols::Stack;
use crate::sys;

/// With [`DeadStacks::Folded`], this many stacks with no live block stay whole, and the rest become at most as many.
const MAX_DEAD: usize = 1000;

/// What a snapshot does with the stacks that have no live block.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(feature = "record-lean"), allow(dead_code))]
pub(super) enum DeadStacks {
    Whole,
    /// If there are very many, those that allocated least lose their outer frames, and are summed by what remains.
    Folded,
    /// They are left out, so that grouping the snapshot's blocks resolves no other stack.
    LeftOut,
}

#[derive(Default)]
pub(super) struct StackTotals {
    pub(super) allocated: Vec<(Arc<Stack>, Amount)>,
    pub(super) longest_lives: Vec<(Arc<Stack>, u64)>,
    pub(super) churn: Vec<(Arc<Stack>, Churn)>,
}

impl StackTotals {
    /// `converter` has made the snapshot's buffers.
    pub(super) fn read(converter: &mut Converter, dead_stacks: DeadStacks) -> Self {
        let (mut totals, mut dead) = (Self::default(), Vec::new());
        engine::for_each_stack(|node| match dead_stacks {
            DeadStacks::Folded if !converter.has(node) => dead.push((importance(node), node)),
            DeadStacks::LeftOut if !converter.has(node) => {}
            _ => totals.add(converter, node),
        });
        if dead.len() > 2 * MAX_DEAD {
            sort_by_number(&mut dead, |&(importance, _)| u64::MAX - importance);
            // Visiting the nodes in the order of their memory is several times faster.
            sort_by_number(&mut dead[MAX_DEAD..], |&(_, node)| std::ptr::from_ref(node).addr() as u64);
            let folded = [32, 24, 18, 14, 11, 8, 5, 0].into_iter().find_map(|depth| fold(&dead[MAX_DEAD..], depth));
            for ((addresses, source), (amount, churn)) in folded.unwrap_or_default() {
                totals.push(&mut || Arc::new(Stack::in_process(addresses, source)), amount, churn, 0);
            }
            dead.truncate(MAX_DEAD);
        }
        dead.into_iter().for_each(|(_, node)| totals.add(converter, node));
        totals
    }

    fn add(&mut self, converter: &mut Converter, node: &'static StackNode) {
        self.push(&mut || converter.stack(node), node.allocated(), node.churn.read(), node.longest_life.load(Relaxed));
    }

    fn push(&mut self, stack: &mut dyn FnMut() -> Arc<Stack>, amount: Amount, churn: Churn, longest_life: u64) {
        let (has_allocated, has_churn) = (amount.blocks.value > 0.0, churn != Churn::default());
        if has_allocated || has_churn || longest_life > 0 {
            let stack = stack();
            self.longest_lives.extend((longest_life > 0).then(|| (stack.clone(), longest_life)));
            self.churn.extend(has_churn.then(|| (stack.clone(), churn)));
            self.allocated.extend(has_allocated.then_some((stack, amount)));
        }
    }
}

/// What each stack had allocated at one moment. Taking it copies no stack and no block.
pub(crate) struct AllocationMark {
    pub(crate) time: u64,
    /// By the address of the engine's node.
    amounts: HashMap<usize, Amount, FixedState>,
}

impl AllocationMark {
    pub(crate) fn now(_: &RecursionGuard) -> Self {
        let mut amounts = HashMap::default();
        engine::for_each_stack(|node| _ = amounts.insert(std::ptr::from_ref(node).addr(), node.allocated()));
        Self { time: sys::now(), amounts }
    }

    /// The stacks that have allocated since, with how much.
    pub(crate) fn stacks_since(&self, _: &RecursionGuard) -> Vec<(Arc<Stack>, Amount)> {
        let (mut converter, mut stacks) = (Converter::default(), Vec::new());
        engine::for_each_stack(|node| {
            let mut change =
                self.amounts.get(&std::ptr::from_ref(node).addr()).copied().unwrap_or_default().cancelled();
            change += node.allocated();
            stacks.extend((change.blocks.value >= 0.5).then(|| (converter.stack(node), change)));
        });
        stacks
    }
}

/// Very many small blocks matter as much as a few large ones, so each block counts as a kibibyte more.
fn importance(node: &StackNode) -> u64 {
    let Amount { bytes, blocks } = node.allocated();
    (bytes.value + 1024.0 * blocks.value) as u64
}

type Folded = IndexMap<(&'static [u64], Source), (Amount, Churn), FixedState>;

/// Sums stacks by their innermost `depth` addresses, unless that leaves too many.
fn fold(nodes: &[(u64, &'static StackNode)], depth: usize) -> Option<Folded> {
    let mut sums = Folded::default();
    for (_, node) in nodes {
        let sum = sums.entry((&node.addresses[..node.addresses.len().min(depth)], node.source())).or_default();
        sum.0 += node.allocated();
        sum.1 += node.churn.read();
        if sums.len() > MAX_DEAD {
            return None;
        }
    }
    Some(sums)
}
