//! What the engine remembers about a tracked block.

use std::ops::Deref;
use std::sync::Arc;

use super::blocks::Entry;
use super::filter::{FILTER, Filter};
use super::label::Label;
use super::stack_id::StackId;
use super::table::Table;

/// Every tracked block, by address. It starts as all zeros, and so takes no room in the program's file.
pub(crate) static TABLE: Table<LiveBlock, GlobalFilter> = Table::new(GlobalFilter);

/// Stands for `&FILTER` without storing a pointer.
pub(crate) struct GlobalFilter;

impl Deref for GlobalFilter {
    type Target = Filter;

    #[inline]
    fn deref(&self) -> &Filter {
        &FILTER
    }
}

const _: () = assert!(size_of::<Entry<LiveBlock>>() <= 64, "an entry fits in a cache line");

#[derive(Clone)]
pub(crate) struct LiveBlock {
    pub(crate) size: usize,
    pub(crate) stack: StackId,
    /// When it was allocated, in nanoseconds on the clock of `sys::now`.
    pub(crate) born: u64,
    /// How many blocks this one stands for as a sample. Zero if the sampler did not pick it, and it is tracked
    /// only because it has a label.
    pub(crate) weight: f32,
    pub(crate) thread: u32,
    pub(crate) context: Context,
    /// Whether `Regrowth::count_end` has counted it.
    pub(crate) is_counted_as_end: bool,
    pub(crate) label: Option<Arc<Label>>,
}

/// The `tag` and `allow_leaks` scopes that a thread is in. Each block that it tracks gets a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Context {
    /// The tag's number, or zero.
    pub(crate) tag: u16,
    pub(crate) may_leak: bool,
}
