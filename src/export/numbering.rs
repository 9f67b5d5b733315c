//! Tables that a file refers to by position.

use std::collections::HashMap;
use std::hash::Hash;

/// Numbers keys from zero, in the order that they are first seen, and keeps a row for each.
pub struct Numbering<K, R> {
    numbers: HashMap<K, usize>,
    /// The rows, by number.
    pub rows: Vec<R>,
}

impl<K, R> Default for Numbering<K, R> {
    fn default() -> Self {
        Self { numbers: HashMap::new(), rows: Vec::new() }
    }
}

impl<K: Hash + Eq, R> Numbering<K, R> {
    /// The number of `key`. If it is new, `row` is given that number and makes its row.
    pub fn number(&mut self, key: K, row: impl FnOnce(usize) -> R) -> usize {
        *self.numbers.entry(key).or_insert_with(|| {
            self.rows.push(row(self.rows.len()));
            self.rows.len() - 1
        })
    }
}
