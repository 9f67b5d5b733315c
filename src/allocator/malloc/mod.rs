//! Counts C's allocations, by standing in for glibc's `malloc` and its family.
//!
//! `symbols` has the macro that puts the family's names into the program. Each name jumps to a function in `calls`,
//! which passes the call on to the function that `next` has found, and counts the block. A program that does not use
//! the macro links none of this.

pub mod calls;
mod chunk;
mod forks;
mod next;
mod symbols;
mod uncounted;

pub(crate) use chunk::block_size_at;
pub use forks::register_atfork;
pub(super) use next::at_start;
pub(crate) use next::is_counted;
pub use uncounted::Uncounted;
