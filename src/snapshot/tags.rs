//! Tags: their numbers, their names, and the memory under each.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwapOption;

use super::estimate::Amount;
use super::{Buffer, Estimate};
use crate::engine::own;

/// Names beyond this many share one number.
const MOST_TAGS: usize = 1024;
const OTHER: u16 = u16::MAX;

#[derive(Clone, Default)]
struct Names {
    numbers: HashMap<Arc<str>, u16>,
    /// The name of number `n` is at `n - 1`.
    names: Vec<Arc<str>>,
}

static NAMES: ArcSwapOption<Names> = ArcSwapOption::const_empty();
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// The live memory that was allocated under one [tag](crate::tag).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TagTotal {
    /// The tag.
    pub name: Arc<str>,
    /// Its bytes: exact under `Sampling::All`.
    pub live_bytes: Estimate,
    /// Its blocks.
    pub live_blocks: Estimate,
}

/// The number for a name. A known name takes no lock.
pub(crate) fn number(name: &str) -> u16 {
    own(|| {
        loop {
            let seen = NAMES.load();
            if let Some(names) = &*seen {
                if let Some(&number) = names.numbers.get(name) {
                    return number;
                }
                if names.names.len() >= MOST_TAGS {
                    DROPPED.fetch_add(1, Ordering::Relaxed);
                    return OTHER;
                }
            }
            let mut grown = seen.as_deref().cloned().unwrap_or_default();
            grown.names.push(name.into());
            grown.numbers.insert(name.into(), grown.names.len() as u16);
            NAMES.compare_and_swap(&seen, Some(Arc::new(grown)));
        }
    })
}

pub(super) fn name(number: u16) -> Option<Arc<str>> {
    match number {
        0 => None,
        OTHER => Some("(other)".into()),
        _ => NAMES.load().as_ref()?.names.get(usize::from(number) - 1).cloned(),
    }
}

pub(super) fn dropped() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

pub(super) fn totals(buffers: &[Buffer]) -> Vec<TagTotal> {
    let mut amounts: BTreeMap<&Arc<str>, Amount> = BTreeMap::new();
    for buffer in buffers {
        if let Some(tag) = &buffer.tag {
            *amounts.entry(tag).or_default() += Amount::of([buffer]);
        }
    }
    let total = |(name, amount): (&Arc<str>, Amount)| TagTotal {
        name: name.clone(),
        live_bytes: amount.bytes.estimate(),
        live_blocks: amount.blocks.estimate(),
    };
    let mut totals: Vec<TagTotal> = amounts.into_iter().map(total).collect();
    totals.sort_by(|a, b| b.live_bytes.value.total_cmp(&a.live_bytes.value));
    totals
}
