//! Thins out a series so that it still covers all of its time, and the recent part more densely.

/// The item whose removal leaves the smallest gap relative to its age. It is never the first or the last.
pub(crate) fn least_missed<T>(items: &[T], time: impl Fn(&T) -> u64) -> Option<usize> {
    let now = time(items.last()?);
    let cost = |around: &[T]| {
        let start = time(&around[0]);
        time(&around[2]).saturating_sub(start) as f64 / (now.saturating_sub(start) as f64 + 1.0).sqrt()
    };
    items.windows(3).map(cost).zip(1..).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, index)| index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_series_keeps_its_ends_and_no_wide_gap() {
        let mut kept = Vec::new();
        for time in 0..100_000 {
            kept.push(time);
            if kept.len() > 40 {
                kept.remove(least_missed(&kept, |&time| time).unwrap());
            }
        }
        let gaps: Vec<u64> = kept.windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert_eq!((kept[0], kept[39]), (0, 99_999));
        assert!(gaps.iter().all(|&gap| gap < 10_000) && gaps[38] < gaps[0] / 4, "{gaps:?}");
    }
}
