//! Compares a case with its baseline.

use super::figures::{Figures, Metric, PerMetric, Tolerance};
use super::measure::Measured;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Better,
    Same,
    Worse,
}

/// A figure has changed only if all its runs lie beyond all the baseline's runs, by more than the tolerance plus
/// the wider of the two spreads.
///
/// With several threads, the peak also depends on how many worked at once. That follows the machine's load, and
/// can be the same for a whole set of runs. So the peak may change by a factor of the number of cores, unless the
/// bytes allocated change too.
pub(super) fn compare(now: &Measured, baseline: &Figures, tolerance: Tolerance) -> PerMetric<Change> {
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
