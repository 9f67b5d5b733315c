//! Finds where a program began to shut down.
//!
//! A program that exits cleanly frees what it leaked, so the verdict must rest on the time before that. A last fall
//! counts as the shutdown if it is quick, and if the exit promptly follows. Otherwise it was part of the work.

use super::files::Point;

/// A length of time: a share of the run, within bounds.
struct Allowance {
    share: f64,
    least_ms: f64,
    most_ms: f64,
}

/// The longest that a shutdown's fall may take.
const MAX_FALL: Allowance = Allowance { share: 0.2, least_ms: 500.0, most_ms: 600_000.0 };
/// The longest wait from the end of that fall to the exit.
const MAX_WAIT: Allowance = Allowance { share: 0.05, least_ms: 200.0, most_ms: 30_000.0 };

/// The index of the last point before the shutdown, if `size` fell by at least `min_fall` then.
pub(super) fn last_before_shutdown(points: &[Point], size: &dyn Fn(&Point) -> u64, min_fall: u64) -> Option<usize> {
    let last = points.last()?;
    let allowed = |it: Allowance| (it.share * last.ms as f64).clamp(it.least_ms, it.most_ms) as u64;
    // The fall ends at the first point that is about as low as the exit.
    let mut top = points.iter().rposition(|point| size(point) >= size(last).saturating_add(min_fall))?;
    let ended = points.get(top + 1)?.ms;
    // A fall can pause, as when the machine is busy, so look past a short plateau.
    loop {
        let mut recent =
            (0..top).rev().take_while(|&at| points[at + 1].ms.saturating_add(allowed(MAX_WAIT)) >= points[top].ms);
        let Some(higher) = recent.find(|&at| size(&points[at]) > size(&points[top])) else { break };
        top = higher;
    }
    let is_shutdown = last.ms.saturating_sub(ended) <= allowed(MAX_WAIT)
        && ended.saturating_sub(points[top + 1].ms) <= allowed(MAX_FALL);
    is_shutdown.then_some(top)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When the shutdown began, in a run of ten seconds whose size is a function of the tenth of a second.
    fn began(live: impl Fn(u64) -> u64) -> Option<usize> {
        let point = |tick: u64| {
            let (committed, resident, anonymous, own) = (None, None, None, None);
            Point {
                ms: 100 * tick,
                live: live(tick),
                blocks: 0,
                peak: 0,
                allocs: 0,
                allocated: 0,
                committed,
                resident,
                anonymous,
                own,
                c_live: None,
                parts: None,
            }
        };
        last_before_shutdown(&Vec::from_iter((0..=100).map(point)), &|point| point.live, 10)
    }

    #[test]
    fn only_a_quick_fall_just_before_the_exit_is_a_shutdown() {
        assert_eq!(began(|tick| if tick < 100 { 10 * tick } else { 0 }), Some(99));
        assert_eq!(began(|tick| (10 * tick).min(100 * 99_u64.saturating_sub(tick))), Some(90));
        assert_eq!(began(|tick| if tick < 96 { 10 * tick } else { 500 * u64::from(tick < 100) }), Some(95));
        assert_eq!(began(|_| u64::MAX), None);
        assert_eq!(began(|tick| 10 * tick), None, "nothing fell");
        assert_eq!(began(|tick| if tick < 88 { 10 * tick } else { 0 }), None, "it idled afterwards");
        assert_eq!(began(|tick| 10 * tick.min(100 - tick)), None, "it drained for half of the run");
    }
}
