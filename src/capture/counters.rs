//! Reads the counters, and reads and sets the sampling mode.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{external, labels, tags};
use crate::engine::{self, Counters, Counts, REGISTRY, Who, guarded, sampler};
use crate::model::{Overhead, Sampling, Stats, ThreadStats, largest_first};
use crate::{allocator, symbols, sys};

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
    let engine::Reading { counts, in_use, peak, largest } = engine::read_totals();
    let Counters { num_allocs, num_frees, num_reallocs, bytes_allocated, .. } = counts.all;
    Stats {
        num_allocs,
        num_frees,
        num_reallocs,
        bytes_allocated,
        bytes_in_use: in_use,
        blocks_in_use: counts.all.live_blocks(),
        peak_bytes_in_use: peak,
        largest_alloc_size: largest,
        // While threads run, their counters are read at different moments.
        c: c_share(counts).map(|c| Counters { net_bytes: c.net_bytes.clamp(0, in_use as i64), ..c }),
    }
}

pub(crate) fn c_share(counts: Counts) -> Option<Counters> {
    allocator::malloc::is_counted().then_some(counts.c)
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
    external::reset_peaks();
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
    REGISTRY.set_rate(rate_of(sampling));
}

/// A sampling mode as the engine keeps it.
pub(crate) fn rate_of(sampling: Sampling) -> u64 {
    match sampling {
        Sampling::Every(bytes) => bytes,
        Sampling::All => sampler::ALL,
        Sampling::Off => sampler::OFF,
    }
}

/// The current sampling mode.
///
/// ```
/// heaptally::set_sampling(heaptally::Sampling::Off);
/// assert_eq!(heaptally::sampling(), heaptally::Sampling::Off);
/// ```
pub fn sampling() -> Sampling {
    match REGISTRY.rate() {
        sampler::ALL => Sampling::All,
        sampler::OFF => Sampling::Off,
        bytes => Sampling::Every(bytes),
    }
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
            num_allocs: counts.all.num_allocs,
            num_frees: counts.all.num_frees,
            bytes_allocated: counts.all.bytes_allocated,
            net_bytes: counts.all.net_bytes,
            c: c_share(counts),
        }
    };
    guarded(|guard| {
        let mut rows: Vec<ThreadStats> = engine::counts_by_thread(guard).map(row).collect();
        largest_first(&mut rows, |row| row.bytes_allocated as f64);
        rows
    })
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
    let symbol_bytes = symbols::CACHE_BYTES.load(Relaxed).max(0) as u64;
    Overhead {
        own_bytes: engine::internal_bytes().saturating_sub(symbol_bytes),
        symbol_bytes,
        dropped_blocks: engine::DROPPED_BLOCKS.load(Relaxed),
        dropped_stacks: engine::DROPPED_STACKS.load(Relaxed),
        dropped_tags: tags::DROPPED.load(Relaxed),
        dropped_labels: labels::DROPPED.load(Relaxed),
    }
}
