//! How much of what the allocator holds is not in use.

use super::counters::stats;
use crate::engine::{self, RecursionGuard, Sum, TABLE, guarded};
use crate::model::Fragmentation;
use crate::{allocator, sys};

/// Asks the allocator how much memory it holds. `None` if it has no
/// [`Backend`](crate::Backend); mimalloc and glibc 2.33 or later do.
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
        let backend = allocator::global_tally(guard)?.0.backend?;
        let held = backend.held()?;
        let used_bytes = held.in_use.unwrap_or_else(|| stats().bytes_in_use);
        let rounding_bytes = backend.rounded_size(1).map(|_| {
            let mut sum = Sum::default();
            TABLE.for_each_live(|engine::Entry { value: block, .. }| {
                let waste = backend.rounded_size(block.size).map_or(0, |rounded| rounded.saturating_sub(block.size));
                sum += Sum::sample(waste as f64, block.weight.into());
            });
            sum.estimate()
        });
        let resident_bytes = sys::resident().map(|resident| resident.total);
        Some(Fragmentation { held_bytes: held.bytes, used_bytes, rounding_bytes, resident_bytes })
    })
}

/// [`Fragmentation::held_bytes`] alone, which needs no walk over the tracked blocks.
#[allow(dead_code, reason = "only some features report it")]
pub(crate) fn held_bytes(guard: &RecursionGuard) -> Option<u64> {
    Some(allocator::global_tally(guard)?.0.backend?.held()?.bytes)
}
