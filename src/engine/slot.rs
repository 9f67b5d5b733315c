//! A slot: one thread's counters, and the limits that decide between the hot and the cold path.
//!
//! Only the thread that owns a slot writes its counters, so an update is a relaxed load and store. The limits are
//! written under the slot's lock. The owner sets them at the end of each visit to the cold path. Any thread may
//! call `force_cold_path`, which sends the owner's next call to the cold path, where it sees new settings.
//!
//! This code runs inside the allocator and must not allocate or unwind.

use std::sync::atomic::Ordering::Relaxed;

use super::counts::{Counters, Counts, Source};
use super::lock::Lock;
use super::sampler::Sampler;
use super::sync::{AtomicI64, AtomicU64, AtomicUsize, const_fn};

/// One thread's counters and limits. Most of Rust's calls touch only the first eight fields, which fill one cache line.
///
/// Rust's and C's bytes go into the same counters, so that they have one peak and one stream of samples.
#[repr(C, align(128))]
pub(crate) struct Slot {
    /// Allocations of this size and more take the cold path.
    pub(super) size_limit: AtomicUsize,
    /// Bytes ever allocated.
    pub(super) allocated: AtomicU64,
    /// The block that takes `allocated` past this value is sampled.
    pub(super) sample_at: AtomicU64,
    /// These two and `reallocs` count only Rust's calls.
    allocs: AtomicU64,
    frees: AtomicU64,
    /// Bytes allocated less bytes freed.
    pub(super) net: AtomicI64,
    /// The highest `net` since the owner was last on the cold path.
    pub(super) high: AtomicI64,
    /// A free that takes `net` down to this value takes the cold path, to flush.
    pub(super) floor: AtomicI64,
    /// An allocation that takes `net` up to this value takes the cold path, to flush.
    pub(super) ceiling: AtomicI64,
    reallocs: AtomicU64,
    c_allocs: AtomicU64,
    c_frees: AtomicU64,
    c_reallocs: AtomicU64,
    c_allocated: AtomicU64,
    c_freed: AtomicU64,
    pub(super) cold: Lock<ColdState>,
}

/// Two addresses from which a thread's thread-locals and its stack can be found.
#[derive(Clone, Copy)]
pub(crate) struct ThreadAddresses {
    /// The address of heaptally's own thread-local on that thread.
    pub(crate) thread_local: usize,
    /// The C library's thread control block, which lies at the top of the stack.
    pub(crate) control_block: usize,
}

/// The part of a slot that only the cold path uses.
pub(super) struct ColdState {
    /// How much of `net` the shared total already holds.
    pub(super) flushed: i64,
    /// Set when another thread has flushed this slot. The slot's `high` then dates from before that flush, and
    /// must not count toward the peak again.
    pub(super) high_is_stale: bool,
    /// The highest `net` since a `Scope` last read it, not counting the slot's current `high`.
    pub(super) scope_high: i64,
    /// Whether this thread tracks every block, whatever the mode.
    pub(super) tracks_all: bool,
    pub(super) sampler: Sampler,
    pub(super) thread: u32,
    pub(super) addresses: ThreadAddresses,
}

impl ColdState {
    const fn new(thread: u32, seed: u64) -> Self {
        let (sampler, addresses) = (Sampler::new(seed), ThreadAddresses { thread_local: 0, control_block: 0 });
        Self { flushed: 0, high_is_stale: false, scope_high: 0, tracks_all: false, sampler, thread, addresses }
    }
}

impl Slot {
    const_fn! {
        /// A slot whose limits send every call to the cold path.
        pub(super) fn unowned() -> Self {
            Self {
                size_limit: AtomicUsize::new(0),
                allocated: AtomicU64::new(0),
                sample_at: AtomicU64::new(0),
                allocs: AtomicU64::new(0),
                frees: AtomicU64::new(0),
                net: AtomicI64::new(0),
                high: AtomicI64::new(0),
                floor: AtomicI64::new(i64::MAX),
                ceiling: AtomicI64::new(0),
                reallocs: AtomicU64::new(0),
                c_allocs: AtomicU64::new(0),
                c_frees: AtomicU64::new(0),
                c_reallocs: AtomicU64::new(0),
                c_allocated: AtomicU64::new(0),
                c_freed: AtomicU64::new(0),
                cold: Lock::new(ColdState::new(0, 0)),
            }
        }
    }

    /// Readies the slot for a new owner.
    pub(super) fn reset(&self, thread: u32, seed: u64) {
        self.cold.with(|cold| {
            *cold = ColdState::new(thread, seed);
            let of_c = [&self.c_allocs, &self.c_frees, &self.c_reallocs, &self.c_allocated, &self.c_freed];
            let others = [&self.allocated, &self.sample_at, &self.allocs, &self.frees, &self.reallocs];
            [of_c, others].as_flattened().iter().for_each(|counter| counter.store(0, Relaxed));
            self.net.store(0, Relaxed);
            self.high.store(0, Relaxed);
            self.force_cold_path();
        });
    }

    /// Sends the owner's next call to the cold path. The caller holds the slot's lock.
    #[inline]
    pub(super) fn force_cold_path(&self) {
        self.size_limit.store(0, Relaxed);
        self.floor.store(i64::MAX, Relaxed);
    }

    /// Restarts the high-water mark from `net`. Only the slot's owner may call this, with the lock held.
    #[inline]
    pub(super) fn restart_high(&self, cold: &mut ColdState, net: i64) {
        cold.scope_high = cold.scope_high.max(self.high.load(Relaxed));
        cold.high_is_stale = false;
        self.high.store(net, Relaxed);
    }

    pub(crate) fn counts(&self) -> Counts {
        let (c_freed, c_allocated) = (self.c_freed.load(Relaxed), self.c_allocated.load(Relaxed));
        let c = Counters {
            num_frees: self.c_frees.load(Relaxed),
            num_reallocs: self.c_reallocs.load(Relaxed),
            num_allocs: self.c_allocs.load(Relaxed),
            bytes_allocated: c_allocated,
            net_bytes: c_allocated.wrapping_sub(c_freed) as i64,
        };
        let all = Counters {
            num_frees: self.frees.load(Relaxed).wrapping_add(c.num_frees),
            num_reallocs: self.reallocs.load(Relaxed).wrapping_add(c.num_reallocs),
            num_allocs: self.allocs.load(Relaxed).wrapping_add(c.num_allocs),
            bytes_allocated: self.allocated.load(Relaxed),
            net_bytes: self.net.load(Relaxed),
        };
        Counts { all, c }
    }

    /// A number that changes with each call that is counted.
    #[inline]
    pub(super) fn calls(&self) -> u64 {
        let counters = [&self.allocs, &self.frees, &self.c_allocs, &self.c_frees];
        counters.iter().fold(0, |sum, counter| sum.wrapping_add(counter.load(Relaxed)))
    }

    /// Whether an allocation of `size` bytes may stay on the hot path.
    #[inline(always)]
    pub(crate) fn allows_alloc(&self, size: usize) -> bool {
        size < self.size_limit.load(Relaxed)
    }

    /// Whether a `realloc` from `old` to `new` bytes may stay on the hot path.
    #[inline(always)]
    pub(crate) fn allows_realloc(&self, old: usize, new: usize) -> bool {
        self.allows_alloc(new) && self.net.load(Relaxed).wrapping_sub(old as i64) > self.floor.load(Relaxed)
    }

    /// Counts an allocation. Returns true if the caller must go on to the cold path, to sample the block or to
    /// flush.
    #[inline(always)]
    pub(crate) fn count_alloc(&self, source: Source, size: usize) -> bool {
        self.count_growth(source, size, size as i64)
    }

    /// Counts a `realloc`, in one step so that `net` never holds both sizes.
    /// Returns as [`count_alloc`](Self::count_alloc) does.
    #[inline(always)]
    pub(crate) fn count_realloc(&self, source: Source, old: usize, new: usize) -> bool {
        self.count_freed_block(source, old);
        add(if source == Source::C { &self.c_reallocs } else { &self.reallocs }, 1);
        self.count_growth(source, new, (new as i64).wrapping_sub(old as i64))
    }

    #[inline(always)]
    fn count_growth(&self, source: Source, size: usize, change: i64) -> bool {
        match source {
            Source::Rust => add(&self.allocs, 1),
            Source::C => _ = (add(&self.c_allocs, 1), add(&self.c_allocated, size as u64)),
        }
        let allocated = self.allocated.load(Relaxed).wrapping_add(size as u64);
        self.allocated.store(allocated, Relaxed);
        let net = self.net.load(Relaxed).wrapping_add(change);
        self.net.store(net, Relaxed);
        if net > self.high.load(Relaxed) {
            self.high.store(net, Relaxed);
            if net >= self.ceiling.load(Relaxed) {
                return true;
            }
        }
        self.passed_sample_point(allocated)
    }

    /// Whether `allocated` is past the next sample point. It compares by distance, because a busy thread's byte
    /// count can wrap.
    #[inline(always)]
    pub(super) fn passed_sample_point(&self, allocated: u64) -> bool {
        (self.sample_at.load(Relaxed).wrapping_sub(allocated) as i64) < 0
    }

    /// Counts a free and returns true, unless it must take the cold path.
    #[inline(always)]
    pub(crate) fn try_count_free(&self, source: Source, size: usize) -> bool {
        let net = self.net.load(Relaxed).wrapping_sub(size as i64);
        if net <= self.floor.load(Relaxed) {
            return false;
        }
        self.net.store(net, Relaxed);
        self.count_freed_block(source, size);
        true
    }

    /// Counts a free on the cold path.
    #[inline]
    pub(super) fn count_free(&self, source: Source, size: usize) {
        self.net.store(self.net.load(Relaxed).wrapping_sub(size as i64), Relaxed);
        self.count_freed_block(source, size);
    }

    /// Counts a free in all but `net`.
    #[inline(always)]
    fn count_freed_block(&self, source: Source, size: usize) {
        match source {
            Source::Rust => add(&self.frees, 1),
            Source::C => _ = (add(&self.c_frees, 1), add(&self.c_freed, size as u64)),
        }
    }
}

#[inline(always)]
fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}
