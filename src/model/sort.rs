//! Stable sorts that share one copy of the algorithm.
//!
//! The standard library compiles about 10 KB of code for each type and comparison that it sorts with, and every
//! program that uses heaptally would carry all of it. These functions sort a list of positions instead.

use std::cmp::Ordering;

pub(crate) fn sort_by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    let order = sorted_positions(items.len(), &|_| 0, &|a, b| compare(&items[a], &items[b]));
    arrange(items, order);
}

/// Faster than [`sort_by`] on long lists, since comparing reads no item.
pub(crate) fn sort_by_number<T>(items: &mut [T], key: impl Fn(&T) -> u64) {
    if items.len() > 1 {
        let order = sorted_positions(items.len(), &|at| key(&items[at]), &|_, _| Ordering::Equal);
        arrange(items, order);
    }
}

pub(crate) fn largest_first<T>(items: &mut [T], size: impl Fn(&T) -> f64) {
    sort_by(items, |a, b| size(b).total_cmp(&size(a)));
}

/// Moves the item at `order[index]` to `index`.
fn arrange<T>(items: &mut [T], mut order: Vec<usize>) {
    for index in 0..order.len() {
        // An item from before `index` has been swapped away, to the position that `order` now gives for it.
        while order[index] < index {
            order[index] = order[order[index]];
        }
        items.swap(index, order[index]);
    }
}

/// Orders positions by `key`, and those with equal keys by `compare`.
#[inline(never)]
fn sorted_positions(len: usize, key: &dyn Fn(usize) -> u64, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut order: Vec<(u64, usize)> = (0..len).map(|at| (key(at), at)).collect();
    order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| compare(a.1, b.1)).then(a.1.cmp(&b.1)));
    order.iter().map(|&(_, at)| at).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_the_standard_stable_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in 0..200 {
            let mut ours: Vec<(u8, usize)> = (0..len).map(|index| (random.u8(..10), index)).collect();
            let (mut expected, mut by_number) = (ours.clone(), ours.clone());
            expected.sort_by_key(|item| std::cmp::Reverse(item.0));
            super::largest_first(&mut ours, |item| item.0.into());
            super::sort_by_number(&mut by_number, |item| u64::MAX - u64::from(item.0));
            assert_eq!([&ours, &by_number], [&expected; 2]);
        }
    }
}
