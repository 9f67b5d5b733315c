//! Captures the calling thread's stack as raw return addresses, and interns it.

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
#[path = "fast/mod.rs"]
mod method;
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), not(miri))))]
#[path = "portable.rs"]
mod method;

pub(super) use method::{STATIC_BYTES, capture, prepare};

/// Deeper stacks keep their innermost frames.
const MOST_FRAMES: usize = 128;
