//! Labelled memory by device.

use std::collections::BTreeMap;

use super::Buffer;
use crate::engine::external;

/// The labelled tensors, or the external buffers, on one device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceTotal {
    /// The device's name, such as `cpu`.
    pub device: String,
    /// Whether these are [`External`](crate::tensor::External) buffers, which are in no heap figure.
    pub external: bool,
    /// How many buffers there are.
    pub buffers: u64,
    /// Their bytes.
    pub bytes: u64,
    /// For external buffers, the most bytes at once since the start or the last
    /// [`reset_peak`](crate::reset_peak).
    pub peak_bytes: Option<u64>,
}

/// The totals of the labelled ones among `heap`, and then of the external buffers as they are now.
pub(crate) fn totals(heap: &[Buffer]) -> Vec<DeviceTotal> {
    let mut on_heap: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
    for buffer in heap {
        if let Some(tensor) = buffer.tensor() {
            let (buffers, bytes) = on_heap.entry(tensor.device()).or_default();
            *buffers += 1;
            *bytes += buffer.size;
        }
    }
    let on_heap = on_heap.into_iter().map(|(device, (buffers, bytes))| DeviceTotal {
        device: device.to_owned(),
        external: false,
        buffers,
        bytes,
        peak_bytes: None,
    });
    let external = external::devices().into_iter().map(|(device, total)| DeviceTotal {
        device,
        external: true,
        buffers: total.buffers,
        bytes: total.bytes,
        peak_bytes: Some(total.peak),
    });
    on_heap.chain(external).collect()
}
