//! The logger, which reports on the live heap at a fixed period.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;

use super::worker::{Role, WatchError, Worker};
use crate::analysis::{Report, Reporter, Schedule};
use crate::engine::{GuardedMutex, RecursionGuard, guarded};
use crate::model::{Buffer, sort_by};
use crate::owners::Kept;
use crate::{allocator, capture};

/// Reports on the live heap at a fixed period, and names the lines that keep growing.
///
/// ```
/// use std::time::Duration;
///
/// heaptally::install!();
///
/// # fn main() -> std::io::Result<()> {
/// let logger = heaptally::Logger::every(Duration::from_secs(10))
///     .filter(|buffer| buffer.size() >= 1024)
///     .detail(Duration::from_secs(60)..Duration::MAX, 5)
///     .start(|report| eprintln!("{report}"))?;
/// // ... the program's work ...
/// logger.cancel();
/// # Ok(())
/// # }
/// ```
#[must_use = "a logger does nothing until `start` or `report` is called"]
pub struct Logger {
    period: Duration,
    reporter: GuardedMutex<Reporter>,
}

impl Logger {
    /// A logger with this period, no filter, and details of the three largest sites.
    pub fn every(period: Duration) -> Self {
        let logger = Self { period, reporter: GuardedMutex::default() };
        logger.detail(Duration::ZERO..Duration::MAX, 3).age_bins([1, 60, 300, 3600].map(Duration::from_secs))
    }

    /// Keeps only these buffers in the age bins and the details. Totals and
    /// suspects are always those of the whole heap.
    pub fn filter(self, filter: impl Fn(&Buffer) -> bool + Send + 'static) -> Self {
        // An earlier filter is the program's value, so it is dropped outside the recursion guard.
        drop(self.reporter.with(|reporter, guard| {
            let filter = Kept::new(guard, "a logger's filter", filter);
            reporter.filter.replace(Box::new(move |buffer| filter(buffer)))
        }));
        self
    }

    /// Details the buffers of these `ages`, grouped by site, for the `most` largest sites.
    pub fn detail(self, ages: Range<Duration>, most: usize) -> Self {
        self.reporter.with(|reporter, _| (reporter.detail_ages, reporter.max_details) = (ages, most));
        self
    }

    /// Sets the edges between age bins. They are 1 s, 1 min, 5 min and 1 h by default.
    pub fn age_bins(self, edges: impl AsRef<[Duration]>) -> Self {
        let edges = edges.as_ref();
        self.reporter.with(|reporter, _| {
            reporter.age_edges = edges.iter().copied().filter(|edge| !edge.is_zero()).collect();
            sort_by(&mut reporter.age_edges, Ord::cmp);
            reporter.age_edges.dedup();
        });
        self
    }

    /// Sets the memory limit that reports count down to, in place of the cgroup's or the machine's.
    pub(super) fn limit(self, bytes: Option<u64>) -> Self {
        self.reporter.with(|reporter, _| reporter.limit = bytes);
        self
    }

    /// Makes one report now, on this thread. Each call is compared with the
    /// earlier ones, so calling it once a step finds suspects with no thread.
    pub fn report(&mut self) -> Report {
        self.reporter.with(report_now)
    }

    /// Starts a thread that gives `sink` a report at once, and then one every period.
    ///
    /// A sink that panics loses that one report. One that blocks holds up later
    /// reports and [`cancel`](LoggerHandle::cancel), and nothing else.
    ///
    /// # Errors
    /// If the period is zero, heaptally is not the global allocator, or no thread can be started.
    pub fn start(self, sink: impl FnMut(&Report) + Send + 'static) -> io::Result<LoggerHandle> {
        if self.period.is_zero() {
            return Err(WatchError::ZeroPeriod("logger").into());
        }
        allocator::require_installed()?;
        self.reporter.with(|reporter, _| reporter.restart(Schedule::Periodic(self.period)));
        guarded(|guard| {
            let shared = Arc::new(Shared { reporter: self.reporter, latest: None.into() });
            let (theirs, period, mut sink) = (shared.clone(), self.period, Kept::new(guard, "a logger's sink", sink));
            let job = move |guard: &RecursionGuard, _| {
                let (started, report) = (Instant::now(), theirs.report());
                guard.suspend(|| sink(&report));
                // After a slow run, rest as long as it took, up to one period.
                period.saturating_sub(started.elapsed()).max(started.elapsed().min(period))
            };
            let role = Role { name: c"heaptally-log", runs_program_code: true };
            Ok(LoggerHandle { shared, worker: Worker::start(guard, role, period, Box::new(job))? })
        })
    }
}

impl_debug!(Logger, |it| { period: it.period });

fn report_now(reporter: &mut Reporter, guard: &RecursionGuard) -> Report {
    reporter.report(guard, capture::snapshot())
}

struct Shared {
    reporter: GuardedMutex<Reporter>,
    latest: ArcSwapOption<Report>,
}

impl Shared {
    fn report(&self) -> Arc<Report> {
        self.reporter.with(|reporter, guard| {
            let report = Arc::new(report_now(reporter, guard));
            self.latest.store(Some(report.clone()));
            report
        })
    }
}

/// A running [`Logger`]. Dropping the handle leaves it running.
pub struct LoggerHandle {
    shared: Arc<Shared>,
    pub(super) worker: Worker,
}

impl LoggerHandle {
    /// Makes one report now, on this thread, and does not give it to the sink.
    ///
    /// In a forked child, which has no logger thread, the report starts
    /// afresh with the default options.
    pub fn report(&self) -> Arc<Report> {
        if self.worker.is_here() {
            return self.shared.report();
        }
        Logger::every(Duration::MAX).reporter.with(|reporter, guard| Arc::new(report_now(reporter, guard)))
    }

    /// The newest report, without waiting.
    pub fn latest(&self) -> Option<Arc<Report>> {
        guarded(|_| self.shared.latest.load_full())
    }

    /// Gives the sink one last report and ends the thread, without waiting out the period.
    pub fn cancel(self) {
        guarded(|guard| self.worker.stop(guard, Duration::MAX));
    }
}

impl_debug!(LoggerHandle, |_| {});
