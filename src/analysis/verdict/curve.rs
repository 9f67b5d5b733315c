//! Tests whether a curve of bytes over time rises steadily up to its end.
//!
//! A *window* is a stretch of time that ends with the curve. Windows of many lengths are tried, longest first, so
//! that both a slow leak and a late one are found. A window passes if:
//!
//! - each of its thirds has a fair share of the gain, and the gain is more than sampling error explains;
//! - its pace is at least half of that in the window before, which a cache that is nearly full fails; and
//! - the curve has not stood still for much longer than it paused before.

use crate::engine::Sum;

/// Each window is this much of the one before.
const WINDOW_RATIO: f64 = 0.88;
/// A rise has stopped when it has paused this many times as long as its longest earlier pause.
pub(super) const MAX_PAUSE_RATIO: f64 = 2.5;
/// A pause of up to this share of the window never counts as a stop, so that an old leak survives a quiet hour.
const FORGIVEN_PAUSE: f64 = 0.1;

/// How much evidence a window needs.
#[derive(Clone, Copy)]
pub(super) struct Threshold {
    /// The least gain of the window, in standard errors. For `n` samples, a gain is √n of them.
    pub(super) errors: f64,
    /// The least gain of each third, in standard errors.
    pub(super) errors_per_third: f64,
    /// The least share of the gain in each third.
    pub(super) share_per_third: f64,
}

/// A rise that has lasted from `since` until now.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rise {
    pub(super) since: f64,
    /// The times between which `gain` was measured. They leave out the start, which may include a warm-up.
    pub(super) measured: (f64, f64),
    pub(super) gain: Sum,
}

impl Rise {
    /// Bytes for each unit of time.
    pub(super) fn pace(&self) -> f64 {
        self.gain.value / (self.measured.1 - self.measured.0)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A running sum of samples. The samples of an earlier point cancel in a difference.
    Cumulative,
    /// Estimates that were read now and then. Each is taken to hold until the next.
    Estimates,
    /// Exact sizes that were read now and then. The size is taken to change evenly from each to the next.
    Exact,
}

/// A size over time.
pub(super) struct Curve {
    /// Times in rising order, each with its size.
    pub(super) points: Vec<(f64, Sum)>,
    pub(super) end: f64,
    pub(super) kind: Kind,
}

impl Curve {
    /// How many points there are up to `time`.
    fn count_until(&self, time: f64) -> usize {
        self.points.partition_point(|point| point.0 <= time)
    }

    pub(super) fn at(&self, time: f64) -> Sum {
        let (until, after) = self.points.split_at(self.count_until(time));
        match (until.last(), after.first()) {
            (Some(&(from, size)), Some(&(to, next))) if self.kind == Kind::Exact => {
                Sum { value: size.value + (next.value - size.value) * (time - from) / (to - from), ..size }
            }
            (last, _) => last.map_or_else(Sum::default, |point| point.1),
        }
    }

    fn gain(&self, from: f64, to: f64) -> Sum {
        let (from, to) = (self.at(from), self.at(to));
        let variance =
            if self.kind == Kind::Cumulative { to.variance - from.variance } else { to.variance + from.variance };
        Sum { value: to.value - from.value, variance: variance.max(0.0) }
    }

    /// The points from the one that holds at `time`.
    pub(super) fn since(&self, time: f64) -> &[(f64, Sum)] {
        &self.points[self.count_until(time).saturating_sub(1)..]
    }

    /// The longest window that passes, is at least `min_span` long, and satisfies `accept(start, gain)`.
    pub(super) fn rise(&self, min_span: f64, threshold: Threshold, accept: &dyn Fn(f64, f64) -> bool) -> Option<Rise> {
        let (life, held) = (self.end - self.points.first()?.0, self.at(self.end).value);
        if self.points.iter().all(|point| held - point.1.value < 1.0) {
            return None;
        }
        let exceeds = |gain: Sum, errors: f64| gain.value >= errors * gain.variance.sqrt();
        let passes = |&span: &f64| {
            let start = (self.end - span).max(self.points[0].0);
            let cuts = [start, start + span / 3.0, self.end - span / 3.0, self.end];
            let gain = self.gain(start, self.end);
            let is_fair = |third: Sum| {
                third.value >= threshold.share_per_third * gain.value && exceeds(third, threshold.errors_per_third)
            };
            // What arrived at the very start is taken for set-up, and says nothing about an earlier pace.
            let before = (start - span).max(self.points[0].0 + life / 20.0).min(start);
            let earlier_pace = || self.gain(before, start).value / (start - before).max(span / 2.0);
            gain.value >= 1.0
                && exceeds(gain, threshold.errors)
                && cuts.windows(2).all(|pair| is_fair(self.gain(pair[0], pair[1])))
                && gain.value / span >= earlier_pace() / 2.0
                // Over a short window even a dying trickle looks steady, so there the gain must also be sizeable.
                && (span >= life / 3.0 || gain.value >= held / 10.0)
                && !self.has_stopped(cuts[1], span)
                && accept(start, gain.value)
        };
        // The last window is exactly `min_span`, since a leak that has just begun fits no other.
        let longer = std::iter::successors(Some(life), |span| Some(span * WINDOW_RATIO));
        let mut spans =
            longer.take_while(|&span| span > min_span).take(200).chain((life >= min_span).then_some(min_span));
        let span = spans.find(passes)?;
        let from = self.end - span * 2.0 / 3.0;
        let from = if self.kind == Kind::Estimates { self.since(from)[0].0 } else { from };
        Some(Rise { since: self.end - span, measured: (from, self.end), gain: self.gain(from, self.end) })
    }

    /// Whether the last new high is older than the pauses between the new highs after `from` explain.
    fn has_stopped(&self, from: f64, span: f64) -> bool {
        let points = self.since(from);
        let (mut rose_at, mut high, mut longest_pause) = (points[0].0, points[0].1.value, 0.0_f64);
        for &(time, size) in points {
            if size.value > high {
                (longest_pause, rose_at, high) = (longest_pause.max(time - rose_at), time, size.value);
            }
        }
        self.end - rose_at > (MAX_PAUSE_RATIO * longest_pause).max(FORGIVEN_PAUSE * span)
    }

    /// Whether a `gain` since `start` is `times` the largest fall, and so is not one tooth of a sawtooth. A window
    /// that covers most of the curve is too long for that, and is not held to the falls of the start-up.
    pub(super) fn outweighs_falls(&self, start: f64, gain: f64, times: f64) -> bool {
        let is_long = self.end - start >= 0.6 * (self.end - self.points[0].0);
        let (mut high, mut fall) = (f64::MIN, 0.0_f64);
        for (_, size) in if is_long { self.since(start) } else { &self.points } {
            high = high.max(size.value);
            fall = fall.max(high - size.value);
        }
        gain > times * fall
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pace of an exact curve that is read once a second up to `end`, if it rises.
    fn pace(end: u32, size: impl Fn(f64) -> f64) -> Option<f64> {
        let points = (0..=end).map(f64::from).map(|time| (time, Sum { value: size(time), variance: 0.0 })).collect();
        let curve = Curve { points, end: end.into(), kind: Kind::Estimates };
        let threshold = Threshold { errors: 3.0, errors_per_third: 1.0, share_per_third: 0.12 };
        curve.rise(3.0, threshold, &|start, gain| curve.outweighs_falls(start, gain, 2.0)).map(|rise| rise.pace())
    }

    #[test]
    fn steady_growth_is_found_at_the_third_rise_with_its_pace() {
        assert_eq!(pace(2, |time| 100.0 * time), None);
        assert!((3..300).all(|end| pace(end, |time| 1e6 + 100.0 * time) == Some(100.0)));
    }

    #[test]
    fn a_late_start_is_found() {
        assert_eq!(pace(1000, |time| 1e4 + 100.0 * (time - 950.0).max(0.0)), Some(100.0));
    }

    #[test]
    fn a_cache_is_cleared_soon_after_it_is_full_or_nearly_so() {
        assert!((57..300).all(|end| pace(end, |time| 100.0 * time.min(50.0)).is_none()));
        // This one is 97% full after 70 s.
        let last_rise = (3..300).rfind(|&end| pace(end, |time| 1e6 * (1.0 - (-time / 20.0).exp())).is_some());
        assert!(last_rise.is_some_and(|end| end < 70), "{last_rise:?}");
    }

    #[test]
    fn bursts_stay_found_between_one_and_the_next() {
        assert!((31..300).all(|end| pace(end, |time| 1e6 * (time / 10.0).floor()).is_some()));
    }

    #[test]
    fn a_sawtooth_rises_only_in_its_first_tooth() {
        assert!((20..200).all(|end| pace(end, |time| time % 20.0).is_none()));
    }
}
