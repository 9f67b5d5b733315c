//! How the peak grows with the size of the input.

/// From best to worst. Logarithmic counts as constant, and `n log n` as linear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Growth {
    Constant,
    Linear,
    Quadratic,
    Cubic,
}

impl Growth {
    pub(super) const ALL: [Self; 4] = [Self::Constant, Self::Linear, Self::Quadratic, Self::Cubic];

    pub(super) fn name(self) -> &'static str {
        ["constant", "linear", "quadratic", "cubic"][self as usize]
    }

    /// Classifies pairs of an input size and its peak, given in rising order of size. A size whose peak is zero
    /// fits on the stack and says nothing about larger ones, so two sizes must have a peak.
    pub(super) fn of(points: &[(usize, u64)]) -> Option<Self> {
        if points.len() > 1 && points.iter().all(|point| point.1 == 0) {
            return Some(Self::Constant);
        }
        let usable = points.iter().filter(|point| point.0 > 0 && point.1 > 0);
        let points: Vec<(f64, f64)> = usable.map(|&(size, peak)| (size as f64, peak as f64)).collect();
        let [first, .., last] = points[..] else { return None };
        let overall = (last.1 / first.1).ln() / (last.0 / first.0).ln();
        // The exponent comes from comparing the first slope with the last, because a fixed cost does not affect
        // slopes as it does the overall ratio. Over a short range of sizes, though, the slopes would mistake a
        // vector's doubling for a curve, so the overall ratio is used there.
        let slope = |a: (f64, f64), b: (f64, f64)| ((b.1 - a.1) / (b.0 - a.0), b.0);
        let (early, late) = (slope(first, points[1]), slope(points[points.len() - 2], last));
        let has_slopes = points.len() > 2 && last.0 >= 8.0 * first.0 && early.0 > 0.0 && late.0 > 0.0;
        let exponent = if has_slopes { 1.0 + (late.0 / early.0).ln() / (late.1 / early.1).ln() } else { overall };
        Some(Self::ALL[exponent.round().clamp(0.0, 3.0) as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::Growth::{self, *};

    #[test]
    fn classes() {
        type Curve = fn(u64) -> u64;
        let curves: [(Curve, Growth); 9] = [
            (|_| 0, Constant),
            (|_| 4096, Constant),
            (|n| 64 * u64::from(n.ilog2()), Constant),
            (|n| 8 * n, Linear),
            (|n| 1_000_000 + n, Linear),
            (|n| 4 * n.next_power_of_two(), Linear),
            (|n| n * u64::from(n.ilog2()), Linear),
            (|n| 50_000 + 10 * n + n * n, Quadratic),
            (|n| n * n * n, Cubic),
        ];
        for sizes in [&[100, 1000, 10_000][..], &[0, 64, 128, 256, 512, 1024]] {
            for (index, (curve, class)) in curves.into_iter().enumerate() {
                let points: Vec<_> = sizes.iter().map(|&n| (n, curve(n.max(1) as u64))).collect();
                assert_eq!(Growth::of(&points), Some(class), "curve {index} at {sizes:?}");
            }
        }
        assert_eq!(Growth::of(&[(100, 128), (200, 256), (300, 512)]), Some(Linear));
        assert_eq!(Growth::of(&[(100, 128)]), None);
        assert_eq!(Growth::of(&[(100, 0), (1000, 0), (10_000, 40_000)]), None);
        assert_eq!(Growth::of(&[(100, 0), (1000, 4000), (10_000, 40_000)]), Some(Linear));
    }
}
