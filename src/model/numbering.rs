//! Gives each distinct key a number, for tables whose rows refer to each other by position.

use std::hash::{BuildHasher, Hash};

use indexmap::IndexMap;

/// The position of `key` in `table`. A new key is added at the end, with the row that `row` makes for that position.
pub(crate) fn number<K: Hash + Eq, R, S: BuildHasher>(
    table: &mut IndexMap<K, R, S>,
    key: K,
    row: impl FnOnce(usize) -> R,
) -> usize {
    let entry = table.entry(key);
    let position = entry.index();
    entry.or_insert_with(|| row(position));
    position
}
