//! Sums of weighted samples, with their errors.
//!
//! A sample of weight `w = 1 / p` adds `w × size` to the estimate and
//! `w × (w − 1) × size²` to its variance. A block tracked for certain has
//! `w = 1`, and adds none.

use std::ops::AddAssign;

use super::Buffer;

/// A figure from sampled blocks. The truth is within two standard errors
/// about 95 times in 100, once it rests on a few dozen samples.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Estimate {
    /// The unbiased estimate.
    pub value: f64,
    /// Its standard error: zero when every block in it was tracked for certain.
    pub std_error: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Sum {
    pub(crate) value: f64,
    pub(crate) variance: f64,
}

impl Sum {
    pub(crate) fn sample(size: f64, weight: f64) -> Self {
        Self { value: weight * size, variance: weight * (weight - 1.0) * size * size }
    }

    pub(crate) fn estimate(self) -> Estimate {
        Estimate { value: self.value, std_error: self.variance.max(0.0).sqrt() }
    }
}

impl AddAssign for Sum {
    fn add_assign(&mut self, other: Self) {
        self.value += other.value;
        self.variance += other.variance;
    }
}

/// Some blocks and their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Amount {
    pub(crate) bytes: Sum,
    pub(crate) blocks: Sum,
}

impl Amount {
    pub(crate) fn of<'a>(buffers: impl IntoIterator<Item = &'a Buffer>) -> Self {
        let mut sum = Self::default();
        for buffer in buffers {
            sum.bytes += Sum::sample(buffer.size as f64, buffer.weight());
            sum.blocks += Sum::sample(1.0, buffer.weight());
        }
        sum
    }

    /// True if less than half a byte and half a block is left, as after a subtraction.
    pub(super) fn is_nothing(self) -> bool {
        self.bytes.value.abs() < 0.5 && self.blocks.value.abs() < 0.5
    }

    pub(super) fn scaled(self, values: f64, variances: f64) -> Self {
        let scale = |sum: Sum| Sum { value: sum.value * values, variance: sum.variance * variances };
        Self { bytes: scale(self.bytes), blocks: scale(self.blocks) }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.blocks += other.blocks;
    }
}
