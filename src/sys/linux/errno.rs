//! Linux: keeps `errno` as the allocator's caller had it.

use std::ffi::c_int;

/// Puts this thread's `errno` back when it is dropped.
pub(crate) struct KeptErrno(*mut c_int, c_int);

impl KeptErrno {
    #[inline]
    pub(crate) fn new() -> Self {
        // SAFETY: the pointer is to this thread's `errno`.
        unsafe { Self(libc::__errno_location(), *libc::__errno_location()) }
    }
}

impl Drop for KeptErrno {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the value cannot leave its thread, so the pointer is still valid.
        unsafe { self.0.write(self.1) };
    }
}
