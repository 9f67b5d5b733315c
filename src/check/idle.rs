//! Waits until other threads have finished the work that a run gave them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::engine::RecursionGuard;
use crate::{capture, sys};

/// How long to wait for threads that never become idle. After one such wait, later ones are short.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// How long the heap must stand still when a thread may be waiting on a timer.
const TIMER_WAIT: Duration = Duration::from_millis(250);

pub(super) struct IdleWaiter {
    /// The threads that are not waited for, or `None` if no thread is.
    ignored: Option<Vec<u32>>,
    gave_up: bool,
    /// Whether a thread that is ready to run counts as unfinished.
    asks_scheduler: bool,
}

impl IdleWaiter {
    /// Watches the threads that start from now on.
    pub(super) fn for_new_threads() -> Self {
        Self { ignored: Some(thread_ids()), gave_up: false, asks_scheduler: true }
    }

    pub(super) fn for_all_threads() -> Self {
        Self { ignored: Some(vec![sys::thread_id()]), gave_up: false, asks_scheduler: true }
    }

    /// Waits only for the heap to stand still. On a loaded machine, a pool's idle
    /// workers take a tenth of a second to fall asleep: too long for every run of a benchmark.
    #[cfg(feature = "bench")]
    pub(super) fn for_the_heap() -> Self {
        Self { asks_scheduler: false, ..Self::for_all_threads() }
    }

    pub(super) fn for_no_thread() -> Self {
        Self { ignored: None, gave_up: false, asks_scheduler: true }
    }

    fn watched(&self) -> Vec<u32> {
        let Some(ignored) = &self.ignored else { return Vec::new() };
        thread_ids().into_iter().filter(|id| !ignored.contains(id)).collect()
    }

    pub(super) fn has_threads(&self) -> bool {
        !self.watched().is_empty()
    }

    /// Returns when the watched threads have ended, or when all are blocked and the counters have stood still for
    /// a while. The scheduler is asked whether they are blocked, so a loaded machine makes the wait longer but
    /// not wrong.
    pub(super) fn wait(&mut self, _: &RecursionGuard, allow_for_timers: bool) {
        let still_for = if allow_for_timers { TIMER_WAIT } else { Duration::from_millis(1) };
        let started = Instant::now();
        let (mut last, mut since) = (capture::stats(), started);
        loop {
            let (threads, now) = (self.watched(), capture::stats());
            if threads.is_empty() {
                return;
            }
            if now != last || (self.asks_scheduler && threads.into_iter().any(sys::is_busy)) {
                (last, since) = (now, Instant::now());
            } else if since.elapsed() >= still_for {
                return;
            }
            if started.elapsed() >= if self.gave_up { still_for } else { MAX_WAIT } {
                self.gave_up = true;
                return;
            }
            sleep(Duration::from_micros(500));
        }
    }
}

/// The system's list is preferred, because it also has the threads that have not allocated yet or are exiting.
fn thread_ids() -> Vec<u32> {
    sys::thread_ids().unwrap_or_else(|| capture::threads().iter().filter_map(|row| Some(row.id? as u32)).collect())
}
