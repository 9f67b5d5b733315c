//! The heap's blocks in order of address, so that a pointer can be looked up.

use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;

use super::graph::Node;
use super::kinds::Kind;
use crate::capture;
use crate::engine::RecursionGuard;
use crate::model::{Buffer, Site, number};

/// How many blocks one entry of `Blocks::index` covers.
const RUN: usize = 32;

/// Blocks in order of address. A block's position is its node in the graph.
pub(crate) struct Blocks {
    starts: Vec<usize>,
    /// Every `RUN`th start. A search looks here first, because this array stays in the processor's cache when
    /// `starts` does not.
    index: Vec<usize>,
    pub(super) sizes: Vec<usize>,
    /// Each block's position in `kinds`.
    pub(super) kind_of: Vec<u32>,
    pub(super) kinds: Vec<Kind>,
}

impl Blocks {
    /// Lists the tracked blocks, and one site for each distinct stack and label among them.
    /// Until `kinds::classify` has run, `kind_of` has the position of its site.
    pub(super) fn list(guard: &RecursionGuard) -> (Self, Vec<Site>) {
        let mut sites = IndexMap::new();
        let example = |block: &Buffer| Site { oldest: None, seen_at_label: false, ..block.site() };
        let mut all = Vec::with_capacity((capture::stats().blocks_in_use as usize).saturating_add(1000));
        capture::for_each_buffer(guard, &mut |block| {
            let site = number(&mut sites, (Arc::as_ptr(&block.stack), block.tensor.clone()), |_| example(&block));
            all.push((block.address as usize, block.size as usize, site as u32));
        });
        all.sort_unstable_by_key(|&(address, ..)| address);
        let (starts, sizes, kind_of) = all.into_iter().collect();
        (Self { kind_of, ..Self::new(starts, sizes) }, sites.into_values().collect())
    }

    /// Blocks that have no kinds. They must be in order of address.
    pub(crate) fn new(starts: Vec<usize>, sizes: Vec<usize>) -> Self {
        let index = starts.iter().copied().step_by(RUN).collect();
        Self { index, starts, sizes, kind_of: Vec::new(), kinds: Vec::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.starts.len()
    }

    pub(super) fn range(&self, index: usize) -> Range<usize> {
        self.starts[index]..self.starts[index] + self.sizes[index]
    }

    /// The addresses from the first block to the end of the last.
    pub(super) fn span(&self) -> Range<usize> {
        self.starts.first().map_or(0..0, |&start| start..self.range(self.len() - 1).end)
    }

    /// The block that `address` is in.
    pub(super) fn find(&self, address: usize) -> Option<Node> {
        let first = RUN * self.index.partition_point(|&start| start <= address).checked_sub(1)?;
        // A linear count beats a binary search here, because the processor loads the run's cache lines at once.
        let index = first + self.starts[first..].iter().take(RUN).filter(|&&start| start <= address).count() - 1;
        (address - self.starts[index] < self.sizes[index]).then_some(index as Node)
    }
}
