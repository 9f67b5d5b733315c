//! A background thread that does one job again and again, until it is stopped.

use std::ffi::CStr;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::engine::own;
use crate::sys::{self, lock};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    Stopping,
    Done,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    /// The thread's id, so that a job that stops its own worker does not wait for itself.
    thread: AtomicU32,
}

/// Which run of a job this is.
#[derive(Clone, Copy)]
pub(super) enum Turn {
    Regular,
    Last,
}

pub(super) struct Worker {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// A forked child has the handle and not the thread.
    process: u32,
}

/// Starts a thread that takes no signals and whose memory is our own. Call it inside `own`.
pub(super) fn spawn(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    // The standard library would copy a name of its own on the new thread, into the program's figures.
    let named = move || {
        sys::set_thread_name(name);
        body();
    };
    sys::without_signals(|| thread::Builder::new().spawn(move || own(named)))
}

impl Worker {
    /// Runs `job` at once, again after each rest that it asks for, and a last time when stopped.
    /// It runs inside `own`. A panic ends only that one run, and `rest_after_panic` follows.
    pub(super) fn start(
        name: &'static CStr,
        rest_after_panic: Duration,
        mut job: impl FnMut(Turn) -> Duration + Send + 'static,
    ) -> io::Result<Self> {
        own(|| {
            let shared = Arc::new(Shared {
                state: Mutex::new(State::Running),
                changed: Condvar::new(),
                thread: AtomicU32::new(0),
            });
            let theirs = shared.clone();
            let thread = spawn(name, move || {
                theirs.thread.store(sys::thread_id(), Ordering::Relaxed);
                let mut run =
                    |turn: Turn| panic::catch_unwind(AssertUnwindSafe(|| job(turn))).unwrap_or(rest_after_panic);
                while theirs.wait_while(State::Running, run(Turn::Regular)) == State::Running {}
                run(Turn::Last);
                theirs.set(State::Done);
            })?;
            Ok(Self { shared, thread: Mutex::new(Some(thread)), process: std::process::id() })
        })
    }

    /// Whether the thread exists in this process.
    pub(super) fn is_here(&self) -> bool {
        self.process == std::process::id()
    }

    /// Asks for the last run, and waits up to `patience` for it.
    pub(super) fn stop(&self, patience: Duration) {
        own(|| {
            let Some(thread) = self.is_here().then(|| lock(&self.thread).take()).flatten() else { return };
            self.shared.set(State::Stopping);
            let is_itself = sys::thread_id() == self.shared.thread.load(Ordering::Relaxed);
            if !is_itself && self.shared.wait_while(State::Stopping, patience) == State::Done {
                let _ = thread.join();
            }
        });
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if !self.is_here() {
            // Dropping the handle would detach a thread that does not exist.
            std::mem::forget(std::mem::take(&mut self.thread));
        }
    }
}

impl Shared {
    fn set(&self, state: State) {
        *lock(&self.state) = state;
        self.changed.notify_all();
    }

    fn wait_while(&self, state: State, limit: Duration) -> State {
        let waited = self.changed.wait_timeout_while(lock(&self.state), limit, |now| *now == state);
        *waited.unwrap_or_else(PoisonError::into_inner).0
    }
}
