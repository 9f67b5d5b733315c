//! A figure that comes from sampled blocks, with its error.

use crate::engine::Sum;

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

impl Estimate {
    /// The estimate for a part of an exact `whole`, as it should be shown. By chance, samples can add up to more than
    /// the whole. An exact figure stays as it is.
    #[must_use]
    pub fn at_most(self, whole: u64) -> Self {
        let scale = if self.std_error > 0.0 && self.value > whole as f64 { whole as f64 / self.value } else { 1.0 };
        Self { value: self.value * scale, std_error: self.std_error * scale }
    }
}

impl Sum {
    pub(crate) fn estimate(self) -> Estimate {
        Estimate { value: self.value, std_error: self.variance.max(0.0).sqrt() }
    }
}
