//! Copies the engine's state into the values of `model`.
//!
//! It also keeps what the engine knows only by number or as an opaque label: tag names, tensor descriptions, and
//! buffers outside the heap.

#![forbid(unsafe_code)]

mod buffers;
mod counters;
mod external;
mod fragmentation;
mod labels;
mod resident;
mod snapshot;
mod stack_totals;
mod tags;

pub(crate) use {buffers::*, external::*, labels::*, stack_totals::AllocationMark, tags::*};
pub use {counters::*, fragmentation::*, resident::*, snapshot::*};
