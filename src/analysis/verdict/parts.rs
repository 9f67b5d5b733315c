//! Judges each part of resident memory: whether it grows, or stands far above the heap.

use super::curve::Rise;
use super::outcome::{Growth, PartVerdict};
use super::totals::{MIN_OUTSIDE_GAIN, Series};
use crate::analysis::thinning::least_missed;
use crate::model::{Member, Part, PartSizes, Resident};

const MAX_READINGS: usize = 512;
const MAX_DESCRIPTIONS: usize = 8;
/// A smaller part is not worth a sentence unless it grows.
pub(super) const MIN_LARGE: u64 = 32 << 20;

#[derive(Default)]
pub(super) struct PartHistory {
    /// Each reading's time on the judge's clock and in nanoseconds, oldest first.
    readings: Vec<(f64, u64, PartSizes)>,
    /// The readings that have members, with their times in nanoseconds.
    descriptions: Vec<(u64, Resident)>,
}

impl PartHistory {
    pub(super) fn push_sizes(&mut self, time: f64, nanos: u64, sizes: PartSizes) {
        if self.readings.last().is_none_or(|last| last.0 <= time) {
            self.readings.push((time, nanos, sizes));
        }
        if self.readings.len() > MAX_READINGS {
            self.readings.remove(least_missed(&self.readings, |reading| (reading.0 * 1e6) as u64).unwrap_or(1));
        }
    }

    pub(super) fn describe(&mut self, nanos: u64, resident: &Resident) {
        self.descriptions.push((nanos, resident.clone()));
        if self.descriptions.len() > MAX_DESCRIPTIONS {
            self.descriptions.remove(least_missed(&self.descriptions, |it| it.0).unwrap_or(1));
        }
    }

    /// The last sizes until a moment in nanoseconds, with the last members until then.
    pub(super) fn latest(&self, until: u64) -> Option<Resident> {
        let described =
            self.descriptions.iter().rfind(|it| it.0 <= until).or(self.descriptions.first()).map(|it| &it.1);
        let sizes = self.readings.iter().rfind(|it| it.1 <= until).map(|it| it.2).or(described.map(|it| it.sizes))?;
        Some(Resident { sizes, ..described.cloned().unwrap_or_default() })
    }

    fn series(&self, until: u64, size: &dyn Fn(&PartSizes) -> u64) -> Series {
        Series::new(self.readings.iter().filter(|it| it.1 <= until).map(|it| (it.0, size(&it.2))))
    }

    /// One part's sizes, each replaced by the median of three. A mapping that moves during a reading can land in the
    /// wrong part for that one.
    fn smoothed(&self, until: u64, part: Part) -> Series {
        let readings = &self.readings[..self.readings.partition_point(|it| it.1 <= until)];
        Series::new(readings.iter().enumerate().map(|(index, reading)| {
            let [before, after] =
                [index.saturating_sub(1), (index + 1).min(readings.len() - 1)].map(|at| readings[at].2[part as usize]);
            (reading.0, reading.2[part as usize].clamp(before.min(after), before.max(after)))
        }))
    }

    /// The parts that are worth naming: those that grow, fastest first, and then the others, largest first.
    /// `is_timed` says whether the times are seconds, and `heap_grows` whether the counters grow. `growth` turns a rise into seconds.
    pub(super) fn judge(
        &self,
        until: u64,
        min_span: f64,
        is_timed: bool,
        heap_grows: bool,
        growth: &dyn Fn(Rise) -> Growth,
    ) -> Vec<PartVerdict> {
        let Some(now) = self.latest(until) else { return Vec::new() };
        let is_heap = |part: Part| now.is_heap(part);
        let sum = |sizes: &PartSizes, wanted: &dyn Fn(Part) -> bool| {
            Part::ALL
                .iter()
                .filter(|&&part| wanted(part))
                .fold(0_u64, |sum, &part| sum.saturating_add(sizes[part as usize]))
        };
        let (heap, whole) = (self.series(until, &|it| sum(it, &is_heap)), self.series(until, &|it| sum(it, &|_| true)));
        let judge = |&part: &Part| {
            let is_real = |rise: &Rise| {
                let (gain, of_heap) = (rise.gain.value, heap.gain(rise.measured));
                // Pages that only pass from one part to another are no growth.
                whole.gain(rise.measured) > gain / 2.0
                    && match part {
                        // Writing to blocks that were allocated earlier makes them resident.
                        _ if is_heap(part) => heap_grows,
                        // These follow the heap, as rounding and as the blocks that containers have outgrown.
                        Part::FreePages => gain > 1.5 * of_heap,
                        Part::CHeap if now.is_split_guessed => gain > of_heap / 8.0,
                        // These have bounds of their own.
                        Part::Code | Part::Heaptally => false,
                        _ => true,
                    }
            };
            let sizes = self.series(until, &|sizes| sizes[part as usize]);
            let rise = self.smoothed(until, part).rise(min_span, MIN_OUTSIDE_GAIN).filter(is_real);
            let (bytes, share) = (now.bytes(part), if part == Part::Code { 2 } else { 5 });
            // Pages that were freed a moment ago, or that the heap keeps coming back to, are no waste.
            let lasting =
                if part == Part::FreePages && is_timed { bytes.min(sizes.recent_low() as u64) } else { bytes };
            let is_large =
                !is_heap(part) && lasting >= MIN_LARGE.max(sum(&now.sizes, &is_heap) / 2).max(now.total() / share);
            let member = if rise.is_some() { self.fastest(&now, part) } else { now.members(part).next() }.cloned();
            (rise.is_some() || is_large).then(|| PartVerdict {
                part,
                bytes,
                growth: rise.map(growth),
                member,
                burst: None,
                survivors: None,
            })
        };
        let mut verdicts = Vec::from_iter(Part::ALL.iter().filter_map(judge));
        crate::model::largest_first(&mut verdicts, |it| it.bytes as f64);
        crate::model::largest_first(&mut verdicts, |it| it.growth.map_or(0.0, |growth| growth.bytes_per_second));
        verdicts
    }

    /// The member that has gained most in the later half of the descriptions.
    fn fastest<'a>(&self, now: &'a Resident, part: Part) -> Option<&'a Member> {
        let earlier = &self.descriptions.get(self.descriptions.len().saturating_sub(1) / 2)?.1;
        let gain = |member: &&Member| {
            let before = earlier.members(part).find(|other| other.name == member.name);
            (member.bytes.saturating_sub(before.map_or(0, |it| it.bytes)), member.bytes)
        };
        now.members(part).max_by_key(gain)
    }
}

/// The joint growth of the parts that the counters do not see, and whose pages the kernel cannot drop.
pub(super) fn growth_outside_heap(parts: &[PartVerdict], resident: &Resident) -> Option<Growth> {
    let can_drop =
        |it: &PartVerdict| it.part == Part::MappedFiles && !it.member.as_ref().is_some_and(|it| it.is_memory_only);
    let outside = parts.iter().filter(|it| !resident.is_heap(it.part) && !can_drop(it));
    outside.filter_map(|it| it.growth).reduce(|a, b| Growth {
        bytes_per_second: a.bytes_per_second + b.bytes_per_second,
        since: a.since.min(b.since),
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// The parts that are said to grow, in 30 readings whose sizes are in MiB.
    fn growing(sizes: impl Fn(u64) -> PartSizes) -> Vec<Part> {
        let mut history = PartHistory::default();
        (0..30).for_each(|time| history.push_sizes(time as f64, time, sizes(time).map(|mib| mib << 20)));
        let growth = |rise: Rise| Growth { bytes_per_second: rise.pace(), since: Duration::ZERO };
        history.judge(u64::MAX, 3.0, true, false, &growth).iter().filter_map(|it| it.growth.map(|_| it.part)).collect()
    }

    #[test]
    fn a_reading_that_went_astray_hides_no_growth() {
        let sizes = |time| {
            if [13, 20, 27].contains(&time) { [0, 0, 0, 0, 4 * time, 0, 5, 0] } else { [0, 4 * time, 0, 0, 0, 0, 5, 0] }
        };
        assert_eq!(growing(sizes), [Part::CHeap]);
    }

    #[test]
    fn a_heap_that_drains_into_free_pages_is_no_growth() {
        assert_eq!(growing(|time| [120 - 4 * time, 0, 4 * time, 0, 0, 0, 5, 0]), []);
    }
}
