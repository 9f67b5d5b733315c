//! How much of what the allocator holds is not in use.

use super::counters::stats;
use crate::allocator::{self, Backend, Held, Kind};
use crate::engine::{Entry, LiveBlock, RecursionGuard, Source, Sum, TABLE, guarded};
use crate::model::{Fragmentation, Stats};
use crate::sys;

/// Asks the allocator how much memory it holds. `None` if it has no
/// [`Backend`](crate::Backend); mimalloc and glibc 2.33 or later do.
///
/// Over glibc, this call locks the allocator while it walks every free chunk, which takes seconds if there are
/// millions. The logger, the recorder and metrics never do that.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// if let Some(heap) = heaptally::fragmentation() {
///     println!("{:.0}% of {} bytes unused", 100.0 * heap.ratio(), heap.held_bytes);
/// }
/// # }
/// ```
pub fn fragmentation() -> Option<Fragmentation> {
    guarded(|guard| {
        let backend = backend(guard)?;
        Some(describe(guard, backend, backend.held()?))
    })
}

/// As [`fragmentation`], from the figure that is safe to ask for periodically.
pub(crate) fn periodic_fragmentation(guard: &RecursionGuard) -> Option<Fragmentation> {
    let backend = backend(guard)?;
    Some(describe(guard, backend, backend.held_without_stalling()?))
}

/// [`Fragmentation::held_bytes`] alone, from the figure that is safe to ask for periodically.
#[allow(dead_code, reason = "only some features report it")]
pub(crate) fn held_bytes(guard: &RecursionGuard) -> Option<u64> {
    Some(backend(guard)?.held_without_stalling()?.bytes)
}

fn backend(guard: &RecursionGuard) -> Option<&'static dyn Backend> {
    allocator::global_tally(guard)?.0.backend
}

fn describe(guard: &RecursionGuard, backend: &dyn Backend, held: Held) -> Fragmentation {
    // Only the C library's allocator also has C's blocks.
    let has_c = allocator::global_tally(guard).is_some_and(|(setup, _)| setup.kind == Kind::Malloc);
    let live = |stats: Stats| if has_c { stats.bytes_in_use } else { stats.rust().net_bytes as u64 };
    let used_bytes = held.in_use.unwrap_or_else(|| live(stats()));
    let rounding_bytes = backend.rounded_size(1).map(|_| {
        let mut sum = Sum::default();
        let is_rusts = |entry: &Entry<LiveBlock>| entry.value.stack.source() == Source::Rust;
        TABLE.for_each_live_where(is_rusts, |Entry { value: block, .. }| {
            let waste = backend.rounded_size(block.size).map_or(0, |rounded| rounded.saturating_sub(block.size));
            sum += Sum::sample(waste as f64, block.weight.into());
        });
        sum.estimate()
    });
    let (of_allocator, process) = (backend.resident(), sys::resident());
    Fragmentation {
        held_bytes: held.bytes,
        held_resident_bytes: of_allocator
            .map(|bytes| bytes.min(held.bytes).min(process.map_or(u64::MAX, |it| it.anonymous))),
        used_bytes,
        rounding_bytes,
        resident_bytes: process.map(|process| process.total),
    }
}
