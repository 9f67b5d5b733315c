//! Finds who keeps each block alive, by treating the heap as a graph.
//!
//! [`scan`] runs the steps. [`blocks`] lists the nodes, and every word that points into a block is an edge of the
//! [`graph`]. [`roots`] finds the pointers from statics and stacks, and [`root_nodes`] adds them to the graph.
//! [`dominators`] finds what each node keeps alive, [`fold`] groups blocks by their [`kinds`], and [`summary`]
//! picks the rows to show.

#![forbid(unsafe_code)]

mod blocks;
mod dominators;
mod error;
mod fold;
mod found;
mod graph;
mod kept;
mod kinds;
mod root_nodes;
mod roots;
mod scan;
mod summary;
mod threads;
mod tracking;
mod variables;

pub(crate) use found::Doubt;
pub use found::{Chain, Holder, Lost, Owner, Retainers};
pub(crate) use kept::Kept;
pub use scan::retainers;
pub(crate) use scan::scan_from;
pub(crate) use threads::skip_in_scans;
#[cfg(feature = "record-lean")]
pub(crate) use tracking::is_tracking;
pub use tracking::track_retainers;
