//! The plain values that the rest of heaptally passes around. Nothing here reads the engine's state.

#![forbid(unsafe_code)]

mod buffer;
mod estimate;
mod histogram;
mod numbering;
mod profile;
mod resident;
mod site;
mod snapshot;
mod sort;
mod stats;
mod tensor_info;

pub use {
    buffer::*, estimate::*, histogram::*, profile::*, resident::*, site::*, snapshot::*, stats::*, tensor_info::*,
};
pub(crate) use {numbering::*, sort::*};
