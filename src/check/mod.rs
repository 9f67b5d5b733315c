//! Checks that fail a test: leaks and budgets.

#![forbid(unsafe_code)]

mod budget;
mod child;
mod leak;
mod parent;
mod protocol;
mod rounds;
mod settle;
mod steady;

pub(crate) use child::prepare_child;
pub use leak::Leak;
pub use parent::{LeakTest, run_leak_test};
pub use steady::{Steady, assert_steady};
