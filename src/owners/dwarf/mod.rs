//! Reads types and variables from a program's debug information.
//!
//! One pass makes an [`index`]. The rest is read on demand: [`types`], the [`locations`] of variables, and the locals of
//! the [`frames`] on a stack.

pub(super) mod frames;
pub(super) mod index;
pub(super) mod locations;
pub(super) mod types;
