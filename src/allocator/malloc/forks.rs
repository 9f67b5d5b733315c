//! Makes the engine's fork handlers the innermost ones, so that all others may call `malloc`.
//!
//! The handlers that were registered first run closest to the fork. A shared library registers its own before our
//! constructor runs, so we stand in for the function behind `pthread_atfork`, and go first.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use super::next::{self, Handler};
use crate::{engine, sys};

/// Stands in for glibc's `__register_atfork`.
///
/// # Safety
/// As that function.
#[allow(clippy::extra_unused_type_parameters, reason = "as in `calls`")]
pub unsafe extern "C" fn register_atfork<T>(
    before: Handler,
    parent: Handler,
    child: Handler,
    module: *mut c_void,
) -> i32 {
    if !next::is_found() {
        return libc::ENOMEM;
    }
    // Registering ours comes back here.
    if next::may_count() {
        engine::register_fork_handlers();
    }
    // SAFETY: the arguments are passed on unchanged.
    let code = unsafe { next::REGISTER_ATFORK.get()(before, parent, child, module) };
    static LOCKS_STREAMS: AtomicBool = AtomicBool::new(false);
    if next::may_count() && !LOCKS_STREAMS.swap(true, Ordering::Relaxed) {
        lock_streams_first();
    }
    code
}

/// After all handlers, glibc's `fork` locks its list of streams. The holder of that lock may be waiting for a thread that
/// is in `malloc`, and so for the engine's locks. The lock is recursive, so we take it before those.
fn lock_streams_first() {
    let function = |name: &CStr| {
        // SAFETY: each of the three takes nothing and returns nothing, and is made for use around a fork.
        sys::optional_function(name)
            .map(|it| unsafe { std::mem::transmute::<*mut c_void, extern "C" fn()>(it.as_ptr()) })
    };
    if let [Some(lock), Some(unlock), Some(reset)] =
        [c"_IO_list_lock", c"_IO_list_unlock", c"_IO_list_resetlock"].map(function)
    {
        sys::at_fork(lock, unlock, reset);
    }
}
