//! What one stack has ever allocated, and what became of those blocks.

use allocator_api2::boxed::Box;

use crate::engine::amount::Amount;
use crate::engine::arena::Arena;
use crate::engine::churn::{Churn, Lives, Regrowth};

/// A copy of an [`Account`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) allocated: Amount,
    pub(crate) churn: Churn,
    /// The longest that one of the stack's tracked blocks lived before it was freed, in nanoseconds.
    pub(crate) longest_life: u64,
}

#[derive(Default)]
pub(crate) struct Account {
    /// The stack's tracked blocks and external buffers that are not freed, plus one if it is kept for good. It can be too low
    /// while a thread has counts pending.
    pub(crate) live: i64,
    /// How many threads may have allocations from this stack pending.
    pub(crate) pins: u32,
    /// The peak has a freed block of this stack for as long as the table's epoch is below this.
    pub(crate) needed_until: u64,
    pub(crate) allocated: Amount,
    pub(crate) lives: Lives,
    pub(crate) longest_life: u64,
    /// Empty until the stack is seen to call `realloc`, which few do.
    pub(crate) regrowth: Option<Box<Regrowth, Arena>>,
}

impl Account {
    pub(super) fn is_in_use(&self, epoch: u64) -> bool {
        self.live != 0 || self.pins != 0 || epoch < self.needed_until
    }

    /// Adds the sums of a stack that is being dropped.
    pub(super) fn absorb(&mut self, other: Self) {
        self.allocated += other.allocated;
        self.lives += other.lives;
        match (&mut self.regrowth, other.regrowth) {
            (Some(own), Some(other)) => own.absorb(&other),
            (own @ None, other) => *own = other,
            (Some(_), None) => {}
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn totals(&self) -> Totals {
        let churn = Churn::new(self.lives, self.regrowth.as_deref());
        Totals { allocated: self.allocated, churn, longest_life: self.longest_life }
    }
}

/// Ranks stacks by what they have allocated. Very many small blocks matter as much as a few large ones, so each block
/// counts as a kibibyte more.
pub(crate) fn importance(allocated: Amount) -> u64 {
    (allocated.bytes.value + 1024.0 * allocated.blocks.value) as u64
}
