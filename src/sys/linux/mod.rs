//! The Linux versions of the functions that `portable.rs` offers elsewhere.

#[cfg(feature = "record-lean")]
pub(crate) mod child;
mod errno;
mod memory;
mod modules;
mod pages;
#[cfg(feature = "record-lean")]
pub(crate) mod socket;
mod threads;

use std::ffi::OsString;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStringExt;

#[allow(unused_imports, reason = "only the `malloc` family needs it")]
pub(crate) use errno::KeptErrno;
pub(crate) use {memory::*, modules::*, pages::*, threads::*};

/// Nanoseconds on a clock that never goes back.
pub(crate) fn now() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC)
}

#[inline]
fn read_clock(clock: libc::clockid_t) -> u64 {
    let mut time = MaybeUninit::<libc::timespec>::zeroed();
    // SAFETY: the pointer is to a local, and all zeros is a valid `timespec`.
    let time = unsafe {
        libc::clock_gettime(clock, time.as_mut_ptr());
        time.assume_init()
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Whether the program runs with rights that its caller lacks.
pub(crate) fn is_privileged() -> bool {
    // SAFETY: `getauxval` only returns a number.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The arguments that the kernel started the process with. Valgrind and the loader hide their own from the program,
/// and Valgrind also from `/proc/self`. Allocates.
pub(crate) fn real_arguments() -> Vec<OsString> {
    let text = std::fs::read("/proc/thread-self/cmdline").unwrap_or_default();
    text.split_inclusive(|&byte| byte == 0).map(|word| OsString::from_vec(word[..word.len() - 1].to_vec())).collect()
}

/// The processor time that the calling thread has used.
#[cfg(feature = "record-lean")]
pub(crate) fn thread_time() -> std::time::Duration {
    std::time::Duration::from_nanos(read_clock(libc::CLOCK_THREAD_CPUTIME_ID))
}
