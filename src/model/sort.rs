//! Stable sorts that share one copy of the algorithm.
//!
//! The standard library compiles about 10 KB of code for each type and comparison that it sorts with, and every
//! program that uses heaptally would carry all of it. These functions sort a list of positions instead.

use std::cmp::Ordering;

pub(crate) fn sort_by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    let mut order = sorted_positions(items.len(), &|a, b| compare(&items[a], &items[b]));
    for index in 0..order.len() {
        // An item from before `index` has been swapped away, to the position that `order` now gives for it.
        while order[index] < index {
            order[index] = order[order[index]];
        }
        items.swap(index, order[index]);
    }
}

pub(crate) fn largest_first<T>(items: &mut [T], size: impl Fn(&T) -> f64) {
    sort_by(items, |a, b| size(b).total_cmp(&size(a)));
}

#[inline(never)]
fn sorted_positions(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut order: Vec<usize> = (0..len).collect();
    order.sort_unstable_by(|&a, &b| compare(a, b).then(a.cmp(&b)));
    order
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_the_standard_stable_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in 0..200 {
            let mut ours: Vec<(u8, usize)> = (0..len).map(|index| (random.u8(..10), index)).collect();
            let mut expected = ours.clone();
            expected.sort_by_key(|item| std::cmp::Reverse(item.0));
            super::largest_first(&mut ours, |item| item.0.into());
            assert_eq!(ours, expected);
        }
    }
}
