//! Weighted histograms that can be added to from inside the allocator.
//!
//! The buckets are those of an HDR histogram with two significant digits:
//! exact up to 255, then 128 to each power of two. Only pages that are added
//! to take up memory.

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Weights are kept in units of `1 / WEIGHT_UNIT`.
pub(crate) const WEIGHT_UNIT: u64 = 256;

const STEP_BITS: u32 = 7;
const BUCKETS: usize = (65 - STEP_BITS as usize) << STEP_BITS;

/// Threads add to different copies, so that they seldom share a cache line.
const COPIES: usize = 4;

pub(crate) struct Buckets([[AtomicU64; BUCKETS]; COPIES]);

/// The sizes of all blocks ever allocated.
pub(crate) static SIZES: Buckets = Buckets::new();
/// The lifetimes of freed blocks, in nanoseconds.
pub(crate) static LIFETIMES: Buckets = Buckets::new();

#[inline]
pub(crate) fn bucket_of(value: u64) -> usize {
    let shift = (value | 1 << STEP_BITS).ilog2() - STEP_BITS;
    ((shift as usize) << STEP_BITS) + (value >> shift) as usize
}

/// The values that fall into a bucket.
pub(crate) fn bucket_range(bucket: usize) -> RangeInclusive<u64> {
    let shift = (bucket >> STEP_BITS).saturating_sub(1);
    let lowest = ((bucket - (shift << STEP_BITS)) as u64) << shift;
    lowest..=lowest | ((1 << shift) - 1)
}

impl Buckets {
    pub(super) const fn new() -> Self {
        Self([const { [const { AtomicU64::new(0) }; BUCKETS] }; COPIES])
    }

    pub(super) fn add(&self, thread: u32, value: u64, weight: f32) {
        let units = (weight * WEIGHT_UNIT as f32 + 0.5) as u64;
        self.0[thread as usize % COPIES][bucket_of(value)].fetch_add(units, Relaxed);
    }

    /// The lowest value and the weight of each bucket in use.
    pub(crate) fn read(&self) -> impl Iterator<Item = (u64, u64)> {
        (0..BUCKETS).filter_map(|index| {
            let weight = self.0.iter().fold(0_u64, |sum, copy| sum.saturating_add(copy[index].load(Relaxed)));
            (weight > 0).then(|| (*bucket_range(index).start(), weight))
        })
    }

    pub(super) fn resident_bytes(&self) -> usize {
        let pages = self.0.as_flattened().chunks(crate::sys::PAGE / size_of::<u64>());
        pages.filter(|page| page.iter().any(|bucket| bucket.load(Relaxed) != 0)).count() * crate::sys::PAGE
    }
}

/// One thread's blocks of weight 1 that a histogram does not have yet. A bucket is passed on when its byte is full.
pub(super) struct PendingBuckets([u8; BUCKETS]);

impl PendingBuckets {
    #[inline]
    pub(super) fn add(&mut self, value: u64, shared: &Buckets) {
        let bucket = bucket_of(value);
        self.0[bucket] = self.0[bucket].wrapping_add(1);
        if self.0[bucket] == 0 {
            shared.0[0][bucket].fetch_add(WEIGHT_UNIT << u8::BITS, Relaxed);
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn flush(&mut self, shared: &Buckets) {
        // Most runs are empty, and one comparison skips them.
        const RUN: usize = 1 << STEP_BITS;
        for (run, shared) in self.0.chunks_mut(RUN).zip(shared.0[0].chunks(RUN)).filter(|it| *it.0 != [0; RUN]) {
            for (count, shared) in run.iter_mut().zip(shared).filter(|it| *it.0 != 0) {
                shared.fetch_add(WEIGHT_UNIT * u64::from(std::mem::take(count)), Relaxed);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_are_those_of_hdrhistogram() {
        static ALL: Buckets = Buckets::new();
        let mut expected = hdrhistogram::Histogram::<u64>::new(2).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for thread in 0..20_000 {
            let value = random.u64(..) >> random.u32(1..64);
            ALL.add(thread, value, 1.5);
            expected.record_n(value, WEIGHT_UNIT * 3 / 2).unwrap();
        }
        let expected: Vec<_> = expected
            .iter_recorded()
            .map(|step| (expected.lowest_equivalent(step.value_iterated_to()), step.count_at_value()))
            .collect();
        assert_eq!(ALL.read().collect::<Vec<_>>(), expected);
        ALL.add(0, u64::MAX, 1.0);
        assert_eq!(ALL.read().last(), Some((255 << 56, WEIGHT_UNIT)));
    }
}
