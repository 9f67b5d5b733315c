//! Counts a signal that the user names. The handler does nothing else.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

/// By signal number.
static COUNTS: [AtomicUsize; 65] = [const { AtomicUsize::new(0) }; 65];

pub(crate) struct SignalCount {
    count: &'static AtomicUsize,
    seen: usize,
}

impl SignalCount {
    /// Handles `signal` from now on, unless the program does.
    pub(crate) fn of(signal: i32) -> io::Result<Self> {
        let refused = |why: &str| io::Error::new(io::ErrorKind::InvalidInput, format!("signal {signal} {why}"));
        let count = usize::try_from(signal).ok().and_then(|index| COUNTS.get(index));
        let count = count.ok_or_else(|| refused("does not exist"))?;
        let seen = count.load(Ordering::Relaxed);
        handle(signal).map_err(refused)?;
        Ok(Self { count, seen })
    }

    /// Whether the signal has come since the last call.
    pub(crate) fn has_risen(&mut self) -> bool {
        let now = self.count.load(Ordering::Relaxed);
        std::mem::replace(&mut self.seen, now) != now
    }
}

#[cfg(all(unix, not(miri)))]
fn handle(signal: i32) -> Result<(), &'static str> {
    extern "C" fn count(signal: libc::c_int) {
        if let Some(count) = COUNTS.get(signal as usize) {
            count.fetch_add(1, Ordering::Relaxed);
        }
    }
    if [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP].contains(&signal) {
        return Err("reports a fault, and cannot be used");
    }
    let ours = count as extern "C" fn(libc::c_int) as libc::sighandler_t;
    // SAFETY: all zeros is a valid `sigaction`, and the pointers are to a local. The
    // handler only adds to an atomic, and stays loaded: see `pin_this_library`.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        if ![libc::SIG_DFL, libc::SIG_IGN, ours].contains(&action.sa_sigaction) {
            return Err("has a handler already");
        }
        (action.sa_sigaction, action.sa_flags) = (ours, libc::SA_RESTART);
        if libc::sigaction(signal, &action, std::ptr::null_mut()) == 0 { Ok(()) } else { Err("cannot be handled") }
    }
}

#[cfg(not(all(unix, not(miri))))]
fn handle(_signal: i32) -> Result<(), &'static str> {
    Err("cannot be handled on this platform")
}

/// The number of a signal named as `USR2`, `SIGUSR2` or `12`.
pub(crate) fn signal_number(name: &str) -> Option<i32> {
    let name = name.to_ascii_uppercase();
    match name.trim_start_matches("SIG") {
        #[cfg(unix)]
        "USR1" => Some(libc::SIGUSR1),
        #[cfg(unix)]
        "USR2" => Some(libc::SIGUSR2),
        #[cfg(unix)]
        "HUP" => Some(libc::SIGHUP),
        #[cfg(unix)]
        "QUIT" => Some(libc::SIGQUIT),
        #[cfg(unix)]
        "URG" => Some(libc::SIGURG),
        #[cfg(unix)]
        "WINCH" => Some(libc::SIGWINCH),
        #[cfg(unix)]
        "PROF" => Some(libc::SIGPROF),
        number => number.parse().ok(),
    }
}
