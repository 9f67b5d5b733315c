//! Fork, exit, signals and standard error: the same on every Unix.

/// Registers functions to run before and after every `fork`.
pub(crate) fn at_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    #[cfg(all(unix, not(miri)))]
    // SAFETY: the functions are safe to call at any time and stay loaded.
    unsafe {
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child))
    };
    #[cfg(not(all(unix, not(miri))))]
    let _ = (before, in_parent, in_child);
}

/// Registers `hook` to run when `main` returns or the program calls `exit`.
pub(crate) fn at_exit(hook: extern "C" fn()) {
    #[cfg(all(unix, not(miri)))]
    // SAFETY: the function is safe to call at any time and stays loaded.
    unsafe {
        libc::atexit(hook)
    };
    // Windows ends all other threads before exit hooks run, so no thread would be left to write a last report.
    #[cfg(not(all(unix, not(miri))))]
    let _ = hook;
}

/// Runs `spawn` with signals blocked. A thread started there inherits the
/// mask, so it never takes a signal that the program waits for elsewhere.
pub(crate) fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    #[cfg(all(unix, not(miri)))]
    let _restore = {
        struct Restore(libc::sigset_t);
        impl Drop for Restore {
            fn drop(&mut self) {
                // SAFETY: the set is the one that `pthread_sigmask` gave us.
                unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
            }
        }
        // SAFETY: all zeros is a valid `sigset_t`, and the pointers are to locals.
        unsafe {
            let (mut blocked, mut before) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&mut blocked);
            // A fault must still reach the handler that reports it.
            libc::sigdelset(&mut blocked, libc::SIGSEGV);
            libc::sigdelset(&mut blocked, libc::SIGBUS);
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
            Restore(before)
        }
    };
    spawn()
}

/// Writes to standard error and ignores failure. It bypasses the standard
/// library's lock, which the program may hold, or have held when it forked.
pub(crate) fn write_stderr(text: &str) {
    use std::io::Write;
    #[cfg(unix)]
    // SAFETY: the `File` is never dropped, so descriptor 2 is only borrowed.
    let mut stderr = std::mem::ManuallyDrop::new(unsafe { <std::fs::File as std::os::fd::FromRawFd>::from_raw_fd(2) });
    #[cfg(not(unix))]
    let mut stderr = std::io::stderr();
    let _ = stderr.write_all(text.as_bytes());
}
