//! Waits for other threads to finish what a run left them to do.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::{snapshot, sys};

/// A thread that never rests is waited for this long, once.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// How long the heap must stand still when a thread may be waiting on a timer.
const PATIENCE: Duration = Duration::from_millis(250);

pub(super) struct Settler {
    /// The threads that are no part of the check.
    bystanders: Option<Vec<u32>>,
    gave_up: bool,
    /// Whether a thread that is ready to run counts as unfinished.
    asks_scheduler: bool,
}

impl Settler {
    /// Watches the threads that start from now on.
    pub(super) fn for_new_threads() -> Self {
        Self { bystanders: Some(thread_ids()), gave_up: false, asks_scheduler: true }
    }

    pub(super) fn for_all_threads() -> Self {
        Self { bystanders: Some(vec![sys::thread_id()]), gave_up: false, asks_scheduler: true }
    }

    /// Waits only for the heap to stand still. On a loaded machine, a pool's idle
    /// workers take a tenth of a second to fall asleep: too long for every run of a benchmark.
    #[cfg(feature = "bench")]
    pub(super) fn for_the_heap() -> Self {
        Self { asks_scheduler: false, ..Self::for_all_threads() }
    }

    pub(super) fn for_no_thread() -> Self {
        Self { bystanders: None, gave_up: false, asks_scheduler: true }
    }

    fn watched(&self) -> Vec<u32> {
        let Some(bystanders) = &self.bystanders else { return Vec::new() };
        thread_ids().into_iter().filter(|id| !bystanders.contains(id)).collect()
    }

    pub(super) fn has_threads(&self) -> bool {
        !self.watched().is_empty()
    }

    /// Returns when the threads have ended, or all wait and the heap stands
    /// still. It asks the scheduler, so that load makes it longer and not wrong.
    pub(super) fn wait(&mut self, patiently: bool) {
        let still_for = if patiently { PATIENCE } else { Duration::from_millis(1) };
        let started = Instant::now();
        let (mut last, mut since) = (snapshot::stats(), started);
        loop {
            let (threads, now) = (self.watched(), snapshot::stats());
            if threads.is_empty() {
                return;
            }
            if now != last || (self.asks_scheduler && threads.into_iter().any(sys::is_busy)) {
                (last, since) = (now, Instant::now());
            } else if since.elapsed() >= still_for {
                return;
            }
            if started.elapsed() >= if self.gave_up { still_for } else { LONGEST_WAIT } {
                self.gave_up = true;
                return;
            }
            sleep(Duration::from_micros(500));
        }
    }
}

/// The system's list has threads that are yet to allocate, or are on their way out.
fn thread_ids() -> Vec<u32> {
    sys::thread_ids().unwrap_or_else(|| snapshot::threads().iter().filter_map(|row| Some(row.id? as u32)).collect())
}
