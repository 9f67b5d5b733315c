//! The counts that one thread has yet to add to the stacks' accounts and the histograms, while every block is tracked.
//!
//! A thread mostly allocates and frees from the few stacks that it has just used. Each of those gets a *row* here, so
//! counting a block takes no shared lock or atomic. The rows are part of the thread's slot, and under its lock. A reader
//! flushes them first, and so does dropping them.
//!
//! This code runs inside the allocator and must not unwind.

use allocator_api2::boxed::Box;

use super::amount::{Amount, Sum};
use super::arena::Arena;
use super::buckets::{LIFETIMES, PendingBuckets, SIZES};
use super::churn::Lives;
use super::counts::Source;
use super::stack_id::StackId;
use super::stacks::{self, Account};

const ROWS: usize = 256;

/// The end of a tracked block's life.
#[derive(Clone, Copy)]
pub(super) struct Freed {
    pub(super) nanos: u64,
    pub(super) is_temporary: bool,
    /// As `Account::needed_until`.
    pub(super) needed_until: u64,
}

impl Freed {
    #[inline]
    pub(super) fn add_to(self, account: &mut Account, weight: f32) {
        account.live -= 1;
        account.needed_until = account.needed_until.max(self.needed_until);
        account.longest_life = account.longest_life.max(self.nanos);
        account.lives += Lives::of_block(self.nanos, weight.into(), self.is_temporary);
    }
}

#[derive(Clone, Copy)]
struct Row {
    stack: StackId,
    /// Another stack takes the row if it asks twice in succession. Stacks that never repeat thus go straight to their
    /// accounts, and displace nothing.
    applicant: StackId,
    /// Whether the row keeps its stack from being dropped, as it must before it counts an allocation. A row that only
    /// counts frees need not: until it is flushed, those blocks seem to be live.
    is_pinned: bool,
    allocs: i64,
    bytes: f64,
    frees: i64,
    temporaries: i64,
    nanos: f64,
    longest_life: u64,
    needed_until: u64,
}

impl Row {
    const EMPTY: Self = Self::new(StackId::unknown(Source::Rust));

    const fn new(stack: StackId) -> Self {
        let (allocs, frees, temporaries, longest_life, needed_until, bytes, nanos) = (0, 0, 0, 0, 0, 0.0, 0.0);
        let (applicant, is_pinned) = (stack, false);
        Self { stack, applicant, is_pinned, allocs, bytes, frees, temporaries, nanos, longest_life, needed_until }
    }

    /// Whether the row is, or has now become, that of `stack`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn admits(&mut self, stack: StackId) -> bool {
        if std::mem::replace(&mut self.applicant, stack) == stack && self.stack != stack {
            self.hand_over(stack);
        }
        self.stack == stack
    }

    #[inline(never)]
    fn hand_over(&mut self, stack: StackId) {
        if self.is_pinned || self.frees > 0 {
            stacks::update(self.stack, |account| {
                account.live += self.allocs - self.frees;
                account.pins -= u32::from(self.is_pinned);
                account.needed_until = account.needed_until.max(self.needed_until);
                account.longest_life = account.longest_life.max(self.longest_life);
                account.allocated += Amount::exact(self.bytes, self.allocs as f64);
                let temporaries = Sum { value: self.temporaries as f64, variance: 0.0 };
                account.lives +=
                    Lives { freed: Amount::exact(self.nanos, self.frees as f64), covariance: 0.0, temporaries };
            });
        }
        *self = Self::new(stack);
    }
}

/// It takes only blocks of weight 1.
pub(super) struct Pending {
    rows: [Row; ROWS],
    sizes: PendingBuckets,
    lifetimes: PendingBuckets,
}

impl Pending {
    #[cold]
    pub(super) fn new() -> Option<Box<Self, Arena>> {
        // It is made in place, since the thread may have little stack left.
        // SAFETY: all zeros is a valid value of each field. It makes each row `Row::EMPTY`.
        Some(unsafe { Box::try_new_zeroed_in(Arena).ok()?.assume_init() })
    }

    /// Counts a new block and returns true, unless there is no room to store its stack, or the stack also reallocates. A row has
    /// no room for the sizes that those buffers end at.
    #[inline]
    pub(super) fn count_alloc(&mut self, stack: StackId, addresses: &[u64], size: usize) -> bool {
        let row = &mut self.rows[stack.index(ROWS)];
        let (is_admitted, bytes) = (row.admits(stack), size as i64 as f64);
        let mut is_counted = is_admitted && row.is_pinned;
        if is_counted {
            (row.allocs, row.bytes) = (row.allocs + 1, row.bytes + bytes);
        } else {
            stacks::store(stack, addresses, /* tracks_all */ true, |account| {
                is_counted = account.regrowth.is_none();
                if is_counted {
                    (account.live, account.pins) = (account.live + 1, account.pins + u32::from(is_admitted));
                    account.allocated += Amount::exact(bytes, 1.0);
                    row.is_pinned |= is_admitted;
                }
            });
        }
        if is_counted {
            self.sizes.add(size as u64, &SIZES);
        }
        is_counted
    }

    #[inline]
    pub(super) fn count_free(&mut self, stack: StackId, freed: Freed) {
        self.lifetimes.add(freed.nanos, &LIFETIMES);
        let row = &mut self.rows[stack.index(ROWS)];
        if !row.admits(stack) {
            return stacks::update(stack, |account| freed.add_to(account, 1.0));
        }
        (row.frees, row.temporaries) = (row.frees + 1, row.temporaries + i64::from(freed.is_temporary));
        row.nanos += freed.nanos as i64 as f64;
        row.longest_life = row.longest_life.max(freed.nanos);
        row.needed_until = row.needed_until.max(freed.needed_until);
    }

    #[cold]
    #[inline(never)]
    pub(super) fn flush(&mut self) {
        self.rows.iter_mut().for_each(|row| row.hand_over(Row::EMPTY.stack));
        self.sizes.flush(&SIZES);
        self.lifetimes.flush(&LIFETIMES);
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.flush();
    }
}
