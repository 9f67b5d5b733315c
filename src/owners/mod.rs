//! Finds who keeps each block alive, by treating the heap as a graph.
//!
//! [`scan`] runs the steps. [`blocks`] lists the nodes, and every word that points into a block is an edge of the
//! [`graph`]. [`roots`] finds the pointers from statics and stacks, and [`root_nodes`] adds them to the graph.
//! [`dominators`] finds what each node keeps alive, [`fold`] groups blocks by their [`kinds`], and [`summary`]
//! picks the rows to show.
//!
//! [`typed`] finds the edges from types instead, which it reads with [`dwarf`]. It names a scan's blocks by field, and it
//! gives the [`answer`] about another process, whose [`memory`] it reads on demand.

#![forbid(unsafe_code)]

#[cfg(feature = "record")]
pub(crate) mod answer;
mod blocks;
#[cfg(feature = "record")]
pub(crate) mod compare;
mod dominators;
#[cfg(all(target_os = "linux", not(miri)))]
mod dwarf;
mod error;
mod fold;
mod found;
mod graph;
mod kept;
mod kinds;
#[cfg(all(target_os = "linux", not(miri)))]
mod memory;
mod places;
mod root_nodes;
mod roots;
mod scan;
mod summary;
mod threads;
mod tracking;
#[cfg_attr(not(all(target_os = "linux", not(miri))), allow(dead_code))]
mod type_names;
#[cfg(all(target_os = "linux", not(miri)))]
#[cfg_attr(not(feature = "control"), allow(dead_code))]
mod typed;
mod variables;

pub(crate) use found::Doubt;
pub use found::{Chain, Holder, Lost, Owner, Retainers};
pub(crate) use kept::Kept;
#[cfg(all(target_os = "linux", not(miri), feature = "record-lean"))]
pub(crate) use places::Places;
pub use scan::retainers;
pub(crate) use scan::scan_from;
pub(crate) use threads::skip_in_scans;
pub use tracking::track_retainers;
#[cfg(all(target_os = "linux", not(miri), feature = "control"))]
pub(crate) use {blocks::Blocks, typed::Frozen, typed::Moment, typed::owners_of};
#[cfg(feature = "record-lean")]
pub(crate) use {scan::untyped_retainers, tracking::is_tracking};
