//! The counters, the sampling mode and other totals, as plain values.

use std::sync::Arc;

use super::Estimate;
use crate::engine::{Counters, Source, sampler};

/// The process's counters. Rust's sizes are those requested, and a `realloc` is one free and one allocation. Under
/// `install!(malloc)` they include C's blocks, and [`of`](Self::of) splits them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Allocations so far.
    pub num_allocs: u64,
    /// Frees so far.
    pub num_frees: u64,
    /// Reallocations so far. Each is also counted as one allocation and one free.
    pub num_reallocs: u64,
    /// Bytes ever allocated.
    pub bytes_allocated: u64,
    /// Bytes allocated and not yet freed.
    pub bytes_in_use: u64,
    /// Blocks allocated and not yet freed.
    pub blocks_in_use: u64,
    /// The most bytes in use at once, since the start or the last [`reset_peak`](crate::reset_peak).
    pub peak_bytes_in_use: u64,
    /// The largest single allocation so far.
    pub largest_alloc_size: u64,
    pub(crate) c: Option<Counters>,
}

impl Stats {
    /// The share of one source. It is `None` for C unless C's allocations are counted. To split the peak, use
    /// [`Snapshot::only`](crate::Snapshot::only).
    pub fn of(&self, source: Source) -> Option<Counters> {
        let Self { num_allocs, num_frees, num_reallocs, bytes_allocated, .. } = *self;
        let net_bytes = self.bytes_in_use as i64;
        Counters { num_allocs, num_frees, num_reallocs, bytes_allocated, net_bytes }.share(self.c, source)
    }

    pub(crate) fn rust(&self) -> Counters {
        self.of(Source::Rust).unwrap_or_default()
    }

    /// C's bytes in use, if they are counted.
    pub(crate) fn c_bytes(&self) -> Option<u64> {
        self.c.map(|c| c.net_bytes.max(0) as u64)
    }
}

/// Which blocks are tracked, that is, remembered with their stack and age.
///
/// Blocks of 64 KiB and more and labelled tensors are tracked in every mode,
/// and the counters are exact in every mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sampling {
    /// On average one block for this many bytes allocated. Zero means `All`.
    Every(u64),
    /// Every block. Figures by site, and the peak, are then exact.
    All,
    /// Only large blocks and labelled tensors.
    Off,
}

impl Default for Sampling {
    /// One block in every 512 KiB.
    fn default() -> Self {
        Self::Every(sampler::DEFAULT_RATE)
    }
}

/// The counters of one running thread, or of the exited threads that had one name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ThreadStats {
    /// The name that the operating system has: on Linux, its first 15 bytes.
    pub name: Option<Arc<str>>,
    /// The id of a running thread, as in [`Buffer::thread_id`](crate::Buffer::thread_id).
    /// `None` for exited ones.
    pub id: Option<u64>,
    /// How many threads this row sums.
    pub threads: u64,
    /// Allocations made by the thread.
    pub num_allocs: u64,
    /// Frees made by the thread, whoever allocated the block.
    pub num_frees: u64,
    /// Bytes ever allocated by the thread.
    pub bytes_allocated: u64,
    /// Those bytes less the bytes that it freed. Negative for a consumer.
    pub net_bytes: i64,
    /// C's share of these figures, if C's allocations are counted.
    pub c: Option<Counters>,
}

/// What heaptally costs in memory, and what it had no memory for.
/// None of these bytes are in any other figure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overhead {
    /// Tables, stacks, and the snapshots and reports that are still alive.
    pub own_bytes: u64,
    /// Caches of debug information. They fill when a site is first shown, and shrink after each report.
    pub symbol_bytes: u64,
    /// Blocks that were to be tracked and were not. They are still counted.
    pub dropped_blocks: u64,
    /// Blocks that were tracked without their stack, for want of memory or of stack space.
    pub dropped_stacks: u64,
    /// Scopes whose tag became `(other)`, because there were too many names.
    pub dropped_tags: u64,
    /// Tensor labels that there was no room for.
    pub dropped_labels: u64,
}

/// The allocator's memory, against the part of it that is in use.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Fragmentation {
    /// What the allocator has taken from the operating system and not given back.
    pub held_bytes: u64,
    /// How much of the allocator's memory is in physical memory, if that is known. The rest costs only addresses.
    pub held_resident_bytes: Option<u64>,
    /// The part in use: heaptally's live bytes, or the allocator's own count
    /// if it also serves C code, as glibc's does.
    pub used_bytes: u64,
    /// Of the unused bytes, those lost by rounding requests up to a block size.
    /// The rest are free blocks and the allocator's metadata. `None` if the
    /// allocator does not tell.
    pub rounding_bytes: Option<Estimate>,
    /// The process's resident size, for comparison. It is no part of the
    /// ratio: it includes code and stacks, and leaves out untouched pages.
    pub resident_bytes: Option<u64>,
}

impl Fragmentation {
    /// The bytes held and not in use.
    pub fn unused_bytes(&self) -> u64 {
        self.held_bytes.saturating_sub(self.used_bytes)
    }

    /// Unused bytes over held bytes, from 0 to 1. A nearly empty heap reads
    /// close to 1, so look at the bytes too.
    pub fn ratio(&self) -> f64 {
        self.unused_bytes() as f64 / self.held_bytes.max(1) as f64
    }

    /// The allocator's resident bytes that are not in use, which is the physical memory that is wasted. It errs low
    /// if the program has blocks that it has not written.
    pub fn unused_resident_bytes(&self) -> Option<u64> {
        Some(self.held_resident_bytes?.saturating_sub(self.used_bytes))
    }
}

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

/// The live memory that was allocated under one [tag](crate::tag).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TagTotal {
    /// The tag.
    pub name: Arc<str>,
    /// Its bytes: exact under `Sampling::All`.
    pub live_bytes: Estimate,
    /// Its blocks.
    pub live_blocks: Estimate,
}

impl DeviceTotal {
    pub(crate) fn empty(device: &str, external: bool) -> Self {
        Self { device: device.to_owned(), external, buffers: 0, bytes: 0, peak_bytes: None }
    }
}
