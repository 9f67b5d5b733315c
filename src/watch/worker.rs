//! A background thread that does one job again and again, until it is stopped.

use std::ffi::CStr;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::allocator;
use crate::engine::{RecursionGuard, guarded};
use crate::error::error_type;
use crate::owners::skip_in_scans;
use crate::sys::{self, lock};

error_type! { WatchError { ZeroPeriod(of: &'static str) => InvalidInput, "the {of}'s period must be more than zero"; } }

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Running,
    Stopping,
    Done,
}

#[derive(Default)]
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

/// Does one run, and returns how long to rest before the next.
type Job = Box<dyn FnMut(&RecursionGuard, Turn) -> Duration + Send>;

pub(super) struct Worker {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// The process that started the thread. A forked child has the handle but not the thread.
    process: u32,
}

/// What a background thread is for.
#[derive(Clone, Copy)]
pub(super) struct Role {
    pub(super) name: &'static CStr,
    /// Whether the thread calls the program's code. If it does not, it holds none of the program's blocks, and
    /// retainers scans skip it.
    pub(super) runs_program_code: bool,
}

type Body = Box<dyn FnOnce(&RecursionGuard) + Send>;

/// Starts a thread that runs inside the recursion guard, and has signals blocked.
pub(super) fn spawn(_: &RecursionGuard, role: Role, body: Body) -> io::Result<JoinHandle<()>> {
    let named = move || {
        // With `Builder::name`, the new thread would copy the name before it enters the guard.
        sys::set_thread_name(role.name);
        guarded(|guard| if role.runs_program_code { body(guard) } else { skip_in_scans(guard, || body(guard)) });
    };
    sys::without_signals(|| thread::Builder::new().spawn(named))
}

impl Worker {
    /// Runs `job` at once, again after each rest that it asks for, and a last time when the worker is stopped. A
    /// panic ends only that one run, and is followed by a rest of `panic_rest`.
    pub(super) fn start(guard: &RecursionGuard, role: Role, panic_rest: Duration, mut job: Job) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let theirs = shared.clone();
        let repeat = move |guard: &RecursionGuard| {
            theirs.thread.store(sys::thread_id(), Ordering::Relaxed);
            let mut run = |turn| panic::catch_unwind(AssertUnwindSafe(|| job(guard, turn))).unwrap_or(panic_rest);
            let purge = allocator::global_tally(guard).map(|(setup, _)| setup.purge);
            while theirs.wait_while(State::Running, run(Turn::Regular)) == State::Running {
                // Otherwise, what an idle program has freed would stay resident, and look like a leak in our reports.
                // A child that is forked during mimalloc's purge would never purge again.
                purge.inspect(|&purge| crate::engine::between_forks(purge));
            }
            run(Turn::Last);
            theirs.set(State::Done);
        };
        let thread = Mutex::new(Some(spawn(guard, role, Box::new(repeat))?));
        Ok(Self { shared, thread, process: std::process::id() })
    }

    /// Whether the thread exists in this process.
    pub(super) fn is_here(&self) -> bool {
        self.process == std::process::id()
    }

    /// Asks for the last run, and waits up to `timeout` for it.
    pub(super) fn stop(&self, _: &RecursionGuard, timeout: Duration) {
        let Some(thread) = self.is_here().then(|| lock(&self.thread).take()).flatten() else { return };
        self.shared.set(State::Stopping);
        let is_itself = sys::thread_id() == self.shared.thread.load(Ordering::Relaxed);
        if !is_itself && self.shared.wait_while(State::Stopping, timeout) == State::Done {
            let _ = thread.join();
        }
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
