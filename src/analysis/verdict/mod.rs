//! Decides whether memory keeps growing, and which code is responsible. docs/verdicts.md explains the method.
//!
//! [`Judge`] takes one snapshot after another. `totals` asks whether the exact totals grow. `history` keeps each
//! stack's blocks and sizes, `growth` tests one group of stacks, `search` picks the groups from the call tree, and
//! `suspect` merges those that grow together. `lone` judges one snapshot by itself. `parts` judges the parts of
//! resident memory, and `burst` finds the lines behind free pages.

mod burst;
mod curve;
mod growth;
mod history;
mod judge;
mod lone;
mod outcome;
mod parts;
mod search;
mod suspect;
mod totals;

#[cfg(all(target_os = "linux", not(miri), feature = "control"))]
pub(crate) use lone::growth_among;
pub use outcome::{Growth, Outcome, PartVerdict, Verdict};
pub use suspect::Suspect;
pub(crate) use {judge::*, totals::Total};
