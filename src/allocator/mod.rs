//! The global allocator, and what each wrapped allocator can tell about its own memory.

mod backend;
mod detect;
#[cfg(all(target_os = "linux", target_env = "gnu", not(miri)))]
mod glibc;
pub(crate) mod install;
#[cfg(feature = "jemalloc")]
mod jemalloc;
#[cfg(all(feature = "mimalloc", not(miri)))]
mod mimalloc;
#[cfg(all(feature = "mimalloc", feature = "record-lean", target_os = "linux", not(miri)))]
mod mimalloc_blocks;
mod tally;

pub use backend::{Backend, Held};
pub use detect::is_installed;
pub(crate) use detect::{SetupError, global_tally, require_installed, step_aside_if_bypassed};
#[cfg(feature = "jemalloc")]
pub use jemalloc::JemallocBackend;
pub use tally::Tally;
