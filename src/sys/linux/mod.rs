//! The Linux versions of the functions that `portable.rs` offers elsewhere.

#[cfg(feature = "record-lean")]
pub(crate) mod child;
mod clock;
mod errno;
mod memory;
mod modules;
mod pages;
#[cfg(feature = "record-lean")]
pub(crate) mod socket;
mod threads;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

#[allow(unused_imports, reason = "only the `malloc` family needs it")]
pub(crate) use errno::KeptErrno;
pub(crate) use {clock::*, memory::*, modules::*, pages::*, threads::*};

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
