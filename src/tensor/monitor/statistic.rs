//! What a monitor computes. It follows NumPy: a NaN among the elements makes the result NaN.

use std::fmt;
use std::sync::Arc;

use super::Values;

/// What a [`Monitor`](super::Monitor) computes from each tensor, in `f64`.
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum Statistic {
    /// The mean of the absolute values.
    #[default]
    MeanAbs,
    /// The root of the mean square.
    Rms,
    /// The least and the greatest.
    MinMax,
    /// How many are NaN, and how many infinite.
    NonFinite,
    /// Counts in this many equal bins, from the least finite value to the greatest.
    Histogram(usize),
    /// The bytes of the elements.
    Bytes,
    /// Any function: see [`custom`](Self::custom).
    Custom(Custom),
}

type Custom = Arc<dyn Fn(&dyn Values) -> Value + Send + Sync>;

/// The result of a [`Statistic`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields' names say all")]
pub enum Value {
    /// One number.
    Scalar(f64),
    /// The result of [`Statistic::MinMax`].
    Range { min: f64, max: f64 },
    /// The result of [`Statistic::NonFinite`].
    NonFinite { nan: u64, infinite: u64 },
    /// The last bin includes its upper edge. If all values are equal, the bins span one around them.
    Histogram { min: f64, max: f64, counts: Vec<u64> },
    /// The result of [`Statistic::Bytes`].
    Bytes(u64),
    /// The tensor has no elements, or for a histogram no finite ones.
    Empty,
    /// The tensor's elements cannot be read, as with a type of less than a byte.
    Unreadable,
}

impl Statistic {
    /// A statistic of your own.
    pub fn custom(compute: impl Fn(&dyn Values) -> Value + Send + Sync + 'static) -> Self {
        Self::Custom(Arc::new(compute))
    }

    /// Computes it.
    ///
    /// ```
    /// use heaptally::tensor::{Statistic, Value};
    ///
    /// assert_eq!(Statistic::MeanAbs.of(&[-1.0, 3.0]), Value::Scalar(2.0));
    /// ```
    pub fn of(&self, values: &dyn Values) -> Value {
        let result = match self {
            Self::MeanAbs => mean(values, f64::abs).map(|mean| mean.map(Value::Scalar)),
            Self::Rms => mean(values, |value| value * value).map(|mean| mean.map(|mean| Value::Scalar(mean.sqrt()))),
            Self::MinMax => range(values, |_| true).map(|range| range.map(|(min, max)| Value::Range { min, max })),
            Self::NonFinite => {
                let count = |(nan, infinite): (u64, u64), value: f64| {
                    (nan + u64::from(value.is_nan()), infinite + u64::from(value.is_infinite()))
                };
                fold(values, (0, 0), count).map(|(nan, infinite)| Some(Value::NonFinite { nan, infinite }))
            }
            Self::Histogram(bins) => {
                range(values, f64::is_finite).map(|range| range.map(|range| histogram(values, range, (*bins).max(1))))
            }
            Self::Bytes => return Value::Bytes(values.bytes()),
            Self::Custom(compute) => return compute(values),
        };
        result.map_or(Value::Unreadable, |value| value.unwrap_or(Value::Empty))
    }
}

/// Returns `None` if the elements cannot be read. The two functions below return `Some(None)` if there are no
/// elements.
fn fold<T: Copy>(values: &dyn Values, mut state: T, step: impl Fn(T, f64) -> T) -> Option<T> {
    values.read(&mut |value| state = step(state, value)).then_some(state)
}

fn mean(values: &dyn Values, term: fn(f64) -> f64) -> Option<Option<f64>> {
    fold(values, (0.0, 0_u64), |(sum, count), value| (sum + term(value), count + 1))
        .map(|(sum, count)| (count > 0).then(|| sum / count as f64))
}

fn range(values: &dyn Values, wanted: fn(f64) -> bool) -> Option<Option<(f64, f64)>> {
    fold(values, None, |range: Option<(f64, f64)>, value| match range {
        _ if !wanted(value) => range,
        Some((min, _)) if min.is_nan() => range,
        Some((min, max)) if !value.is_nan() => Some((min.min(value), max.max(value))),
        _ => Some((value, value)),
    })
}

fn histogram(values: &dyn Values, (min, max): (f64, f64), bins: usize) -> Value {
    let (min, max) = if min == max { (min - 0.5, max + 0.5) } else { (min, max) };
    let step = (max - min) / bins as f64;
    let edge = |bin: usize| min + bin as f64 * step;
    let mut counts = vec![0; bins];
    values.read(&mut |value| {
        if value.is_finite() {
            // The division may round a value on an edge into the wrong bin.
            let bin = (((value - min) / step) as usize).min(bins - 1);
            let bin = bin - usize::from(bin > 0 && value < edge(bin));
            counts[bin + usize::from(bin + 1 < bins && value >= edge(bin + 1))] += 1;
        }
    });
    Value::Histogram { min, max, counts }
}

impl fmt::Debug for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MeanAbs => "MeanAbs",
            Self::Rms => "Rms",
            Self::MinMax => "MinMax",
            Self::NonFinite => "NonFinite",
            Self::Histogram(bins) => return write!(f, "Histogram({bins})"),
            Self::Bytes => "Bytes",
            Self::Custom(_) => "Custom",
        })
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Print an `f32`'s seven digits where the value fits one. `Debug` switches to exponents for very large
        // and small values.
        let short = |value: &f64| {
            if (*value as f32).is_normal() { format!("{:?}", *value as f32) } else { format!("{value:?}") }
        };
        match self {
            Self::Scalar(value) => f.write_str(&short(value)),
            Self::Range { min, max } => write!(f, "{} to {}", short(min), short(max)),
            Self::NonFinite { nan, infinite } => write!(f, "{nan} NaN, {infinite} infinite"),
            Self::Histogram { min, max, counts } => write!(f, "{} {counts:?} {}", short(min), short(max)),
            Self::Bytes(bytes) => crate::text::Bytes(*bytes).fmt(f),
            Self::Empty => f.write_str("empty"),
            Self::Unreadable => f.write_str("unreadable"),
        }
    }
}
