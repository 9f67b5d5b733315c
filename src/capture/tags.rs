//! Maps each tag's name to the small number that a tracked block stores, and back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwapOption;
use indexmap::IndexSet;

use crate::engine::RecursionGuard;

/// Names beyond this many share one number.
const MAX_TAGS: usize = 1024;
const OTHER: u16 = u16::MAX;

/// The name of tag `n` is at position `n - 1`. Zero means no tag.
static NAMES: ArcSwapOption<IndexSet<Arc<str>>> = ArcSwapOption::const_empty();
/// How many scopes got the tag `(other)`.
pub(super) static DROPPED: AtomicU64 = AtomicU64::new(0);

/// The number for a name, which is added if it is new. This takes no lock, so it is safe in a forked child.
pub(crate) fn tag_number(_: &RecursionGuard, name: &str) -> u16 {
    loop {
        let names = NAMES.load();
        if let Some(position) = names.as_ref().and_then(|names| names.get_index_of(name)) {
            return position as u16 + 1;
        }
        if names.as_ref().is_some_and(|names| names.len() >= MAX_TAGS) {
            DROPPED.fetch_add(1, Ordering::Relaxed);
            return OTHER;
        }
        let mut grown = names.as_deref().cloned().unwrap_or_default();
        grown.insert(name.into());
        NAMES.compare_and_swap(&names, Some(Arc::new(grown)));
    }
}

pub(super) fn name(number: u16) -> Option<Arc<str>> {
    match number {
        0 => None,
        OTHER => Some("(other)".into()),
        _ => NAMES.load().as_ref()?.get_index(usize::from(number) - 1).cloned(),
    }
}
