//! What the sampled blocks say about an owner: where its blocks were allocated, and whether it grows.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::analysis::growth_among;
use crate::engine::RecursionGuard;
use crate::model::{Buffer, Snapshot, largest_first};
use crate::owners::answer::SiteRow;
use crate::owners::kinds::container_with_element;
use crate::symbols::{Frame, Stack};

pub(super) struct Samples<'a> {
    guard: &'a RecursionGuard,
    snapshot: &'a Snapshot,
    /// Each stack's position in `sites`.
    by_stack: IndexMap<*const Stack, usize>,
    /// By line and container.
    sites: IndexMap<(String, Option<String>), SiteRow>,
}

impl<'a> Samples<'a> {
    pub(super) fn new(guard: &'a RecursionGuard, snapshot: &'a Snapshot) -> Self {
        let (mut by_stack, mut sites) = (IndexMap::new(), IndexMap::new());
        for Buffer { stack, .. } in &snapshot.buffers {
            by_stack.entry(Arc::as_ptr(stack)).or_insert_with(|| {
                let (frame, container) = (stack.headline(), container_with_element(stack));
                let (function, file) =
                    (frame.and_then(Frame::short_function), frame.and_then(Frame::short_file).map(str::to_owned));
                let site = SiteRow {
                    function,
                    file,
                    line: frame.and_then(Frame::line),
                    container: container.clone(),
                    estimated_bytes: 0,
                };
                sites.insert_full((stack.line_key(), container), site).0
            });
        }
        Self { guard, snapshot, by_stack, sites }
    }

    pub(super) fn site_of(&self, buffer: &Buffer) -> &SiteRow {
        &self.sites[self.by_stack[&Arc::as_ptr(&buffer.stack)]]
    }

    /// The lines of these blocks, largest first. None is given more than the `whole`, which is exact.
    pub(super) fn sites(&self, buffers: &[&Buffer], whole: u64) -> Vec<SiteRow> {
        let mut sums = IndexMap::<usize, f64>::new();
        for buffer in buffers {
            *sums.entry(self.by_stack[&Arc::as_ptr(&buffer.stack)]).or_default() += buffer.amount().bytes.value;
        }
        let row = |(site, bytes): (usize, f64)| SiteRow {
            estimated_bytes: whole.min(bytes as u64),
            ..self.sites[site].clone()
        };
        let mut sums = Vec::from_iter(sums);
        largest_first(&mut sums, |sum| sum.1);
        sums.into_iter().map(row).collect()
    }

    pub(super) fn bytes_per_second(&self, buffers: &[&Buffer]) -> Option<f64> {
        growth_among(self.guard, self.snapshot, &Vec::from_iter(buffers.iter().copied().cloned()))
    }
}
