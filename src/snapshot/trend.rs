//! Decides whether a series of sizes keeps growing.
//!
//! A stretch of the series *rises* if it gains two standard errors or more. A
//! series *keeps growing* if it ends with several such stretches in a row,
//! which together gain 3.5 standard errors, and twice the largest fall that it
//! has ever shown. A cache that fills and stays fails on the last stretch;
//! noise fails on the errors, and a size that goes up and down on the falls.
//!
//! Stretches of all lengths are tried, so a slow leak is found once it has run
//! long enough. The series is thinned with age, so its memory is bounded.

use super::estimate::Sum;

const MOST_POINTS: usize = 40;
const MOST_STEPS: usize = 8;
const STRETCH_ERRORS: f64 = 2.0;
const TOTAL_ERRORS: f64 = 3.5;
/// How much longer than the last one a wait for the next rise may be. A vector
/// that doubles waits twice as long each time.
const PATIENCE: f64 = 2.25;

#[derive(Clone, Copy)]
struct Point {
    seconds: f64,
    size: Sum,
    /// The variance of all the samples that have joined or left so far. Samples
    /// that stay cancel, so only these make a difference uncertain.
    turnover: f64,
}

impl Point {
    fn gain_since(self, earlier: Self) -> Sum {
        let variance = (self.turnover - earlier.turnover).min(self.size.variance + earlier.size.variance);
        Sum { value: self.size.value - earlier.size.value, variance: variance.max(0.0) }
    }
}

fn exceeds(gain: Sum, errors: f64) -> bool {
    gain.value >= 1.0 && gain.value >= errors * gain.variance.sqrt()
}

#[derive(Clone, Default)]
pub(super) struct Trend {
    points: Vec<Point>,
    /// The latest readings that rose, and the one before them, with no fall between.
    steps: Vec<Point>,
    largest_fall: f64,
    /// Readings since the size last rose.
    idle: u32,
    /// The longest recent run of readings from one rise to the next.
    wait: f64,
}

impl Trend {
    /// Adds a reading. `kept_variance` is the part of the size's variance that
    /// comes from samples that were in the last reading too.
    pub(super) fn push(&mut self, seconds: f64, size: Sum, kept_variance: f64) {
        let mut turnover = 0.0;
        if let Some(last) = self.points.last() {
            turnover = last.turnover + (last.size.variance + size.variance - 2.0 * kept_variance).max(0.0);
            self.largest_fall = self.largest_fall.max(last.size.value - size.value);
            self.idle += 1;
            if size.value >= last.size.value + 1.0 {
                self.wait = f64::from(std::mem::take(&mut self.idle)).max(0.8 * self.wait);
            }
        }
        let point = Point { seconds, size, turnover };
        match self.steps.last().map(|last| size.value - last.size.value) {
            Some(1.0..) => self.steps.push(point),
            Some(-1.0..) => {}
            _ => self.steps = vec![point],
        }
        self.steps.drain(..self.steps.len().saturating_sub(MOST_STEPS));
        self.points.push(point);
        if self.points.len() > MOST_POINTS {
            // Drops the point whose loss leaves the smallest gap for its age.
            let gap = |index: usize| {
                (self.points[index + 1].seconds - self.points[index - 1].seconds)
                    / (seconds - self.points[index].seconds)
            };
            let index = (1..MOST_POINTS - 8).min_by(|&a, &b| gap(a).total_cmp(&gap(b))).unwrap_or(1);
            self.points.remove(index);
        }
    }

    /// True if it has stood still for longer than its own rhythm explains.
    pub(super) fn has_stopped(&self) -> bool {
        f64::from(self.idle) > PATIENCE * self.wait
    }

    pub(super) fn has_fallen(&self) -> bool {
        self.largest_fall >= 1.0
    }

    /// Whether the last `readings` were all zero.
    pub(super) fn is_empty_for(&self, readings: usize) -> bool {
        self.points.iter().rev().take(readings).take_while(|point| point.size.value == 0.0).count() == readings
    }

    /// The growth in bytes a second, if the series ends with `stretches` rises.
    pub(super) fn growth(&self, stretches: usize) -> Option<Sum> {
        let end = self.points.last().filter(|_| !self.has_stopped())?.seconds;
        let nearest =
            |time: f64| self.points.iter().min_by(|a, b| (a.seconds - time).abs().total_cmp(&(b.seconds - time).abs()));
        let in_equal_stretches = self.points.iter().find_map(|first| {
            let time = |step: usize| first.seconds + (end - first.seconds) * step as f64 / stretches as f64;
            self.growth_across(&(0..=stretches).map(time).filter_map(nearest).copied().collect::<Vec<Point>>())
        });
        in_equal_stretches.or_else(|| {
            let steps = &self.steps[self.steps.len().checked_sub(stretches + 1)?..];
            let (before, last) = (steps[stretches - 1].seconds, steps[stretches].seconds);
            self.growth_across(steps).filter(|_| end - last <= PATIENCE * (last - before))
        })
    }

    fn growth_across(&self, cuts: &[Point]) -> Option<Sum> {
        let (first, second, last) = (*cuts.first()?, *cuts.get(1)?, *cuts.last()?);
        let total = last.gain_since(first);
        let keeps_growing = cuts.windows(2).all(|pair| exceeds(pair[1].gain_since(pair[0]), STRETCH_ERRORS))
            && exceeds(total, TOTAL_ERRORS)
            && last.gain_since(second).value > 2.0 * self.largest_fall;
        // The first stretch is left out of the rate: it may hold the start-up.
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
            assert!(trend.points.len() <= MOST_POINTS);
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
