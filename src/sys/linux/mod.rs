//! The Linux versions of the functions that `portable.rs` offers elsewhere.

mod memory;
mod modules;
mod threads;

use std::mem::MaybeUninit;

pub(crate) use {memory::*, modules::*, threads::*};

/// Nanoseconds on a clock that never goes back.
pub(crate) fn now() -> u64 {
    let mut time = MaybeUninit::<libc::timespec>::zeroed();
    // SAFETY: the pointer is to a local, and all zeros is a valid `timespec`.
    let time = unsafe {
        libc::clock_gettime(libc::CLOCK_MONOTONIC, time.as_mut_ptr());
        time.assume_init()
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Whether the program runs with rights that its caller lacks.
pub(crate) fn is_privileged() -> bool {
    // SAFETY: `getauxval` only returns a number.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}
