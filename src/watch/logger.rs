//! The periodic lifetime logger.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, io};

use arc_swap::ArcSwapOption;

use super::worker::Worker;
use crate::engine::{own, user};
use crate::snapshot::{Buffer, Report, ReportOptions, Reporter};
use crate::sys::lock;
use crate::tally;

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
    reporter: Reporter,
}

impl Logger {
    /// A logger with this period, no filter, and details of the three largest sites.
    pub fn every(period: Duration) -> Self {
        let age_edges = own(|| [1, 60, 300, 3600].map(Duration::from_secs).to_vec());
        let options =
            ReportOptions { filter: None, detail_ages: Duration::ZERO..Duration::MAX, most_details: 3, age_edges };
        Self { period, reporter: Reporter::new(options) }
    }

    /// Keeps only these buffers in the age bins and the details. Totals and
    /// suspects are always those of the whole heap.
    pub fn filter(mut self, filter: impl Fn(&Buffer) -> bool + Send + 'static) -> Self {
        self.reporter.options.filter = Some(own(|| Box::new(filter)));
        self
    }

    /// Details the buffers of these `ages`, grouped by site, for the `most` largest sites.
    pub fn detail(mut self, ages: Range<Duration>, most: usize) -> Self {
        self.reporter.options.detail_ages = ages;
        self.reporter.options.most_details = most;
        self
    }

    /// Sets the edges between age bins. They are 1 s, 1 min, 5 min and 1 h by default.
    pub fn age_bins(mut self, edges: impl AsRef<[Duration]>) -> Self {
        let edges = edges.as_ref();
        let mut edges: Vec<Duration> = own(|| edges.iter().copied().filter(|edge| !edge.is_zero()).collect());
        edges.sort_unstable();
        edges.dedup();
        self.reporter.options.age_edges = edges;
        self
    }

    /// Makes one report now, on this thread. Each call is compared with the
    /// earlier ones, so calling it once a step finds suspects with no thread.
    pub fn report(&mut self) -> Report {
        self.reporter.report()
    }

    /// Starts a thread that gives `sink` a report at once, and then one every period.
    ///
    /// A sink that panics loses that one report. One that blocks holds up later
    /// reports and [`cancel`](LoggerHandle::cancel), and nothing else.
    ///
    /// # Errors
    /// If the period is zero, heaptally is not the global allocator, or no thread can be started.
    pub fn start(self, mut sink: impl FnMut(&Report) + Send + 'static) -> io::Result<LoggerHandle> {
        if self.period.is_zero() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the logger's period must be more than zero"));
        }
        tally::require()?;
        let shared = own(|| Arc::new(Shared { reporter: Mutex::new(self.reporter), latest: ArcSwapOption::empty() }));
        let theirs = shared.clone();
        let period = self.period;
        let worker = Worker::start(c"heaptally-log", period, move |_| {
            let started = Instant::now();
            let report = theirs.report();
            user(|| sink(&report));
            // After a slow run, rest as long as it took, up to one period.
            period.saturating_sub(started.elapsed()).max(started.elapsed().min(period))
        })?;
        Ok(LoggerHandle { shared, worker })
    }
}

impl fmt::Debug for Logger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Logger").field("period", &self.period).finish_non_exhaustive()
    }
}

struct Shared {
    reporter: Mutex<Reporter>,
    latest: ArcSwapOption<Report>,
}

impl Shared {
    fn report(&self) -> Arc<Report> {
        let mut reporter = lock(&self.reporter);
        let report = Arc::new(reporter.report());
        self.latest.store(Some(report.clone()));
        report
    }
}

/// A running [`Logger`]. Dropping the handle leaves it running.
pub struct LoggerHandle {
    shared: Arc<Shared>,
    worker: Worker,
}

impl LoggerHandle {
    /// Makes one report now, on this thread, and does not give it to the sink.
    ///
    /// In a forked child, which has no logger thread, the report starts
    /// afresh with the default options.
    pub fn report(&self) -> Arc<Report> {
        own(
            || {
                if self.worker.is_here() {
                    self.shared.report()
                } else {
                    Arc::new(Logger::every(Duration::MAX).report())
                }
            },
        )
    }

    /// The newest report, without waiting.
    pub fn latest(&self) -> Option<Arc<Report>> {
        own(|| self.shared.latest.load_full())
    }

    /// Gives the sink one last report and ends the thread, without waiting out the period.
    pub fn cancel(self) {
        self.cancel_within(Duration::MAX);
    }

    pub(super) fn cancel_within(self, patience: Duration) {
        self.worker.stop(patience);
    }
}

impl fmt::Debug for LoggerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoggerHandle").finish_non_exhaustive()
    }
}
