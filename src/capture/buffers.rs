//! Copies the engine's tracked blocks into [`Buffer`]s. No symbols are resolved here.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::external::{self, ExternalKind};
use super::{labels, tags};
use crate::engine::{Entry, LiveBlock, MAX_FRAMES, RecursionGuard, StackId, StacksReader, TABLE};
use crate::model::{Buffer, DeviceTotal};
use crate::symbols::Stack;

/// Selects tracked blocks.
pub(crate) type Wanted<'a> = &'a dyn Fn(&LiveBlock) -> bool;

/// Makes buffers that share one `Stack` for each of the engine's stacks, so that each is resolved once. It must be made
/// before the blocks are copied, or their stacks could be gone.
#[derive(Default)]
pub(super) struct Converter {
    reader: StacksReader,
    stacks: HashMap<StackId, Arc<Stack>, FixedState>,
}

impl Converter {
    pub(super) fn stack(&mut self, id: StackId) -> Arc<Stack> {
        let make = || Arc::new(Stack::in_process(self.reader.addresses(id, MAX_FRAMES), id.source()));
        self.stacks.entry(id).or_insert_with(make).clone()
    }

    /// Whether a buffer of this stack has been made.
    pub(super) fn has(&self, id: StackId) -> bool {
        self.stacks.contains_key(&id)
    }

    /// The block as it was when `epoch` began. If it had its label by then, it was tracked for certain and
    /// has weight 1. If the label came later, the block was still a sample.
    pub(super) fn buffer(&mut self, Entry { address, value: block, .. }: Entry<LiveBlock>, epoch: u64) -> Buffer {
        let is_certain = block.label.as_ref().is_some_and(|label| label.epoch < epoch);
        Buffer {
            address: address as u64,
            size: block.size as u64,
            born: block.born,
            age: 0,
            weight: if is_certain { 1.0 } else { block.weight.max(1.0) },
            thread: block.thread,
            stack: self.stack(block.stack),
            tensor: block.label.as_deref().and_then(labels::from_label),
            seen_at_label: block.weight == 0.0,
            external: false,
            tag: tags::name(block.context.tag),
            summed: None,
        }
    }

    pub(super) fn for_each_live(&mut self, wanted: Wanted<'_>, visit: &mut dyn FnMut(Buffer)) {
        TABLE.for_each_live(|entry| _ = wanted(&entry.value).then(|| visit(self.buffer(entry, u64::MAX))));
    }
}

/// Sets each buffer's age at `time`, and sorts them: largest first, and then oldest first.
pub(super) fn age_and_sort(mut buffers: Vec<Buffer>, time: u64) -> Vec<Buffer> {
    buffers.iter_mut().for_each(|buffer| buffer.age = time.saturating_sub(buffer.born));
    // This list can have millions of items, so it is sorted in place and not by `model::sort`.
    buffers.sort_unstable_by_key(|buffer| (Reverse(buffer.size), buffer.born));
    buffers
}

/// Calls `visit` with each live tracked block, in no order and with no age.
pub(crate) fn for_each_buffer(_: &RecursionGuard, visit: &mut dyn FnMut(Buffer)) {
    Converter::default().for_each_live(&|_| true, visit);
}

/// The live blocks that have a label, with their ages at `time`.
pub(crate) fn labelled_buffers(_: &RecursionGuard, time: u64) -> Vec<Buffer> {
    let mut buffers = Vec::new();
    Converter::default().for_each_live(&|block| block.label.is_some(), &mut |buffer| buffers.push(buffer));
    age_and_sort(buffers, time)
}

/// The live external buffers or handles, with their ages at `time`.
pub(crate) fn external_buffers(guard: &RecursionGuard, kind: ExternalKind, time: u64) -> Vec<Buffer> {
    let (mut converter, entries) = (Converter::default(), external::entries(guard, kind).into_iter());
    age_and_sort(entries.map(|entry| Buffer { external: true, ..converter.buffer(entry, u64::MAX) }).collect(), time)
}

/// The bytes of the `wanted` tracked blocks. `wanted` runs under a lock, and must not allocate.
pub(crate) fn tracked_bytes(wanted: Wanted<'_>) -> u64 {
    let mut bytes = 0;
    TABLE.for_each_live_where(|entry| wanted(&entry.value), |entry| bytes += entry.value.size as u64);
    bytes
}

/// The addresses of the tracked block that has `address` in it. Unless one starts there, `guess` is asked first, which
/// saves a search of the whole table.
pub(crate) fn tracked_block_at(
    _: &RecursionGuard,
    address: usize,
    guess: &dyn Fn() -> Option<Range<usize>>,
) -> Option<Range<usize>> {
    let mut found = TABLE.update(address, |block| address..address + block.size).or_else(guess);
    if found.is_none() {
        let range = |entry: &Entry<LiveBlock>| entry.address..entry.address + entry.value.size;
        TABLE.for_each_live_where(|entry| range(entry).contains(&address), |entry| found = Some(range(&entry)));
    }
    found
}

/// The [`labelled_totals`] of `heap`, followed by the totals of the external buffers.
pub(crate) fn device_totals(guard: &RecursionGuard, heap: &[Buffer]) -> Vec<DeviceTotal> {
    let mut totals = labelled_totals(guard, heap);
    totals.extend(external::devices(guard));
    totals
}

/// The totals of the labelled buffers in `heap` by device.
pub(crate) fn labelled_totals(_: &RecursionGuard, heap: &[Buffer]) -> Vec<DeviceTotal> {
    let mut totals: Vec<DeviceTotal> = Vec::new();
    for (size, device) in heap.iter().filter_map(|buffer| Some((buffer.size, buffer.tensor()?.device()))) {
        let index = totals.partition_point(|total| *total.device < *device);
        if totals.get(index).is_none_or(|total| total.device != device) {
            totals.insert(index, DeviceTotal::empty(device, false));
        }
        (totals[index].buffers, totals[index].bytes) = (totals[index].buffers + 1, totals[index].bytes + size);
    }
    totals
}
