//! Decides whether a series of sizes keeps growing.
//!
//! The end of the series is cut into a few intervals of equal length. The series *keeps growing* if each interval
//! gains at least two standard errors, all of them together gain 3.5 standard errors, and the gain after the
//! first interval is more than twice the largest fall that the series has ever shown. A cache that has filled up
//! fails in the last interval. Sampling noise fails on the standard errors, and a size that goes up and down
//! fails on its falls.
//!
//! Intervals of all lengths are tried, so a slow leak is found once it has run long enough. A size that rises in
//! ever rarer steps, like a vector that doubles, is judged on those steps instead. Old readings are thinned out,
//! so a trend's memory is bounded.

use crate::engine::Sum;

const MAX_POINTS: usize = 40;
const MAX_STEPS: usize = 8;
const MIN_INTERVAL_ERRORS: f64 = 2.0;
const MIN_TOTAL_ERRORS: f64 = 3.5;
/// A series has stopped growing when its next rise takes this many times as long as the previous one. A vector
/// that doubles takes twice as long each time.
const MAX_WAIT_RATIO: f64 = 2.25;

#[derive(Clone, Copy)]
struct Point {
    seconds: f64,
    size: Sum,
    /// The summed variance of all the samples that have appeared or disappeared so far. A sample that is in two
    /// readings cancels in their difference, so only these make the difference uncertain.
    turnover: f64,
}

impl Point {
    fn gain_since(self, earlier: Self) -> Sum {
        let variance = (self.turnover - earlier.turnover).min(self.size.variance + earlier.size.variance);
        Sum { value: self.size.value - earlier.size.value, variance: variance.max(0.0) }
    }
}

/// Whether `gain` is at least one byte, and at least this many standard errors.
fn exceeds(gain: Sum, errors: f64) -> bool {
    gain.value >= 1.0 && gain.value >= errors * gain.variance.sqrt()
}

#[derive(Clone, Default)]
pub(super) struct Trend {
    /// The readings, with older ones thinned out.
    points: Vec<Point>,
    /// The reading at the last fall, or else the first reading, and then each reading at which the size rose.
    /// Only the last `MAX_STEPS` are kept.
    steps: Vec<Point>,
    /// The largest drop from one reading to the next, in bytes.
    largest_fall: f64,
    /// Readings since the size last rose.
    since_rise: u32,
    /// The longest recent number of readings between two rises. It decays with each rise.
    longest_pause: f64,
}

impl Trend {
    /// Adds a reading. `kept_variance` is the part of the size's variance that
    /// comes from samples that were in the last reading too.
    pub(super) fn push(&mut self, seconds: f64, size: Sum, kept_variance: f64) {
        let mut turnover = 0.0;
        if let Some(last) = self.points.last() {
            turnover = last.turnover + (last.size.variance + size.variance - 2.0 * kept_variance).max(0.0);
            self.largest_fall = self.largest_fall.max(last.size.value - size.value);
            self.since_rise += 1;
            if size.value >= last.size.value + 1.0 {
                self.longest_pause = f64::from(std::mem::take(&mut self.since_rise)).max(0.8 * self.longest_pause);
            }
        }
        let point = Point { seconds, size, turnover };
        match self.steps.last().map(|last| size.value - last.size.value) {
            Some(1.0..) => self.steps.push(point),
            Some(-1.0..) => {}
            _ => self.steps = vec![point],
        }
        self.steps.drain(..self.steps.len().saturating_sub(MAX_STEPS));
        self.points.push(point);
        if self.points.len() > MAX_POINTS {
            // Drop the reading that leaves the smallest gap relative to its age. The first and the last eight
            // always stay.
            let gap = |index: usize| {
                (self.points[index + 1].seconds - self.points[index - 1].seconds)
                    / (seconds - self.points[index].seconds)
            };
            let index = (1..MAX_POINTS - 8).min_by(|&a, &b| gap(a).total_cmp(&gap(b))).unwrap_or(1);
            self.points.remove(index);
        }
    }

    /// Whether the size has stood still for longer than its earlier pauses explain.
    pub(super) fn has_stopped(&self) -> bool {
        f64::from(self.since_rise) > MAX_WAIT_RATIO * self.longest_pause
    }

    pub(super) fn has_fallen(&self) -> bool {
        self.largest_fall >= 1.0
    }

    /// Whether the last `readings` were all zero.
    pub(super) fn is_empty_for(&self, readings: usize) -> bool {
        self.points.iter().rev().take(readings).take_while(|point| point.size.value == 0.0).count() == readings
    }

    /// The growth in bytes per second, if the series ends with this many rising intervals.
    pub(super) fn growth(&self, intervals: usize) -> Option<Sum> {
        let end = self.points.last().filter(|_| !self.has_stopped())?.seconds;
        let nearest =
            |time: f64| self.points.iter().min_by(|a, b| (a.seconds - time).abs().total_cmp(&(b.seconds - time).abs()));
        let in_equal_intervals = self.points.iter().find_map(|first| {
            let time = |step: usize| first.seconds + (end - first.seconds) * step as f64 / intervals as f64;
            self.growth_across(&(0..=intervals).map(time).filter_map(nearest).copied().collect::<Vec<Point>>())
        });
        in_equal_intervals.or_else(|| {
            let steps = &self.steps[self.steps.len().checked_sub(intervals + 1)?..];
            let (before, last) = (steps[intervals - 1].seconds, steps[intervals].seconds);
            self.growth_across(steps).filter(|_| end - last <= MAX_WAIT_RATIO * (last - before))
        })
    }

    /// The growth in bytes per second, if the intervals between these readings pass the tests in the module's
    /// header.
    fn growth_across(&self, cuts: &[Point]) -> Option<Sum> {
        let (first, second, last) = (*cuts.first()?, *cuts.get(1)?, *cuts.last()?);
        let total = last.gain_since(first);
        let keeps_growing = cuts.windows(2).all(|pair| exceeds(pair[1].gain_since(pair[0]), MIN_INTERVAL_ERRORS))
            && exceeds(total, MIN_TOTAL_ERRORS)
            && last.gain_since(second).value > 2.0 * self.largest_fall;
        // The first interval is left out of the rate, since it may include the program's start-up.
        let (gain, seconds) = (last.gain_since(second), last.seconds - second.seconds);
        (keeps_growing && seconds > 0.0)
            .then(|| Sum { value: gain.value / seconds, variance: gain.variance / (seconds * seconds) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After each exact reading, a second apart, whether the series keeps growing.
    fn verdicts(sizes: impl IntoIterator<Item = f64>) -> Vec<Option<f64>> {
        let mut trend = Trend::default();
        let verdict = |(second, value): (usize, f64)| {
            trend.push(second as f64, Sum { value, variance: 0.0 }, 0.0);
            assert!(trend.points.len() <= MAX_POINTS);
            trend.growth(3).map(|rate| rate.value)
        };
        sizes.into_iter().enumerate().map(verdict).collect()
    }

    #[test]
    fn steady_growth_is_found_at_the_third_rise_with_its_rate() {
        let found = verdicts((0..500).map(|second| 100.0 * f64::from(second)));
        assert_eq!(found[..3], [None; 3]);
        assert!(found[3..].iter().all(|rate| *rate == Some(100.0)), "{found:?}");
    }

    #[test]
    fn a_cache_is_cleared_soon_after_it_is_full() {
        let found = verdicts((0..500).map(|second| 100.0 * f64::from(second.min(50))));
        assert!(found[50].is_some() && found[53..].iter().all(Option::is_none), "{found:?}");
    }

    #[test]
    fn a_vector_that_doubles_stays_found() {
        let found = verdicts((1..2000_u32).map(|len| f64::from(len.next_power_of_two())));
        assert!(found[16..].iter().all(Option::is_some), "{found:?}");
    }

    #[test]
    fn sizes_that_go_up_and_down_do_not_keep_growing() {
        let mut random = fastrand::Rng::with_seed(7);
        let found = verdicts((0..2000).map(|_| 1e6 * random.f64()));
        assert!(found[20..].iter().all(Option::is_none));
        assert!(verdicts((0..200).map(|second| f64::from(second % 20)))[20..].iter().all(Option::is_none));
    }

    #[test]
    fn sampling_noise_in_a_cache_that_turns_over_is_not_growth() {
        let mut alarms = 0;
        for seed in 0..100 {
            let (mut random, mut trend, mut samples) = (fastrand::Rng::with_seed(seed), Trend::default(), 0);
            trend.push(0.0, Sum::default(), 0.0);
            for second in 1..100 {
                // 400 candidates, each sampled one time in ten; half are replaced every second.
                let kept = (0..samples).filter(|_| random.bool()).count();
                samples = kept + (0..if second == 1 { 400 } else { 200 }).filter(|_| random.f64() < 0.1).count();
                let size = |samples: usize| Sum { value: 1e4 * samples as f64, variance: 9e7 * samples as f64 };
                trend.push(f64::from(second), size(samples), size(kept).variance);
                alarms += usize::from(trend.growth(3).is_some());
            }
        }
        assert_eq!(alarms, 0);
    }
}
