//! Reads what each stack has ever allocated, and what became of its blocks.

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::FixedState;
use indexmap::IndexMap;

use super::buffers::Converter;
use crate::engine::{self, Amount, Churn, RecursionGuard, Source, StackId, StacksReader, Totals, importance};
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
        let (reader, mut totals, mut dead) = (StacksReader::default(), Self::default(), Vec::new());
        engine::for_each_stack(&reader, &mut |id, own| match dead_stacks {
            DeadStacks::Folded if !converter.has(id) => dead.push((id, own)),
            DeadStacks::LeftOut if !converter.has(id) => {}
            _ => totals.push(&mut || converter.stack(id), own),
        });
        if dead.len() > 2 * MAX_DEAD {
            sort_by_number(&mut dead, |(_, own)| u64::MAX - importance(own.allocated));
            let mut depths = [32, 24, 18, 14, 11, 8, 5, 0].into_iter();
            for ((addresses, source), sum) in
                depths.find_map(|depth| fold(&reader, &dead[MAX_DEAD..], depth)).unwrap_or_default()
            {
                totals.push(&mut || Arc::new(Stack::in_process(addresses.clone(), source)), sum);
            }
            dead.truncate(MAX_DEAD);
        }
        dead.into_iter().for_each(|(id, own)| totals.push(&mut || converter.stack(id), own));
        totals
    }

    fn push(&mut self, stack: &mut dyn FnMut() -> Arc<Stack>, Totals { allocated, churn, longest_life }: Totals) {
        let (has_allocated, has_churn) = (allocated.blocks.value > 0.0, churn != Churn::default());
        if has_allocated || has_churn || longest_life > 0 {
            let stack = stack();
            self.longest_lives.extend((longest_life > 0).then(|| (stack.clone(), longest_life)));
            self.churn.extend(has_churn.then(|| (stack.clone(), churn)));
            self.allocated.extend(has_allocated.then_some((stack, allocated)));
        }
    }
}

/// What each stack had allocated at one moment. Taking it copies no stack and no block. While it exists, no stack is
/// dropped.
pub(crate) struct AllocationMark {
    pub(crate) time: u64,
    reader: StacksReader,
    amounts: HashMap<StackId, Amount, FixedState>,
}

impl AllocationMark {
    pub(crate) fn now(_: &RecursionGuard) -> Self {
        let (reader, mut amounts) = (StacksReader::default(), HashMap::default());
        engine::for_each_stack(&reader, &mut |id, own| _ = amounts.insert(id, own.allocated));
        Self { time: sys::now(), reader, amounts }
    }

    /// The stacks that have allocated since, with how much.
    pub(crate) fn stacks_since(&self, _: &RecursionGuard) -> Vec<(Arc<Stack>, Amount)> {
        let (mut converter, mut stacks) = (Converter::default(), Vec::new());
        engine::for_each_stack(&self.reader, &mut |id, own| {
            let mut change = self.amounts.get(&id).copied().unwrap_or_default().cancelled();
            change += own.allocated;
            stacks.extend((change.blocks.value >= 0.5).then(|| (converter.stack(id), change)));
        });
        stacks
    }
}

type Sums = IndexMap<(Box<[u64]>, Source), Totals, FixedState>;

/// Sums stacks by their innermost `depth` addresses, unless that leaves too many.
fn fold(reader: &StacksReader, stacks: &[(StackId, Totals)], depth: usize) -> Option<Sums> {
    let mut sums = Sums::default();
    for &(id, own) in stacks {
        let sum = sums.entry((reader.addresses(id, depth), id.source())).or_default();
        sum.allocated += own.allocated;
        sum.churn += own.churn;
        if sums.len() > MAX_DEAD {
            return None;
        }
    }
    Some(sums)
}
