//! Counts a signal that the user names. The handler does nothing else.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::error_type;

error_type! {
    #[allow(dead_code, reason = "each platform has its own reasons")]
    SignalError {
        Unknown(signal: i32) => InvalidInput, "signal {signal} does not exist";
        Fault(signal: i32) => InvalidInput, "signal {signal} reports a fault, and cannot be used";
        Taken(signal: i32) => InvalidInput, "signal {signal} has a handler already";
        Refused(signal: i32) => InvalidInput, "signal {signal} cannot be handled";
        NotUnix(signal: i32) => InvalidInput, "signal {signal} cannot be handled on this platform";
    }
}

/// How often each signal has arrived, by its number.
static COUNTS: [AtomicUsize; 65] = [const { AtomicUsize::new(0) }; 65];

pub(crate) struct SignalCount {
    count: &'static AtomicUsize,
    seen: usize,
}

impl SignalCount {
    /// Installs a handler that counts `signal`, unless the program has a handler for it.
    pub(crate) fn of(signal: i32) -> Result<Self, SignalError> {
        let count = usize::try_from(signal).ok().and_then(|index| COUNTS.get(index));
        let count = count.ok_or(SignalError::Unknown(signal))?;
        let seen = count.load(Ordering::Relaxed);
        handle(signal)?;
        Ok(Self { count, seen })
    }

    /// Whether the signal has come since the last call.
    pub(crate) fn has_arrived(&mut self) -> bool {
        let now = self.count.load(Ordering::Relaxed);
        std::mem::replace(&mut self.seen, now) != now
    }
}

#[cfg(all(unix, not(miri)))]
fn handle(signal: i32) -> Result<(), SignalError> {
    extern "C" fn count(signal: libc::c_int) {
        if let Some(count) = COUNTS.get(signal as usize) {
            count.fetch_add(1, Ordering::Relaxed);
        }
    }
    if [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP].contains(&signal) {
        return Err(SignalError::Fault(signal));
    }
    let ours = count as extern "C" fn(libc::c_int) as libc::sighandler_t;
    // SAFETY: all zeros is a valid `sigaction`, and the pointers are to a local. The
    // handler only adds to an atomic, and stays loaded: see `pin_this_library`.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        if ![libc::SIG_DFL, libc::SIG_IGN, ours].contains(&action.sa_sigaction) {
            return Err(SignalError::Taken(signal));
        }
        (action.sa_sigaction, action.sa_flags) = (ours, libc::SA_RESTART);
        (libc::sigaction(signal, &action, std::ptr::null_mut()) == 0).then_some(()).ok_or(SignalError::Refused(signal))
    }
}

#[cfg(not(all(unix, not(miri))))]
fn handle(signal: i32) -> Result<(), SignalError> {
    Err(SignalError::NotUnix(signal))
}

/// The number of a signal named as `USR2`, `SIGUSR2` or `12`. `INT` and `TERM` are refused in any form, since Ctrl-C and
/// `kill` would no longer end the program. Allocates.
pub(crate) fn signal_number(name: &str) -> Option<i32> {
    let name = name.to_ascii_uppercase();
    let name = name.trim_start_matches("SIG");
    #[cfg(unix)]
    if let Some(index) = ["USR1", "USR2", "HUP", "QUIT", "URG", "WINCH", "PROF"].iter().position(|it| *it == name) {
        use libc::{SIGHUP, SIGPROF, SIGQUIT, SIGURG, SIGUSR1, SIGUSR2, SIGWINCH};
        return Some([SIGUSR1, SIGUSR2, SIGHUP, SIGQUIT, SIGURG, SIGWINCH, SIGPROF][index]);
    }
    name.parse().ok().filter(|number| ![2, 15].contains(number))
}
