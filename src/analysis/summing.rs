//! Sums like blocks, so that a stored snapshot of millions of blocks stays small.
//!
//! A verdict needs to know when a stack's bytes were born, how old its oldest block is, and how large its largest. The
//! sums keep all three.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::fast::FixedState;
use indexmap::IndexMap;

use crate::engine::{Amount, RecursionGuard};
use crate::model::{Buffer, Snapshot, Summed, sort_by};

/// A snapshot with no more blocks than this keeps them all.
const MAX_BLOCKS: usize = 20_000;
/// The whole heap is cut into about this many sums.
const SUMS: f64 = 16_384.0;
/// The least and the most sums that one stack's bytes are cut into.
const SUMS_OF_A_STACK: (f64, f64) = (16.0, 512.0);
/// A sum's oldest block is at most twice as old as its youngest, or else younger than this.
const YOUNG_NANOS: u64 = 1_000_000;

impl Snapshot {
    /// The same heap, with like blocks summed if there are very many.
    pub(crate) fn with_sums(mut self, _: &RecursionGuard) -> Self {
        if self.buffers.len() > MAX_BLOCKS {
            self.buffers = sum(&self.buffers);
        }
        self
    }
}

fn sum(buffers: &[Buffer]) -> Vec<Buffer> {
    let (labelled, plain): (Vec<&Buffer>, Vec<&Buffer>) = buffers.iter().partition(|buffer| buffer.tensor.is_some());
    let (mut groups, whole) = (IndexMap::<(u64, Option<&str>), Vec<&Buffer>, FixedState>::default(), bytes(&plain));
    plain.into_iter().for_each(|buffer| groups.entry((buffer.stack.id(), buffer.tag())).or_default().push(buffer));
    let mut sums: Vec<Buffer> = labelled.into_iter().cloned().collect();
    for mut group in groups.into_values() {
        let own = bytes(&group);
        let most = (whole / SUMS).clamp(own / SUMS_OF_A_STACK.1, own / SUMS_OF_A_STACK.0);
        // Buffers come largest first.
        sums.push(group.remove(0).clone());
        sort_by(&mut group, |a, b| a.born.cmp(&b.born));
        let Some((oldest, mut rest)) = group.split_first() else { continue };
        sums.push((*oldest).clone());
        while let Some(first) = rest.first() {
            let mut total = 0.0;
            let fits = |buffer: &&&Buffer| {
                total += buffer.amount().bytes.value;
                total <= most && first.age / 2 <= buffer.age.max(YOUNG_NANOS / 2)
            };
            let (like, later) = rest.split_at(rest.iter().take_while(fits).count().max(1));
            sums.push(one_for(like));
            rest = later;
        }
    }
    sort_by(&mut sums, |a, b| (Reverse(a.size), a.born).cmp(&(Reverse(b.size), b.born)));
    sums
}

fn bytes(buffers: &[&Buffer]) -> f64 {
    buffers.iter().map(|buffer| buffer.amount().bytes.value).sum()
}

/// One buffer for several, which are sorted by birth.
fn one_for(buffers: &[&Buffer]) -> Buffer {
    let youngest = buffers[buffers.len() - 1].clone();
    if buffers.len() == 1 {
        return youngest;
    }
    let amount: Amount = buffers.iter().map(|buffer| buffer.amount()).sum();
    let size = ((amount.bytes.value / amount.blocks.value) as u64).max(1);
    let summed = Some(Arc::new(Summed { count: buffers.len() as u64, amount }));
    Buffer { size, weight: ((amount.bytes.value / size as f64) as f32).max(1.0), summed, ..youngest }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symbols::Stack;

    #[test]
    fn sums_keep_each_stacks_bytes_its_extremes_and_the_course_of_its_births() {
        const NOW: u64 = 100_000_000_000;
        let mut random = fastrand::Rng::with_seed(1);
        let stacks = [1, 2, 3].map(|address| Arc::new(Stack::in_process([address].into(), Default::default())));
        let buffer = |address: u64| {
            let (born, size, weight) = (random.u64(..NOW), random.u64(1..500), 1.0 + random.f32());
            let stack = stacks[random.usize(..100).saturating_sub(97)].clone();
            let (tensor, tag, summed, age) = (None, None, None, NOW - born);
            Buffer {
                address,
                size,
                born,
                age,
                weight,
                thread: 1,
                stack,
                tensor,
                seen_at_label: false,
                external: false,
                tag,
                summed,
            }
        };
        let mut all: Vec<Buffer> = (0..50_000).map(buffer).collect();
        all.sort_by_key(|buffer| Reverse(buffer.size));
        let sums = sum(&all);
        assert!(sums.len() < 2500, "{}", sums.len());
        for stack in &stacks {
            let [before, after] =
                [&all, &sums].map(|it| Vec::from_iter(it.iter().filter(|it| it.stack.id() == stack.id())));
            let extremes = |buffers: &[&Buffer]| (buffers[0].size, buffers.iter().map(|it| it.age).max());
            assert_eq!(extremes(&before), extremes(&after));
            for until in [NOW / 10, NOW / 2, NOW] {
                let born =
                    |buffers: &[&Buffer]| bytes(&Vec::from_iter(buffers.iter().copied().filter(|it| it.born <= until)));
                let allowed = if until == NOW { 1e-9 } else { 1.0 / 16.0 };
                assert!((born(&before) - born(&after)).abs() <= allowed * bytes(&before));
            }
        }
    }
}
