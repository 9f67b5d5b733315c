//! Walks the heap by the types in the debug information, and names each block after the field that holds it.
//!
//! A type's [`shape`] says where its pointers are. [`shapes`] works that out from the layout, or from one of the
//! [`rules`] for containers. [`spans`] reads which memory a pointer or a container means.
//!
//! The [`walk`] starts at the [`roots`] and the [`tasks`], and claims each block of the [`heap`] once, with one of the
//! [`labels`]. Its [`queue`] has the surest pointers first, so a stale one finds its block taken. [`follow`] goes through
//! a value, [`check`] tests one that may be dead, and [`guess`] goes on where types run out. [`retained`] then folds the
//! dominator tree, and [`rows`] writes the answer.

mod check;
mod follow;
#[cfg(feature = "control")]
mod frozen;
mod guess;
mod heap;
mod labels;
mod queue;
#[cfg(feature = "control")]
mod retained;
mod roots;
#[cfg(feature = "control")]
mod rows;
mod rules;
mod run;
#[cfg(feature = "control")]
mod samples;
mod shape;
mod shapes;
mod spans;
mod tasks;
mod walk;

#[cfg(feature = "control")]
pub(crate) use frozen::{Frozen, Moment, owners_of};
pub(super) use run::fields_of;
