//! Distributions of sizes and times.

use std::fmt;
use std::ops::RangeInclusive;

use crate::engine::WEIGHT_UNIT;

/// An HDR histogram: values are kept to within 1%, and exactly below 256.
///
/// Each sample counts for the blocks that it stands for, so small blocks are
/// not outweighed by large ones, which are sampled more often.
#[derive(Clone)]
pub struct Histogram(hdrhistogram::Histogram<u64>);

impl Histogram {
    /// From values and their weights in units of `1 / WEIGHT_UNIT`.
    pub(super) fn from_units(values: impl Iterator<Item = (u64, u64)>) -> Self {
        let mut histogram = hdrhistogram::Histogram::new(2).expect("two significant digits are in range");
        for (value, units) in values {
            if histogram.record_n(value, units).is_err() {
                histogram.saturating_record_n(value, units);
            }
        }
        Self(histogram)
    }

    pub(crate) fn from_weights(values: impl Iterator<Item = (u64, f64)>) -> Self {
        Self::from_units(values.map(|(value, weight)| (value, (weight * WEIGHT_UNIT as f64).round() as u64)))
    }

    /// The estimated number of blocks.
    pub fn count(&self) -> f64 {
        self.0.len() as f64 / WEIGHT_UNIT as f64
    }

    /// The value that a share `quantile` (0 to 1) of the blocks do not exceed.
    /// `None` if the histogram is empty.
    pub fn quantile(&self, quantile: f64) -> Option<u64> {
        (!self.0.is_empty()).then(|| self.0.value_at_quantile(quantile.clamp(0.0, 1.0)))
    }

    /// The buckets that hold anything, in rising order, with the estimated blocks in each.
    pub fn buckets(&self) -> impl Iterator<Item = (RangeInclusive<u64>, f64)> {
        self.0.iter_recorded().map(|step| {
            let value = step.value_iterated_to();
            let range = self.0.lowest_equivalent(value)..=self.0.highest_equivalent(value);
            (range, step.count_at_value() as f64 / WEIGHT_UNIT as f64)
        })
    }
}

impl fmt::Debug for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Histogram").field("count", &self.count()).field("median", &self.quantile(0.5)).finish()
    }
}
