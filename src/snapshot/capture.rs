//! Copies the engine's state into plain values. No symbols are resolved here.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ptr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use super::estimate::{Amount, Sum};
use super::{Buffer, Histogram, Snapshot, Stack, TensorInfo, tags};
use crate::engine::external::{self, Kind};
use crate::engine::{self, Entry, Record, StackNode, own};
use crate::sys;

/// Takes a snapshot of the heap. Its memory is in none of the figures.
///
/// See [`Snapshot`] for an example.
pub fn snapshot() -> Snapshot {
    snapshot_of(|_| true)
}

/// A snapshot that holds only the `wanted` blocks.
pub(crate) fn snapshot_of(wanted: impl Fn(&Record) -> bool) -> Snapshot {
    own(|| Capture::live(wanted).finish(None))
}

/// The heap as it stood at or near its peak, since the start or the last
/// [`reset_peak`](crate::reset_peak). `None` before anything is allocated.
///
/// [`Snapshot::share_of_peak`] says how near.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// drop(std::hint::black_box(vec![0_u8; 8 << 20]));
/// let at_peak = heaptally::peak_snapshot().unwrap();
/// assert_eq!(at_peak.buffers()[0].size(), 8 << 20);
/// assert!(at_peak.share_of_peak() > 0.99);
/// # }
/// ```
pub fn peak_snapshot() -> Option<Snapshot> {
    peak_snapshot_of(|_| true)
}

/// A peak snapshot that holds only the `wanted` blocks.
pub(crate) fn peak_snapshot_of(wanted: impl Fn(&Record) -> bool) -> Option<Snapshot> {
    own(|| {
        let mut capture = Capture::default();
        let mark = engine::each_at_peak(|entry, mark| {
            if wanted(&entry.value) {
                capture.add(entry, mark.era);
            }
        });
        (mark.era > 0).then(|| capture.finish(Some(mark)))
    })
}

/// The live blocks that have a label, largest first.
pub(crate) fn labelled_buffers() -> Vec<Buffer> {
    own(|| Capture::live(|record| record.label.is_some()).take_buffers(sys::now()))
}

/// The live external buffers or handles, largest and then oldest first.
pub(crate) fn registered(kind: Kind) -> Vec<Buffer> {
    registered_at(kind, sys::now())
}

fn registered_at(kind: Kind, time: u64) -> Vec<Buffer> {
    own(|| {
        let mut capture = Capture::default();
        external::entries(kind).into_iter().for_each(|entry| capture.add(entry, u64::MAX));
        capture.take_buffers(time).into_iter().map(|buffer| Buffer { external: true, ..buffer }).collect()
    })
}

#[derive(Default)]
struct Capture {
    stacks: HashMap<*const StackNode, Arc<Stack>>,
    tags: HashMap<u16, Option<Arc<str>>>,
    buffers: Vec<Buffer>,
}

impl Capture {
    fn live(wanted: impl Fn(&Record) -> bool) -> Self {
        let mut capture = Self::default();
        engine::each_live(|entry| {
            if wanted(&entry.value) {
                capture.add(entry, u64::MAX);
            }
        });
        capture
    }

    fn stack(&mut self, node: &'static StackNode) -> Arc<Stack> {
        self.stacks.entry(ptr::from_ref(node)).or_insert_with(|| Arc::new(Stack::new(node.addresses))).clone()
    }

    /// Adds a block as it stood when `era` began. A label from before then
    /// made its tracking certain; with a later one it was still a sample.
    fn add(&mut self, entry: Entry<Record>, era: u64) {
        let record = entry.value;
        let is_certain = record.label.as_ref().is_some_and(|label| label.era < era);
        let buffer = Buffer {
            address: entry.address as u64,
            size: record.size as u64,
            born: record.born,
            age: 0,
            weight: if is_certain { 1.0 } else { record.weight.max(1.0) },
            thread: record.thread,
            stack: self.stack(record.stack),
            tensor: record.label.map(TensorInfo),
            seen_at_label: record.weight == 0.0,
            external: false,
            tag: self.tags.entry(record.context.tag).or_insert_with_key(|&tag| tags::name(tag)).clone(),
        };
        self.buffers.push(buffer);
    }

    fn take_buffers(&mut self, time: u64) -> Vec<Buffer> {
        let mut buffers = std::mem::take(&mut self.buffers);
        for buffer in &mut buffers {
            buffer.age = time.saturating_sub(buffer.born);
        }
        buffers.sort_unstable_by_key(|buffer| (Reverse(buffer.size), buffer.born));
        buffers
    }

    fn finish(mut self, mark: Option<engine::Mark>) -> Snapshot {
        let (time, stats) = (mark.map_or_else(sys::now, |mark| mark.time), super::stats());
        let mut allocated = Vec::new();
        engine::each_stack(|node| {
            let sum = |(value, variance): (f64, f64)| Sum { value, variance };
            let totals = node.allocated();
            if totals.blocks.0 > 0.0 {
                allocated.push((self.stack(node), Amount { bytes: sum(totals.bytes), blocks: sum(totals.blocks) }));
            }
        });
        let buffers = self.take_buffers(time);
        Snapshot {
            time,
            date: SystemTime::now() - Duration::from_nanos(sys::now().saturating_sub(time)),
            program: None,
            installed: crate::tally::is_installed() || stats.num_allocs > 0,
            at_peak: mark.is_some(),
            bytes_in_use: mark.map_or(stats.bytes_in_use, |mark| mark.bytes.max(0) as u64),
            stats,
            sampling: super::sampling(),
            overhead: super::overhead(),
            threads: super::threads(),
            devices: super::devices::totals(&buffers),
            buffers,
            external: if mark.is_none() { registered_at(Kind::Buffer, time) } else { Vec::new() },
            handles: if mark.is_none() { registered_at(Kind::Handle, time) } else { Vec::new() },
            allocated,
            sizes: Histogram::from_units(engine::SIZES.read()),
            lifetimes: Histogram::from_units(engine::LIFETIMES.read()),
            sites: OnceLock::new(),
            all_sites: OnceLock::new(),
        }
    }
}
