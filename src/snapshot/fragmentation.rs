//! How much of what the allocator holds is not in use.

use super::Estimate;
use super::estimate::Sum;
use crate::engine::{self, own};
use crate::{sys, tally};

/// The allocator's memory, against the part of it that is in use.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Fragmentation {
    /// What the allocator has taken from the operating system and not given back.
    pub held_bytes: u64,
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
}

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
    let backend = tally::setup()?.backend?;
    own(|| {
        let held = backend.held()?;
        let used_bytes = held.in_use.unwrap_or_else(|| super::stats().bytes_in_use);
        let rounding_bytes = backend.rounded_size(1).map(|_| {
            let mut sum = Sum::default();
            engine::each_live(|engine::Entry { value: record, .. }| {
                let waste = backend.rounded_size(record.size).map_or(0, |rounded| rounded.saturating_sub(record.size));
                sum += Sum::sample(waste as f64, record.weight.into());
            });
            sum.estimate()
        });
        let resident_bytes = sys::resident().map(|resident| resident.total);
        Some(Fragmentation { held_bytes: held.bytes, used_bytes, rounding_bytes, resident_bytes })
    })
}

/// [`Fragmentation::held_bytes`] alone, which needs no walk over the tracked blocks.
#[allow(dead_code, reason = "only some features report it")]
pub(crate) fn held_bytes() -> Option<u64> {
    let backend = tally::setup()?.backend?;
    own(|| backend.held()).map(|held| held.bytes)
}
