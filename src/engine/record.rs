//! What is remembered about a tracked block, and how a label gets there.

use std::sync::Arc;

use super::cold::{self, Boundary};
use super::stacks::StackNode;
use super::{Label, TABLE, local};
use crate::sys;

#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) size: usize,
    pub(crate) stack: &'static StackNode,
    /// The time of birth, on `sys::now`'s clock.
    pub(crate) born: u64,
    /// How many blocks this one stands for as a sample. Zero if the sampler
    /// passed it over and only its label has it tracked.
    pub(crate) weight: f32,
    pub(crate) thread: u32,
    pub(crate) context: Context,
    pub(crate) label: Option<Arc<Label>>,
}

/// The scopes that a thread is in, as its tracked blocks remember them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Context {
    /// The tag's number, or zero.
    pub(crate) tag: u16,
    pub(crate) may_leak: bool,
}

/// Labels a block that the caller keeps alive for the length of the call.
/// Returns false if there was no room for it.
///
/// Call it inside `own`, with `Tally` as the global allocator.
pub(crate) fn attach_label(address: usize, size: usize, mut label: Label, boundary: Boundary) -> bool {
    if !label.admit() {
        return false;
    }
    let earlier = TABLE.update(address, |record| record.label.as_ref().map(|label| label.era));
    label.era = earlier.flatten().unwrap_or_else(|| TABLE.era());
    let label = Arc::new(label);
    if earlier.is_some() {
        return TABLE.update(address, |record| record.label.replace(label)).is_some();
    }
    cold::track(address, labelled(size, label, boundary))
}

/// A record for something that is first seen now, on this thread.
pub(super) fn labelled(size: usize, label: Arc<Label>, boundary: Boundary) -> Record {
    let (thread, context) = local::with(|local| {
        local.slot();
        (local.id(), local.context.get())
    });
    Record {
        size,
        stack: cold::current_stack(boundary),
        born: sys::now(),
        weight: 0.0,
        thread,
        context,
        label: Some(label),
    }
}
