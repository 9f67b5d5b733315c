//! Checks that fail a test: leaks, budgets and benchmark baselines.

#![forbid(unsafe_code)]

#[cfg(feature = "bench")]
pub mod bench;
mod budget;
mod c_runtime;
mod child;
#[cfg(feature = "criterion")]
pub mod criterion;
mod idle;
mod leak;
mod leak_test;
mod parent;
mod protocol;
mod rounds;
mod runner;
mod steady;
mod steady_async;

pub(crate) use child::prepare_child;
pub use leak::Leak;
pub use leak_test::LeakTest;
pub use parent::run_leak_test;
pub use steady::{Steady, assert_steady};
pub use steady_async::assert_steady_async;
