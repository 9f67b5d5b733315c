//! Compares a case with its baseline.

use super::figures::{Each, Figures, Metric};
use super::measure::Measured;

/// How far a figure may rise before that is a regression: by the larger of
/// the percentage and the amount. The default is not at all.
///
/// ```
/// heaptally::bench::Tolerance::percent(5.0).bytes(4096).allocs(2);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tolerance {
    pub(super) percent: f64,
    pub(super) bytes: u64,
    pub(super) allocs: u64,
}

impl Tolerance {
    /// Allows every figure this percentage of its baseline.
    pub fn percent(percent: f64) -> Self {
        Self { percent: percent.max(0.0), ..Self::default() }
    }

    /// Allows each figure in bytes this amount.
    #[must_use]
    pub fn bytes(self, bytes: u64) -> Self {
        Self { bytes, ..self }
    }

    /// Allows this many more allocations.
    #[must_use]
    pub fn allocs(self, allocs: u64) -> Self {
        Self { allocs, ..self }
    }

    pub(super) fn amount(self, metric: Metric) -> u64 {
        if metric == Metric::Allocs { self.allocs } else { self.bytes }
    }

    pub(super) fn of(self, baseline: u64) -> u64 {
        (baseline as f64 * self.percent / 100.0) as u64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Better,
    Same,
    Worse,
}

/// A figure has changed only if all its runs lie beyond all the baseline's, by
/// more than the tolerance and than either set of runs differs within itself.
///
/// With several threads the peak also depends on how many worked at once, which
/// a whole set of runs may get the same, by the machine's load. So it may
/// change by a factor of the cores, unless the bytes allocated change too.
pub(super) fn compare(now: &Measured, baseline: &Figures, tolerance: Tolerance) -> Each<Change> {
    let spreads = now.spreads();
    let change = |metric: Metric, factor: u64| {
        let (now, then) = (spreads[metric as usize], baseline.totals[metric as usize]);
        let margin =
            tolerance.of(then.high).max(tolerance.amount(metric)).saturating_add(now.width().max(then.width()));
        if now.low > then.high.saturating_mul(factor).saturating_add(margin) {
            Change::Worse
        } else if now.high.saturating_mul(factor).saturating_add(margin) < then.low {
            Change::Better
        } else {
            Change::Same
        }
    };
    let mut changes = Metric::ALL.map(|metric| change(metric, 1));
    if now.is_threaded && changes[Metric::Peak as usize] != changes[Metric::Bytes as usize] {
        let cores = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
        changes[Metric::Peak as usize] = change(Metric::Peak, cores as u64);
    }
    changes
}
