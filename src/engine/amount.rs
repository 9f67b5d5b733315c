//! Sums of sampled blocks, with the variance of each sum.
//!
//! A sample of weight `w = 1 / p` adds `w × size` to the estimate and `w × (w − 1) × size²` to its variance. A
//! block that is tracked for certain has `w = 1`, and adds no variance.

use std::ops::AddAssign;

/// An estimate under construction. Variances add up, which standard errors do not.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Sum {
    pub(crate) value: f64,
    pub(crate) variance: f64,
}

impl Sum {
    pub(crate) fn sample(size: f64, weight: f64) -> Self {
        Self { value: weight * size, variance: weight * (weight - 1.0) * size * size }
    }
}

impl AddAssign for Sum {
    fn add_assign(&mut self, other: Self) {
        self.value += other.value;
        self.variance += other.variance;
    }
}

/// A number of blocks and their bytes, exact or estimated.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Amount {
    pub(crate) bytes: Sum,
    pub(crate) blocks: Sum,
}

impl Amount {
    /// What one tracked block of this size and weight stands for.
    pub(crate) fn sample(size: f64, weight: f64) -> Self {
        Self { bytes: Sum::sample(size, weight), blocks: Sum::sample(1.0, weight) }
    }

    pub(crate) fn exact(bytes: f64, blocks: f64) -> Self {
        Self::from_array([bytes, 0.0, blocks, 0.0])
    }

    /// The bytes, their variance, the blocks, and their variance.
    pub(crate) fn to_array(self) -> [f64; 4] {
        [self.bytes.value, self.bytes.variance, self.blocks.value, self.blocks.variance]
    }

    pub(crate) fn from_array(parts: [f64; 4]) -> Self {
        let [bytes, blocks] = [0, 2].map(|at| Sum { value: parts[at], variance: parts[at + 1] });
        Self { bytes, blocks }
    }

    /// Adding this subtracts an independent estimate, so the variances add up.
    pub(crate) fn negated(self) -> Self {
        Self::from_array([-self.bytes.value, self.bytes.variance, -self.blocks.value, self.blocks.variance])
    }

    /// Adding this subtracts an earlier reading of a running total, whose samples cancel with their variance.
    pub(crate) fn cancelled(self) -> Self {
        Self::from_array(self.to_array().map(|part| -part))
    }

    /// True if less than half a byte and half a block is left, as after a subtraction.
    pub(crate) fn is_zero(self) -> bool {
        self.bytes.value.abs() < 0.5 && self.blocks.value.abs() < 0.5
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.blocks += other.blocks;
    }
}

impl std::iter::Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        let mut sum = Self::default();
        amounts.for_each(|amount| sum += amount);
        sum
    }
}
