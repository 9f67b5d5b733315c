//! Buffers and handles that never pass through the allocator.
//!
//! They are registered by hand, and kept apart from every heap figure.
//! Call these functions inside `own`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::cold::Boundary;
use super::label::{self, Label};
use super::lock::Lock;
use super::record::{self, Record};
use super::table::Entry;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Buffer,
    Handle,
}

const MOST_DEVICES: usize = 1024;
const OTHER: &str = "(other)";

/// The external buffers on one device.
#[derive(Clone, Copy, Default)]
pub(crate) struct Device {
    pub(crate) buffers: u64,
    pub(crate) bytes: u64,
    pub(crate) peak: u64,
}

pub(super) struct Registered {
    next: usize,
    records: BTreeMap<(Kind, usize), Record>,
    devices: BTreeMap<String, Device>,
}

pub(super) static REGISTERED: Lock<Registered> =
    Lock::new(Registered { next: 0, records: BTreeMap::new(), devices: BTreeMap::new() });

/// Returns the number to retire it by.
pub(crate) fn register(kind: Kind, size: usize, mut label: Label, boundary: Boundary) -> usize {
    // Past either cap the buffer still counts, under no name or no device of its own.
    if !REGISTERED.with(|it| it.devices.len() < MOST_DEVICES || it.devices.contains_key(&label.device)) {
        label::count_dropped();
        label.device = OTHER.to_owned();
    }
    if !label.admit() {
        label = Label { name: OTHER.to_owned(), device: label.device, ..Label::default() };
    }
    let device = label.device.clone();
    let record = Record { weight: 1.0, ..record::labelled(size, Arc::new(label), boundary) };
    REGISTERED.with(|registered| {
        registered.next += 1;
        registered.records.insert((kind, registered.next), record);
        if kind == Kind::Buffer {
            let device = registered.devices.entry(device).or_default();
            device.buffers += 1;
            device.bytes = device.bytes.wrapping_add(size as u64);
            device.peak = device.peak.max(device.bytes);
        }
        registered.next
    })
}

pub(crate) fn retire(kind: Kind, number: usize) {
    REGISTERED.with(|registered| {
        let Some(record) = registered.records.remove(&(kind, number)) else { return };
        if let Some(device) =
            record.label.filter(|_| kind == Kind::Buffer).and_then(|label| registered.devices.get_mut(&label.device))
        {
            device.buffers -= 1;
            device.bytes = device.bytes.wrapping_sub(record.size as u64);
        }
    });
}

/// The live records of one kind. Each has its number for an address.
pub(crate) fn entries(kind: Kind) -> Vec<Entry<Record>> {
    let entry = |(&(_, address), record): (&(Kind, usize), &Record)| Entry { address, era: 0, value: record.clone() };
    REGISTERED.with(|registered| registered.records.range((kind, 0)..(kind, usize::MAX)).map(entry).collect())
}

pub(crate) fn devices() -> BTreeMap<String, Device> {
    REGISTERED.with(|registered| registered.devices.clone())
}

pub(super) fn reset_peaks() {
    REGISTERED.with(|registered| registered.devices.values_mut().for_each(|device| device.peak = device.bytes));
}
