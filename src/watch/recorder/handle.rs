//! Configures, starts and finishes a recorder.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Limit;
use super::folder::Options;
use super::run::Run;
use crate::allocator;
use crate::engine::{GuardedMutex, RecursionGuard, guarded, without_fork};
use crate::export::recording::Reason;
use crate::symbols::Symbols;
use crate::sys::{self, lock};
use crate::watch::worker::{Role, Turn, WatchError, Worker};

/// Records the heap into a folder: a time series, periodic snapshots, the peak,
/// and a last snapshot at exit. `HEAPTALLY_OUT=folder` starts one with no code.
///
/// Each process gets a folder of its own in there. All that is complete
/// survives a kill, and the `heaptally` command opens it.
///
/// ```
/// use heaptally::{Limit, Recorder};
///
/// heaptally::install!();
///
/// # fn main() -> std::io::Result<()> {
/// # let folder = std::env::temp_dir().join(format!("heaptally-doc-{}", std::process::id()));
/// let recorder = Recorder::new(&folder).limit(Limit::Bytes(2 << 30)).start()?;
/// // ... the program's work ...
/// let snapshot = recorder.dump()?;
/// assert!(snapshot.starts_with(recorder.path()));
/// recorder.finish();
/// # std::fs::remove_dir_all(folder)
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a recorder does nothing until `start` is called"]
pub struct Recorder {
    options: Options,
    pub(in crate::watch) limit: Option<Limit>,
    pub(in crate::watch) signal: Option<i32>,
    /// Whether another process asked for it, and so may stop it.
    is_attached: bool,
}

const ROLE: Role = Role { name: c"heaptally-rec", runs_program_code: false };

/// The recorders that have yet to write their last snapshot. Locked only inside `without_fork`.
static RUNNING: Mutex<Vec<Arc<Shared>>> = Mutex::new(Vec::new());

impl Recorder {
    /// A recorder into `folder`, which is made if need be.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        let folder = folder.as_ref();
        let parent = guarded(|_| folder.to_owned());
        let resolve = Symbols::Later.resolver();
        let options =
            Options { parent, period: None, max_bytes: 256 << 20, max_total_bytes: None, limit: None, resolve };
        Self { options, limit: None, signal: None, is_attached: false }
    }

    /// Sets the time between snapshots. By default it grows from 0.1 s to 10 s
    /// with the age of the run, and on until they take under 2% of a core.
    pub fn period(mut self, period: Duration) -> Self {
        self.options.period = Some(period);
        self
    }

    /// Thins out snapshots to keep this process's folder under `bytes`, 256 MiB by
    /// default. The first, the peak, the newest and the first at the limit always stay.
    pub fn disk_budget(mut self, bytes: u64) -> Self {
        self.options.max_bytes = bytes;
        self
    }

    /// Keeps all the recordings in the folder under `bytes` together, by deleting the oldest. Only those whose process
    /// is surely gone are deleted. By default none is.
    pub fn total_disk_budget(mut self, bytes: u64) -> Self {
        self.options.max_total_bytes = Some(bytes);
        self
    }

    /// Takes a snapshot as soon as memory crosses `limit`.
    pub fn limit(mut self, limit: Limit) -> Self {
        self.limit = Some(limit);
        self
    }

    /// Takes a snapshot whenever the process gets this Unix signal, such as `libc::SIGUSR2`.
    pub fn signal(mut self, signal: i32) -> Self {
        self.signal = Some(signal);
        self
    }

    /// Sets whether snapshots have symbols. By default the command resolves them later.
    pub fn symbols(mut self, symbols: Symbols) -> Self {
        self.options.resolve = symbols.resolver();
        self
    }

    /// Starts a thread that records until [`finish`](RecorderHandle::finish) or the program's exit.
    /// If a write fails later, there is one warning on standard error, and the program runs on.
    ///
    /// # Errors
    /// If heaptally is not the global allocator, the folder cannot be made, the
    /// period is zero, the limit cannot be worked out, or the signal cannot be had.
    pub fn start(self) -> io::Result<RecorderHandle> {
        allocator::require_installed()?;
        guarded(|guard| {
            let Self { mut options, limit, signal, is_attached } = self;
            if options.period.is_some_and(|period| period.is_zero()) {
                return Err(WatchError::ZeroPeriod("recorder").into());
            }
            options.parent = std::path::absolute(&options.parent)?;
            options.limit = limit.map(Limit::threshold).transpose()?;
            let signals = signal.map(sys::signal::SignalCount::of).transpose()?;
            let run = Run::new(options.clone(), signals)?;
            let (path, run) = (run.path().to_owned(), Arc::new(GuardedMutex::from(run)));
            let theirs = run.clone();
            let job = move |_: &RecursionGuard, turn| match turn {
                Turn::Regular => theirs.with(Run::step),
                Turn::Last => theirs.with(Run::end),
            };
            let worker = Worker::start(guard, ROLE, Duration::from_secs(1), Box::new(job))?;
            let shared = {
                let (in_child, is_stopped) = Default::default();
                Arc::new(Shared { options, path, run, worker, in_child, is_attached, is_stopped })
            };
            #[cfg(all(target_os = "linux", not(miri)))]
            listen(guard, &shared);
            without_fork(|| lock(&RUNNING).push(shared.clone()));
            static HAS_HOOK: AtomicBool = AtomicBool::new(false);
            if !HAS_HOOK.swap(true, Ordering::Relaxed) {
                sys::at_exit(finish_all);
            }
            Ok(RecorderHandle(shared))
        })
    }
}

/// Starts a recorder for another process, unless one runs here already. Returns its folder, which exists by then.
#[cfg(all(target_os = "linux", not(miri)))]
pub(in crate::watch) fn attach(guard: &RecursionGuard, folder: &Path) -> io::Result<PathBuf> {
    let is_attached = |shared: &&Arc<Shared>| shared.is_attached && shared.worker.is_here();
    if let Some(running) = without_fork(|| lock(&RUNNING).iter().find(is_attached).cloned()) {
        return Ok(running.path.clone());
    }
    let recorder = Recorder { is_attached: true, ..Recorder::new(folder) }.start()?;
    let (path, first) = (recorder.path().to_owned(), recorder.0.run.with(|run, _| run.begin(guard)));
    first.map(|()| path).inspect_err(|_| recorder.finish())
}

#[cfg(all(target_os = "linux", not(miri)))]
fn listen(guard: &RecursionGuard, shared: &Arc<Shared>) {
    use crate::watch::control::listener;
    use crate::watch::control::wire::{Refusal, Request};

    // The socket's thread outlives a finished recorder for a moment, and must not keep its folder locked.
    let (recorder, path) = (Arc::downgrade(shared), shared.path.clone());
    let host = move |_: &RecursionGuard, request: Request| {
        let recorder = RecorderHandle(recorder.upgrade().ok_or(Refusal::Finished)?);
        match request {
            Request::Snapshot => return recorder.dump(),
            Request::Detach if !recorder.0.is_attached => return Ok(PathBuf::new()),
            Request::Detach => recorder.finish(),
            _ => {}
        }
        Ok(path.clone())
    };
    listener::start(guard, shared.path.clone(), shared.is_stopped.clone(), Box::new(host));
}

extern "C" fn finish_all() {
    // A disk that hangs must not keep the program from exiting.
    const TIMEOUT: Duration = Duration::from_secs(30);
    let running = without_fork(|| std::mem::take(&mut *lock(&RUNNING)));
    guarded(|guard| running.iter().for_each(|shared| shared.finish(guard, TIMEOUT)));
}

struct Shared {
    options: Options,
    path: PathBuf,
    /// The run of the process that started the recorder. A forked child may inherit this mutex locked, so it
    /// never touches it.
    run: Arc<GuardedMutex<Run>>,
    worker: Worker,
    /// A forked child's own run, with its process id. Locked only inside `without_fork`.
    in_child: Mutex<Option<(u32, Arc<GuardedMutex<Run>>)>>,
    is_attached: bool,
    /// Ends the thread of the control socket.
    is_stopped: Arc<AtomicBool>,
}

impl Shared {
    /// The run that this process writes to. A forked child gets one of its own.
    fn run_here(&self) -> io::Result<Arc<GuardedMutex<Run>>> {
        if self.worker.is_here() {
            return Ok(self.run.clone());
        }
        without_fork(|| match &mut *lock(&self.in_child) {
            Some((process, run)) if *process == std::process::id() => Ok(run.clone()),
            other => {
                let run = Arc::new(GuardedMutex::from(Run::new(self.options.clone(), None)?));
                *other = Some((std::process::id(), run.clone()));
                Ok(run)
            }
        })
    }

    fn finish(&self, guard: &RecursionGuard, timeout: Duration) {
        if self.worker.is_here() {
            self.is_stopped.store(true, Ordering::Relaxed);
            self.worker.stop(guard, timeout);
        } else if let Some(Ok(run)) = (!self.is_attached).then(|| self.run_here()) {
            // A forked child has no recorder thread. It starts one for the last snapshot, so that the timeout applies.
            let last = move |_: &RecursionGuard, turn| {
                if matches!(turn, Turn::Last) { run.with(Run::end) } else { Duration::MAX }
            };
            if let Ok(worker) = Worker::start(guard, ROLE, Duration::MAX, Box::new(last)) {
                worker.stop(guard, timeout);
            }
        }
    }
}

/// A running [`Recorder`]. Dropping the handle leaves it running.
pub struct RecorderHandle(Arc<Shared>);

impl RecorderHandle {
    /// The folder of the process that started it. It appears with the first snapshot.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Takes a snapshot now, on this thread, and returns its file.
    /// A forked child writes into a folder of its own.
    ///
    /// # Errors
    /// If it cannot be written.
    pub fn dump(&self) -> io::Result<PathBuf> {
        guarded(|guard| self.0.run_here()?.with(|run, _| run.snapshot(guard, Reason::Request)))
    }

    /// Writes the last snapshot and ends the thread.
    pub fn finish(self) {
        without_fork(|| lock(&RUNNING).retain(|other| !Arc::ptr_eq(other, &self.0)));
        guarded(|guard| self.0.finish(guard, Duration::MAX));
    }
}

impl_debug!(RecorderHandle, |it| { path: it.0.path });
