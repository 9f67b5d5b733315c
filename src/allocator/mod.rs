//! The global allocator, and what each wrapped allocator can tell about its own memory.

mod backend;
mod detect;
#[cfg(all(target_os = "linux", target_env = "gnu", not(miri)))]
mod glibc;
pub(crate) mod install;
#[cfg(feature = "jemalloc")]
mod jemalloc;
#[cfg(all(
    target_os = "linux",
    target_env = "gnu",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(any(miri, target_feature = "crt-static"))
))]
#[path = "malloc/mod.rs"]
pub mod malloc;
#[cfg(not(all(
    target_os = "linux",
    target_env = "gnu",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(any(miri, target_feature = "crt-static"))
)))]
#[path = "no_malloc.rs"]
pub mod malloc;
mod mappings;
#[cfg(all(feature = "mimalloc", not(miri)))]
mod mimalloc;
#[cfg(all(feature = "mimalloc", feature = "record-lean", target_os = "linux", not(miri)))]
mod mimalloc_blocks;
mod tally;

pub use backend::{Backend, Held};
pub use detect::is_installed;
pub(crate) use detect::{Kind, SetupError, global_tally, require_installed, step_aside_if_bypassed};
#[cfg(feature = "jemalloc")]
pub use jemalloc::JemallocBackend;
pub(crate) use mappings::*;
pub use tally::Tally;
