//! Makes the engine's fork handlers the innermost ones, so that all others may call `malloc`.
//!
//! The handlers that were registered first run closest to the fork. A shared library registers its own before our
//! constructor runs, so we stand in for the function behind `pthread_atfork`, and go first.

use std::cell::Cell;
use std::ffi::{CStr, c_void};

use super::next::{self, Handler};
use crate::engine::{self, STREAM_LOCK};
use crate::sys;

thread_local! {
    /// Set while glibc may grow its list of handlers. It holds a lock then that a forking thread takes after the engine's,
    /// so the list goes straight to glibc, and is never counted.
    pub(super) static IS_REGISTERING: Cell<bool> = const { Cell::new(false) };
}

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
    // SAFETY: the functions are found, and the arguments are passed on unchanged.
    let register = || unsafe { next::REGISTER_ATFORK.get()(before, parent, child, module) };
    if !next::is_counted() {
        return register();
    }
    if STREAM_LOCK.get().is_none() {
        find_stream_lock();
    }
    // Registering ours comes back here.
    engine::register_fork_handlers();
    register_uncounted(&register)
}

/// The guard sends each call of the family to the cold path, which reads the flag.
fn register_uncounted(register: &dyn Fn() -> i32) -> i32 {
    IS_REGISTERING.set(true);
    let code = engine::guarded(|_| register());
    IS_REGISTERING.set(false);
    code
}

fn find_stream_lock() {
    let function = |name: &CStr| {
        // SAFETY: each of the three takes nothing and returns nothing, and is made for use around a fork.
        Some(unsafe { std::mem::transmute::<*mut c_void, extern "C" fn()>(sys::optional_function(name)?.as_ptr()) })
    };
    if let [Some(lock), Some(unlock), Some(reset)] =
        [c"_IO_list_lock", c"_IO_list_unlock", c"_IO_list_resetlock"].map(function)
    {
        let _ = STREAM_LOCK.set([lock, unlock, reset]);
    }
}
