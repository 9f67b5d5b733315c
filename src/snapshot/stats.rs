//! The counters and the sampling mode.

use std::sync::Arc;

use crate::engine::{self, Counts, Who, own, sampler};
use crate::sys;

/// The process's counters. Sizes are those requested, and a `realloc` is one
/// free and one allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Allocations so far.
    pub num_allocs: u64,
    /// Frees so far.
    pub num_frees: u64,
    /// How many of those pairs were a `realloc`.
    pub num_reallocs: u64,
    /// Bytes ever allocated.
    pub bytes_allocated: u64,
    /// Bytes allocated and not yet freed.
    pub bytes_in_use: u64,
    /// Blocks allocated and not yet freed.
    pub blocks_in_use: u64,
    /// The most bytes in use at once, since the start or the last [`reset_peak`].
    pub peak_bytes_in_use: u64,
    /// The largest single allocation so far.
    pub largest_alloc_size: u64,
}

/// Reads the counters. It allocates nothing and resolves no symbols.
///
/// They are exact whenever no thread is in the middle of an allocation, and
/// all zero if heaptally is not [installed](crate::is_installed).
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// let before = heaptally::stats();
/// drop(std::hint::black_box(Box::new(7_u64)));
/// assert_eq!(heaptally::stats().bytes_allocated - before.bytes_allocated, 8);
/// # }
/// ```
pub fn stats() -> Stats {
    let engine::Totals { counts, in_use, peak, largest } = engine::totals();
    Stats {
        num_allocs: counts.allocs,
        num_frees: counts.frees,
        num_reallocs: counts.reallocs,
        bytes_allocated: counts.allocated,
        bytes_in_use: in_use,
        blocks_in_use: counts.allocs.saturating_sub(counts.frees),
        peak_bytes_in_use: peak,
        largest_alloc_size: largest,
    }
}

/// Lowers the peak to the bytes now in use, and moves the
/// [`peak_snapshot`](crate::peak_snapshot) to this moment.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// heaptally::reset_peak();
/// drop(std::hint::black_box(vec![0_u8; 5000]));
/// let stats = heaptally::stats();
/// assert_eq!(stats.peak_bytes_in_use - stats.bytes_in_use, 5000);
/// # }
/// ```
pub fn reset_peak() {
    engine::reset_peak();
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
    /// No others.
    Off,
}

impl Default for Sampling {
    /// One block in every 512 KiB.
    fn default() -> Self {
        Self::Every(sampler::DEFAULT_RATE)
    }
}

/// Changes which blocks are tracked. It holds on every thread as soon as it
/// returns. Blocks that are already tracked keep their weight. A leak test or
/// a benchmark tracks every block for as long as it runs, whatever is set here.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// heaptally::set_sampling(heaptally::Sampling::All);
/// let tiny = std::hint::black_box(Box::new([0_u8; 3]));
/// assert!(heaptally::snapshot().buffers().iter().any(|buffer| buffer.size() == 3));
/// # }
/// ```
pub fn set_sampling(sampling: Sampling) {
    engine::set_rate(match sampling {
        Sampling::Every(bytes) => bytes,
        Sampling::All => sampler::ALL,
        Sampling::Off => sampler::OFF,
    });
}

/// The current sampling mode.
///
/// ```
/// heaptally::set_sampling(heaptally::Sampling::Off);
/// assert_eq!(heaptally::sampling(), heaptally::Sampling::Off);
/// ```
pub fn sampling() -> Sampling {
    match engine::rate() {
        sampler::ALL => Sampling::All,
        sampler::OFF => Sampling::Off,
        bytes => Sampling::Every(bytes),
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
}

/// The counters by thread, most bytes allocated first. The rows add up to [`stats`].
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// for thread in heaptally::threads() {
///     println!("{:?}: {} bytes", thread.name, thread.bytes_allocated);
/// }
/// # }
/// ```
pub fn threads() -> Vec<ThreadStats> {
    let row = |(who, counts): (Who, Counts)| {
        let (name, id, threads) = match who {
            Who::Running { id } => (sys::thread_name(id), Some(id.into()), 1),
            Who::Exited { name, threads } => (name.text(), None, threads),
        };
        ThreadStats {
            name: name.map(Arc::from),
            id,
            threads,
            num_allocs: counts.allocs,
            num_frees: counts.frees,
            bytes_allocated: counts.allocated,
            net_bytes: counts.net,
        }
    };
    own(|| {
        let mut rows: Vec<ThreadStats> = engine::threads().map(row).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.bytes_allocated));
        rows
    })
}

/// What heaptally costs in memory, and what it had no memory for.
/// None of these bytes are in any other figure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overhead {
    /// Tables, stacks, and the snapshots and reports that are still alive.
    pub own_bytes: u64,
    /// Caches of debug information. They fill when a site is first shown, and stay.
    pub symbol_bytes: u64,
    /// Blocks that were to be tracked and were not. They are still counted.
    pub dropped_blocks: u64,
    /// Blocks that were tracked without their stack, for want of memory or of stack space.
    pub dropped_stacks: u64,
    /// Scopes whose tag was one too many, and became `(other)`.
    pub dropped_tags: u64,
    /// Tensor labels that there was no room for.
    pub dropped_labels: u64,
}

/// Reads heaptally's own memory use.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// assert!(heaptally::overhead().own_bytes < 2 << 20);
/// # }
/// ```
pub fn overhead() -> Overhead {
    let (dropped_blocks, dropped_stacks) = engine::dropped();
    let symbol_bytes = super::symbols::cache_bytes();
    Overhead {
        own_bytes: engine::own_bytes().saturating_sub(symbol_bytes),
        symbol_bytes,
        dropped_blocks,
        dropped_stacks,
        dropped_tags: super::tags::dropped(),
        dropped_labels: engine::dropped_labels(),
    }
}
