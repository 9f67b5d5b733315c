//! Distributions of sizes and times.

use std::fmt;
use std::ops::RangeInclusive;

use crate::engine::RecursionGuard;
use crate::engine::buckets::{WEIGHT_UNIT, bucket_of, bucket_range};

/// An HDR histogram: values are kept to within 1%, and exactly below 256.
///
/// Each sample counts for the blocks that it stands for, so small blocks are
/// not outweighed by large ones, which are sampled more often.
#[derive(Clone)]
pub struct Histogram(Vec<Bucket>);

/// The index of a bucket in use, and its weight in units of `1 / WEIGHT_UNIT`. A histogram has them in rising order.
type Bucket = (usize, u64);

impl Histogram {
    /// From values and their weights in units of `1 / WEIGHT_UNIT`.
    pub(crate) fn from_units(_: &RecursionGuard, values: impl Iterator<Item = (u64, u64)>) -> Self {
        let mut buckets: Vec<Bucket> = Vec::new();
        for (value, units) in values.filter(|&(_, units)| units > 0) {
            match buckets.binary_search_by_key(&bucket_of(value), |&(bucket, _)| bucket) {
                Ok(index) => buckets[index].1 = buckets[index].1.saturating_add(units),
                Err(index) => buckets.insert(index, (bucket_of(value), units)),
            }
        }
        Self(buckets)
    }

    fn total(&self) -> u64 {
        self.0.iter().fold(0, |sum, &(_, units)| sum.saturating_add(units))
    }

    pub(crate) fn from_weights(guard: &RecursionGuard, values: impl Iterator<Item = (u64, f64)>) -> Self {
        Self::from_units(guard, values.map(|(value, weight)| (value, (weight * WEIGHT_UNIT as f64).round() as u64)))
    }

    /// The estimated number of blocks.
    pub fn count(&self) -> f64 {
        self.total() as f64 / WEIGHT_UNIT as f64
    }

    /// The value that a share `quantile` (0 to 1) of the blocks do not exceed.
    /// `None` if the histogram is empty.
    pub fn quantile(&self, quantile: f64) -> Option<u64> {
        let mut rest = ((quantile.clamp(0.0, 1.0) * self.total() as f64).ceil() as u64).min(self.total());
        let (bucket, _) = self.0.iter().find(|&&(_, units)| {
            rest = rest.saturating_sub(units);
            rest == 0
        })?;
        Some(if quantile <= 0.0 { *bucket_range(*bucket).start() } else { *bucket_range(*bucket).end() })
    }

    /// The buckets that hold anything, in rising order, with the estimated blocks in each.
    pub fn buckets(&self) -> impl Iterator<Item = (RangeInclusive<u64>, f64)> {
        self.0.iter().map(|&(bucket, units)| (bucket_range(bucket), units as f64 / WEIGHT_UNIT as f64))
    }
}

impl fmt::Debug for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Histogram").field("count", &self.count()).field("median", &self.quantile(0.5)).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_quantiles_and_buckets_are_those_of_hdrhistogram() {
        let mut random = fastrand::Rng::with_seed(2);
        for len in [0, 1, 2, 10, 5000] {
            let values: Vec<_> = (0..len).map(|_| (random.u64(..) >> random.u32(1..64), random.u64(..2000))).collect();
            let (ours, mut theirs) = (
                crate::engine::guarded(|guard| Histogram::from_units(guard, values.iter().copied())),
                hdrhistogram::Histogram::<u64>::new(2).unwrap(),
            );
            values.iter().for_each(|&(value, units)| theirs.record_n(value, units).unwrap());
            assert_eq!(ours.count(), theirs.len() as f64 / 256.0);
            for quantile in [-1.0_f64, 0.0, 1e-9, 0.25, 0.5, 0.999, 1.0, 2.0] {
                let expected = (!theirs.is_empty()).then(|| theirs.value_at_quantile(quantile.clamp(0.0, 1.0)));
                assert_eq!(ours.quantile(quantile), expected, "{quantile} of {len}");
            }
            let expected = theirs.iter_recorded().map(|step| {
                let value = step.value_iterated_to();
                (
                    theirs.lowest_equivalent(value)..=theirs.highest_equivalent(value),
                    step.count_at_value() as f64 / 256.0,
                )
            });
            assert!(ours.buckets().eq(expected));
        }
    }
}
