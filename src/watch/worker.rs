//! A background thread that does one job at a fixed period, until it is stopped.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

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

pub(super) struct Worker {
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
    /// A forked child has the handle and not the thread.
    process: u32,
}

impl Worker {
    /// Runs `job` at once, then every `period`, and a last time when stopped.
    /// It runs inside `own`, and a panic ends only that one run.
    pub(super) fn start(name: &str, period: Duration, mut job: impl FnMut() + Send + 'static) -> io::Result<Self> {
        own(|| {
            let shared = Arc::new(Shared {
                state: Mutex::new(State::Running),
                changed: Condvar::new(),
                thread: AtomicU32::new(0),
            });
            let theirs = shared.clone();
            let body = move || {
                theirs.thread.store(sys::thread_id(), Ordering::Relaxed);
                let mut run = || drop(panic::catch_unwind(AssertUnwindSafe(&mut job)));
                let mut state = State::Running;
                while state == State::Running {
                    let started = Instant::now();
                    run();
                    // After a slow run, rest as long as it took, up to one period.
                    let rest = period.saturating_sub(started.elapsed()).max(started.elapsed().min(period));
                    state = theirs.wait_while(State::Running, rest);
                }
                run();
                theirs.set(State::Done);
            };
            let builder = thread::Builder::new().name(name.to_owned());
            let thread = sys::without_signals(|| builder.spawn(move || own(body)))?;
            Ok(Self { shared, thread, process: std::process::id() })
        })
    }

    /// Whether the thread exists in this process.
    pub(super) fn is_here(&self) -> bool {
        self.process == std::process::id()
    }

    /// Asks for the last run, and waits up to `patience` for it.
    pub(super) fn stop(self, patience: Duration) {
        own(|| {
            if !self.is_here() {
                // Dropping the handle would detach a thread that does not exist.
                return std::mem::forget(self);
            }
            self.shared.set(State::Stopping);
            let is_itself = sys::thread_id() == self.shared.thread.load(Ordering::Relaxed);
            if !is_itself && self.shared.wait_while(State::Stopping, patience) == State::Done {
                let _ = self.thread.join();
            }
        });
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
