//! The buffers and handles that the program registers by hand, because they never pass through the allocator.
//!
//! They are kept apart from every heap figure.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use super::labels;
use crate::engine::{self, Boundary, Entry, Label, LiveBlock, RecursionGuard, Source};
use crate::model::{DeviceTotal, TensorData, TensorInfo};
use crate::sys;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExternalKind {
    Buffer,
    Handle,
}

const MAX_DEVICES: usize = 1024;
const OTHER: &str = "(other)";

struct Registered {
    last_id: usize,
    /// By `ExternalKind`, and then by id.
    live: [BTreeMap<usize, LiveBlock>; 2],
    devices: BTreeMap<String, DeviceTotal>,
}

fn with_registered<R>(access: impl FnOnce(&mut Registered) -> R) -> R {
    static REGISTERED: Mutex<Registered> =
        Mutex::new(Registered { last_id: 0, live: [const { BTreeMap::new() }; 2], devices: BTreeMap::new() });
    // On some platforms a `Mutex` allocates when it is first locked, so even a call that only frees needs the guard.
    engine::guarded(|_| engine::without_fork_briefly(|| access(&mut sys::lock(&REGISTERED))))
}

/// Returns the id to pass to [`unregister`].
pub(crate) fn register(
    guard: &RecursionGuard,
    kind: ExternalKind,
    size: usize,
    mut tensor: TensorData,
    from: Boundary,
) -> usize {
    // When there are too many devices or labels, the buffer still counts, under the name `(other)`.
    if !with_registered(|it| it.devices.len() < MAX_DEVICES || it.devices.contains_key(&tensor.device)) {
        labels::DROPPED.fetch_add(1, Ordering::Relaxed);
        tensor.device = OTHER.to_owned();
    }
    let device = tensor.device.clone();
    let label =
        labels::to_label(guard, tensor).unwrap_or_else(|| Label::placeholder(TensorInfo::named(OTHER, &device).0));
    let block = LiveBlock::here(Source::Rust, size, 1.0, Some(Arc::new(label)), from);
    with_registered(|registered| {
        registered.last_id += 1;
        registered.live[kind as usize].insert(registered.last_id, block);
        if kind == ExternalKind::Buffer {
            let total = registered.devices.entry(device).or_insert_with_key(|device| DeviceTotal::empty(device, true));
            (total.buffers, total.bytes) = (total.buffers + 1, total.bytes.wrapping_add(size as u64));
            total.peak_bytes = total.peak_bytes.max(Some(total.bytes));
        }
        registered.last_id
    })
}

pub(crate) fn unregister(kind: ExternalKind, id: usize) {
    with_registered(|registered| {
        let block = registered.live[kind as usize].remove(&id).inspect(LiveBlock::release);
        let block = block.filter(|_| kind == ExternalKind::Buffer)?;
        let total = registered.devices.get_mut(labels::from_label(block.label.as_ref()?)?.device())?;
        (total.buffers, total.bytes) = (total.buffers - 1, total.bytes.wrapping_sub(block.size as u64));
        Some(())
    });
}

/// The live buffers or handles. Each entry has its id in place of an address.
pub(super) fn entries(_: &RecursionGuard, kind: ExternalKind) -> Vec<Entry<LiveBlock>> {
    let entry = |(&address, block): (&usize, &LiveBlock)| Entry { address, epoch: 0, value: block.clone() };
    with_registered(|registered| registered.live[kind as usize].iter().map(entry).collect())
}

pub(super) fn devices(_: &RecursionGuard) -> Vec<DeviceTotal> {
    with_registered(|registered| registered.devices.values().cloned().collect())
}

pub(super) fn reset_peaks() {
    with_registered(|registered| registered.devices.values_mut().for_each(|it| it.peak_bytes = Some(it.bytes)));
}
