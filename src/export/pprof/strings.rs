//! Builds a profile's table of strings.

use indexmap::IndexSet;

use super::proto;

pub(super) struct Strings(IndexSet<String>);

impl Default for Strings {
    /// The first string must be the empty one.
    fn default() -> Self {
        Self(IndexSet::from([String::new()]))
    }
}

impl Strings {
    pub(super) fn of(&mut self, text: &str) -> u64 {
        self.0.get_index_of(text).unwrap_or_else(|| self.0.insert_full(text.to_owned()).0) as u64
    }

    pub(super) fn value_type(&mut self, (name, unit): (&str, &str)) -> proto::ValueType {
        proto::ValueType { name: self.of(name), unit: self.of(unit) }
    }

    pub(super) fn finish(self) -> Vec<Vec<u8>> {
        self.0.into_iter().map(String::into_bytes).collect()
    }
}
