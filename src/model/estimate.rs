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

impl Sum {
    pub(crate) fn estimate(self) -> Estimate {
        Estimate { value: self.value, std_error: self.variance.max(0.0).sqrt() }
    }
}
