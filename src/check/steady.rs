//! The leak check for a loop, inside any test or program.

use std::time::Duration;

use super::leak::{Coverage, Leak};
use super::rounds::{Plan, Rounds};
use crate::engine::{REGISTRY, guarded};
use crate::scope::{TrackThread, assert_installed};
use crate::sys::Registers;

/// Repeats `step`, and panics if the memory that this thread allocates keeps growing.
///
/// It runs at least 16 times, and seldom over 432. Other threads are out of scope,
/// so other tests cannot disturb it; [`Steady`] has the options.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// let mut recent = std::collections::VecDeque::new();
/// heaptally::assert_steady(|| {
///     recent.push_front(vec![0_u8; 100]);
///     recent.truncate(20);
/// });
/// # }
/// ```
///
/// # Panics
/// Also if heaptally is not the global allocator.
#[track_caller]
pub fn assert_steady<T>(step: impl FnMut() -> T) {
    Steady::new().assert(step);
}

/// [`assert_steady`] with options, and with the failure as a value.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// let mut log = Vec::new();
/// let leak = heaptally::Steady::new().whole_process().check(|| log.push(vec![0_u8; 100])).unwrap_err();
/// assert!(leak.bytes_per_run() >= 100.0);
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is checked until `assert` or `check` is called"]
pub struct Steady {
    plan: Plan,
}

impl Default for Steady {
    fn default() -> Self {
        Self { plan: Plan { min_runs: 16, ..Plan::DEFAULT } }
    }
}

impl Steady {
    /// The options of [`assert_steady`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Tracks every thread, workers included. Nothing else should be running,
    /// so under `cargo test` prefer `#[heaptally::test]`.
    pub fn whole_process(self) -> Self {
        Self { plan: Plan { coverage: Coverage::Process, ..self.plan } }
    }

    /// Runs the step at least this often before it is judged: for a leak that
    /// few steps have, or a cache that takes long to fill.
    pub fn runs(mut self, runs: u64) -> Self {
        self.plan.min_runs = runs;
        self
    }

    /// Judges by the runs so far once they have taken this much time. It is 30 s by default.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.plan.time_limit = limit;
        self
    }

    /// Allows each step to leak this many bytes, on average.
    pub fn max_leak(mut self, bytes: u64) -> Self {
        self.plan.max_leak = bytes;
        self
    }

    /// Repeats `step`, dropping what it returns.
    ///
    /// # Errors
    /// If memory keeps growing.
    ///
    /// # Panics
    /// If heaptally is not the global allocator.
    #[track_caller]
    pub fn check<T>(self, mut step: impl FnMut() -> T) -> Result<(), Leak> {
        assert_installed();
        let _tracking = (TrackThread::start(), (self.plan.coverage == Coverage::Process).then(TrackProcess::start));
        let mut body = || drop(std::hint::black_box(step()));
        let caller = Registers::here();
        guarded(|guard| Rounds::new(guard, self.plan, caller, &mut body).repeat())
    }

    /// As [`check`](Self::check), and panics with the failure.
    #[track_caller]
    pub fn assert<T>(self, step: impl FnMut() -> T) {
        if let Err(leak) = self.check(step) {
            panic!("{leak}");
        }
    }
}

/// While a value of this type exists, every thread tracks every block.
pub(super) struct TrackProcess(());

impl TrackProcess {
    pub(super) fn start() -> Self {
        REGISTRY.force_all(true);
        Self(())
    }
}

impl Drop for TrackProcess {
    fn drop(&mut self) {
        REGISTRY.force_all(false);
    }
}
