//! Judges the process's exact totals: the heap, and the resident memory outside it.

use super::curve::{Curve, Kind, Rise, Threshold};
use super::outcome::Outcome;
use crate::engine::Sum;
use crate::model::PartSizes;

/// A smaller gain of the heap is not called growth.
pub(super) const MIN_HEAP_GAIN: f64 = 32.0 * 1024.0;
/// Resident size moves in steps of huge pages, so a smaller gain outside the heap means nothing.
pub(super) const MIN_OUTSIDE_GAIN: f64 = 4.0 * 1024.0 * 1024.0;

/// Huge pages round up what an allocator holds, and can add this share to it in resident memory.
pub(super) const HUGE_PAGE_SLACK: f64 = 0.125;

/// Growth that has lasted this many seconds is judged however few readings have seen it.
pub(super) const LONG_ENOUGH: f64 = 60.0;

const EXACT: Threshold = Threshold { errors: 0.0, errors_per_third: 0.0, share_per_third: 0.12 };

/// The process's totals at one moment, in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Total {
    /// In nanoseconds on the clock of `sys::now`.
    pub(crate) nanos: u64,
    pub(crate) live: u64,
    pub(crate) peak: u64,
    /// What the allocator holds, if it tells.
    pub(crate) held: Option<u64>,
    pub(crate) resident: Option<u64>,
    /// heaptally's own memory.
    pub(crate) own: u64,
    /// C's share of `live`, if it is counted.
    pub(crate) c_live: Option<u64>,
    pub(crate) parts: Option<PartSizes>,
}

impl Total {
    /// The resident memory that is surely neither the heap's nor heaptally's. It serves where the parts are not known.
    ///
    /// The heap's share is what the allocator holds. But glibc's figure includes the blocks of C code, and any
    /// allocator's includes the free pages that it hoards. So the share is at most twice the heap's peak, which is
    /// enough for rounding and for a container's old blocks. Pages that were never written are held and not
    /// resident, so the result errs low.
    pub(crate) fn outside(&self) -> Option<u64> {
        let heap =
            self.held.unwrap_or(u64::MAX).saturating_add(self.c_live.unwrap_or(0)).min(self.peak.saturating_mul(2));
        Some(self.resident?.saturating_sub(heap).saturating_sub(self.own))
    }
}

/// An exact size over time.
pub(super) struct Series(Curve);

impl Series {
    /// From times in rising order, each with its size.
    pub(super) fn new(sizes: impl Iterator<Item = (f64, u64)>) -> Self {
        let points: Vec<(f64, Sum)> =
            sizes.map(|(time, size)| (time, Sum { value: size as f64, variance: 0.0 })).collect();
        Self(Curve { end: points.last().map_or(0.0, |point| point.0), points, kind: Kind::Exact })
    }

    /// The lowest and the highest size from `from` to `to`.
    pub(super) fn range(&self, from: f64, to: f64) -> (f64, f64) {
        let sizes = self.0.since(from).iter().take_while(|point| point.0 <= to).map(|point| point.1.value);
        sizes.fold((f64::MAX, 0.0), |(low, high), size| (low.min(size), high.max(size)))
    }

    /// The lowest size in the last third of the series, or in its last minute, and at the point before that.
    pub(super) fn recent_low(&self) -> f64 {
        let life = self.0.points.first().map_or(0.0, |first| self.0.end - first.0);
        let from = self.0.end - (life / 3.0).min(60.0);
        let before = self.0.points.iter().rfind(|point| point.0 < from);
        self.range(before.map_or(from, |point| point.0), self.0.end).0
    }

    /// How much the size rose between two times.
    pub(super) fn gain(&self, (from, to): (f64, f64)) -> f64 {
        self.0.at(to).value - self.0.at(from).value
    }

    /// The highest size, and when the series first came close to it.
    pub(super) fn high(&self) -> (f64, f64) {
        let high = self.range(0.0, self.0.end).1;
        (high, self.0.points.iter().find(|point| point.1.value >= 0.95 * high).map_or(0.0, |point| point.0))
    }

    /// What a heap has done that does not keep growing.
    pub(super) fn outcome_without_growth(&self, min_span: f64) -> Outcome {
        let (Some(&(started, first)), end) = (self.0.points.first(), self.0.end) else { return Outcome::TooEarly };
        let earlier_high = self.range(started, end - min_span.max((end - started) / 16.0).min((end - started) / 2.0)).1;
        let (size, is_above) =
            (self.0.at(end).value, |size: f64, factor: f64, earlier: f64| size > factor * earlier + MIN_HEAP_GAIN);
        // A late jump may be a container's doubling, with the next one still to come.
        let late = self.0.since(started + 0.45 * (end - started));
        let has_jumped = late.windows(2).any(|pair| {
            is_above(pair[1].1.value.min(size), 1.5, pair[0].1.value)
                && is_above(size, 1.25, self.range(started, pair[0].0).1)
        });
        if is_above(size, 1.05, earlier_high) || has_jumped {
            return Outcome::TooEarly;
        }
        let (high, reached) = self.high();
        match self.0.since(reached).iter().find(|point| point.1.value < high / 2.0) {
            _ if high <= 1.25 * (first.value + MIN_HEAP_GAIN) => Outcome::Steady,
            Some(&(fell, _)) if self.range(fell, end).1 < high / 2.0 => Outcome::Freed,
            None if self.range(reached, end).0 >= 0.8 * high => Outcome::LevelledOff,
            // It rose until a moment ago, and may be half way through freeing that.
            None if is_above(high, 1.05, earlier_high) => Outcome::TooEarly,
            _ => Outcome::Steady,
        }
    }

    pub(super) fn rise(&self, min_span: f64, min_gain: f64) -> Option<Rise> {
        self.smooth_rise(min_span, min_gain).or_else(|| self.rise_under_noise(min_span, min_gain))
    }

    pub(super) fn smooth_rise(&self, min_span: f64, min_gain: f64) -> Option<Rise> {
        let accept = |start: f64, gain: f64| {
            gain >= min_gain && self.0.outweighs_falls(start, gain, 2.0) && !self.may_be_one_step(start, gain)
        };
        let mut rise = self.0.rise(min_span, EXACT, &accept)?;
        // The rate is measured from a reading, whose moment is known in seconds as well as in steps.
        let (from, size) = self.0.since(rise.measured.0)[0];
        (rise.measured.0, rise.gain.value) = (from, self.0.at(self.0.end).value - size.value);
        // The longest window that passes can begin before the growth does.
        let low = self.0.at(rise.since).value + rise.gain.value / 50.0;
        let flat = self.0.since(rise.since).iter().take_while(|point| point.1.value <= low);
        rise.since = flat.last().map_or(rise.since, |point| point.0.max(rise.since));
        Some(rise)
    }

    /// Whether nearly all of the `gain` since `start` came in one long gap between readings. The curve is a straight line
    /// there, but the size may have taken a single step.
    fn may_be_one_step(&self, start: f64, gain: f64) -> bool {
        self.0.since(start).windows(2).any(|pair| {
            let (from, to) = (pair[0].0, pair[1].0);
            ((self.0.end - start) / 3.0..LONG_ENOUGH).contains(&(to - from))
                && self.gain((from.max(start), to)) > (1.0 - 2.0 * EXACT.share_per_third) * gain
        })
    }

    /// Growth that is smaller than the swings around it: both the lows and the highs of four quarters rise.
    fn rise_under_noise(&self, min_span: f64, min_gain: f64) -> Option<Rise> {
        const MIN_POINTS: usize = 32;
        let (end, life) = (self.0.end, self.0.end - self.0.points.first()?.0);
        [0.95, 0.75, 0.5, 0.33].into_iter().map(|share| share * life).find_map(|span| {
            let since = end - span;
            let quarters =
                [0.0, 1.0, 2.0, 3.0].map(|n| self.range(since + n * span / 4.0, since + (n + 1.0) * span / 4.0));
            let rises = |sizes: [f64; 4]| {
                let gain = sizes[3] - sizes[0];
                gain >= min_gain && sizes.windows(2).all(|pair| pair[1] - pair[0] >= gain / 6.0)
            };
            let is_growing = span >= min_span
                && self.0.since(since).len() >= MIN_POINTS
                && rises(quarters.map(|(low, _)| low))
                && rises(quarters.map(|(_, high)| high))
                // One long tooth has rising quarters too, but an earlier tooth was as high.
                && (span > life / 2.0 || quarters[2].1 > self.range(0.0, since).1)
                // A smooth series has been judged already, and more sharply.
                && !self.0.outweighs_falls(since, quarters[3].0 - quarters[0].0, 2.0);
            let gain = Sum { value: quarters[3].0 - quarters[0].0, variance: 0.0 };
            is_growing.then_some(Rise { since, measured: (since, end - span / 4.0), gain })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rise(size: impl Fn(u64) -> u64) -> Option<Rise> {
        Series::new((0..=1000).map(|time| (time as f64, size(time)))).rise(10.0, 100.0)
    }

    #[test]
    fn growth_is_found_under_larger_swings_and_swings_alone_are_none() {
        let pace = rise(|time| 10 * time + 200 * (time % 100)).unwrap().pace();
        assert!((8.0..12.0).contains(&pace), "{pace}");
        for period in [7, 100, 260, 340, 499] {
            assert!(rise(|time| 200 * (time % period)).is_none(), "{period}");
        }
    }

    #[test]
    fn a_heap_that_does_not_keep_growing_has_its_story() {
        let outcome = |size: &dyn Fn(u64) -> u64| {
            Series::new((0..=100).map(|time| (time as f64, size(time) << 20))).outcome_without_growth(3.0)
        };
        assert_eq!(outcome(&|time| time.min(40)), Outcome::LevelledOff);
        assert_eq!(outcome(&|time| if time < 99 { time.min(60) } else { 0 }), Outcome::Freed);
        assert_eq!([outcome(&|time| time % 30), outcome(&|_| 50)], [Outcome::Steady; 2]);
        assert_eq!(outcome(&|time| if time < 100 { time } else { 65 }), Outcome::TooEarly);
        assert_eq!(outcome(&|time| time.next_power_of_two()), Outcome::TooEarly);
        assert_eq!(outcome(&|time| 50 + 10 * time.saturating_sub(98)), Outcome::TooEarly);
    }

    #[test]
    fn one_step_across_a_gap_in_the_readings_is_no_growth() {
        let rise = |readings: &[(f64, u64)]| Series::new(readings.iter().copied()).rise(0.4, 100.0);
        assert!(rise(&[(0.0, 0), (0.02, 0), (0.04, 0), (0.67, 9000), (0.69, 9010)]).is_none());
        let stopped = Vec::from_iter((0..100).map(|time| (time as f64, 5000)).chain([(130.0, 9000), (131.0, 9000)]));
        assert!(rise(&stopped).is_none());
        assert!(rise(&[(0.0, 0), (1.0, 1000), (4.0, 4000), (5.0, 5000)]).is_some());
        // A logger that reports every ten minutes has no closer readings.
        assert!(rise(&[(0.0, 0), (600.0, 9000)]).is_some());
    }

    #[test]
    fn growth_is_dated_to_its_start() {
        let since = rise(|time| 50_000 + 100 * time.saturating_sub(700)).unwrap().since;
        assert!((695.0..710.0).contains(&since), "{since}");
    }

    #[test]
    fn a_growing_heap_does_not_hide_what_is_outside_it() {
        let total = Total {
            nanos: 0,
            live: 100,
            peak: 100,
            held: Some(120),
            resident: Some(200),
            own: 10,
            c_live: None,
            parts: None,
        };
        assert_eq!(total.outside(), Some(70));
        assert_eq!(Total { held: Some(1000), resident: Some(1000), ..total }.outside(), Some(790));
        assert_eq!(Total { held: None, ..total }.outside(), Some(0));
    }
}
