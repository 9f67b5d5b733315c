//! A slot: one thread's counters, and the limits that decide between the hot and the cold path.
//!
//! Only the thread that owns a slot writes its counters, so an update is a relaxed load and store. The limits are
//! written under the slot's lock. The owner sets them at the end of each visit to the cold path. Any thread may
//! call `force_cold_path`, which sends the owner's next call to the cold path, where it sees new settings.
//!
//! The hot path only counts down. Bytes allocated and net bytes are derived from how far two counters have got, so one
//! subtraction both counts a block and tells whether there is more to do.
//!
//! This code runs inside the allocator and must not allocate or unwind.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use allocator_api2::boxed::Box;

use super::arena::Arena;
use super::counts::{Counters, Counts, Source};
use super::filter::Filter;
use super::fused::{count_down, reaches};
use super::lock::Lock;
use super::pending::Pending;
use super::sampler::Sampler;
use super::sync::{AtomicI64, AtomicU8, AtomicU64, AtomicUsize, const_fn};

/// The largest block that is counted ahead. mimalloc has its quickest path up to this size too, so the compiler drops
/// its test.
pub(crate) const MAX_SMALL: usize = 1024;

/// One thread's counters and limits. Most of Rust's calls touch only the first eight fields, which fill one cache line.
///
/// Rust's and C's bytes go into the same counters, so that they have one peak and one stream of samples.
#[repr(C, align(128))]
pub(crate) struct Slot {
    /// Allocations of this size and more are not counted ahead. It is at most `MAX_SMALL + 1`.
    pub(super) small_limit: AtomicUsize,
    /// How many more bytes may be allocated before one is sampled.
    until_sample: AtomicI64,
    /// How far net bytes, which are those allocated less those freed, are below `high`.
    room: AtomicI64,
    /// How many more bytes may be freed before net bytes could be at `floor`.
    until_floor: AtomicI64,
    /// These two and `reallocs` count only Rust's calls.
    allocs: AtomicU64,
    frees: AtomicU64,
    /// The highest net bytes since the owner was last on the cold path.
    high: AtomicI64,
    /// A free takes the cold path unless its block's cell in the filter is below this. It is 1, or else 0.
    cell_limit: AtomicU8,
    /// Allocations of this size and more take the cold path.
    size_limit: AtomicUsize,
    /// A call that takes net bytes down to `floor` or up to `ceiling` takes the cold path, to flush.
    floor: AtomicI64,
    ceiling: AtomicI64,
    /// The bytes ever allocated, plus `until_sample`.
    sample_at: AtomicU64,
    reallocs: AtomicU64,
    c_allocs: AtomicU64,
    c_frees: AtomicU64,
    c_reallocs: AtomicU64,
    c_allocated: AtomicU64,
    c_freed: AtomicU64,
    pub(super) cold: Lock<ColdState>,
}

/// What [`Slot::count_ahead`] did.
pub(crate) enum Ahead {
    /// It counted nothing.
    Refused,
    Counted,
    /// It counted the block, and `raise_high` must follow once that is allocated.
    AboveHigh,
    /// As `AboveHigh`, and the block has a sample point, so the cold path must follow too.
    Sampled,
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
    /// How much of the net bytes the shared total already holds.
    pub(super) flushed: i64,
    /// Set when another thread has flushed this slot. The slot's `high` then dates from before that flush, and
    /// must not count toward the peak again.
    pub(super) high_is_stale: bool,
    /// The highest net bytes since a `Scope` last read it, not counting the slot's current `high`.
    pub(super) scope_high: i64,
    /// Whether this thread tracks every block, whatever the mode.
    pub(super) tracks_all: bool,
    pub(super) sampler: Sampler,
    pub(super) thread: u32,
    pub(super) addresses: ThreadAddresses,
    /// Made once the thread has tracked many blocks in succession.
    pub(super) pending: Option<Box<Pending, Arena>>,
}

impl ColdState {
    const fn new(thread: u32, seed: u64) -> Self {
        let (sampler, addresses) = (Sampler::new(seed), ThreadAddresses { thread_local: 0, control_block: 0 });
        Self {
            flushed: 0,
            high_is_stale: false,
            scope_high: 0,
            tracks_all: false,
            sampler,
            thread,
            addresses,
            pending: None,
        }
    }
}

impl Slot {
    const_fn! {
        /// A slot whose limits send every call to the cold path.
        pub(super) fn unowned() -> Self {
            Self {
                small_limit: AtomicUsize::new(0),
                until_sample: AtomicI64::new(0),
                room: AtomicI64::new(0),
                until_floor: AtomicI64::new(0),
                allocs: AtomicU64::new(0),
                frees: AtomicU64::new(0),
                high: AtomicI64::new(0),
                cell_limit: AtomicU8::new(0),
                size_limit: AtomicUsize::new(0),
                floor: AtomicI64::new(0),
                ceiling: AtomicI64::new(0),
                sample_at: AtomicU64::new(0),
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
            let others = [&self.sample_at, &self.allocs, &self.frees, &self.reallocs];
            of_c.into_iter().chain(others).for_each(|counter| counter.store(0, Relaxed));
            [&self.until_sample, &self.room, &self.high].into_iter().for_each(|counter| counter.store(0, Relaxed));
            self.force_cold_path();
        });
    }

    /// Sends the owner's next call to the cold path. The caller holds the slot's lock.
    #[inline]
    pub(super) fn force_cold_path(&self) {
        self.small_limit.store(0, Relaxed);
        self.size_limit.store(0, Relaxed);
        self.cell_limit.store(0, Relaxed);
    }

    #[inline]
    pub(super) fn is_forced_cold(&self) -> bool {
        self.small_limit.load(Relaxed) == 0
    }

    /// Lets the owner's calls stay on the hot path, while blocks are below `size_limit` and net bytes are within `band`.
    /// Only the slot's owner may call this and the next two, with the lock held.
    #[inline]
    pub(super) fn allow(&self, size_limit: usize, band: std::ops::Range<i64>) {
        self.floor.store(band.start, Relaxed);
        self.ceiling.store(band.end, Relaxed);
        self.until_floor.store(self.net().wrapping_sub(band.start) - 1, Relaxed);
        self.small_limit.store(size_limit.min(MAX_SMALL + 1), Relaxed);
        self.size_limit.store(size_limit, Relaxed);
        self.cell_limit.store(1, Relaxed);
    }

    /// Restarts the high-water mark from the present `net` bytes.
    #[inline]
    pub(super) fn restart_high(&self, cold: &mut ColdState, net: i64) {
        cold.scope_high = cold.scope_high.max(self.high.load(Relaxed));
        cold.high_is_stale = false;
        self.room.store(0, Relaxed);
        self.high.store(net, Relaxed);
    }

    /// Puts the next sample point `gap` bytes on.
    pub(super) fn sample_after(&self, gap: u64) {
        self.sample_at.store(self.allocated().wrapping_add(gap), Relaxed);
        self.until_sample.store(gap as i64, Relaxed);
    }

    #[inline]
    pub(super) fn passed_sample_point(&self) -> bool {
        self.until_sample.load(Relaxed) < 0
    }

    fn allocated(&self) -> u64 {
        self.sample_at.load(Relaxed).wrapping_sub(self.until_sample.load(Relaxed) as u64)
    }

    /// The high-water mark, and the net bytes. Those are above it only while a block is being allocated, which may yet fail.
    #[inline]
    pub(super) fn high_and_net(&self) -> (i64, i64) {
        // `raise_high` clears `room` first, so a reader never adds one block to both.
        let high = self.high.load(Acquire);
        (high, high.wrapping_sub(self.room.load(Relaxed)))
    }

    #[inline]
    pub(super) fn net(&self) -> i64 {
        self.high_and_net().1
    }

    /// A thread other than the owner must hold the lock.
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
            bytes_allocated: self.allocated(),
            net_bytes: self.net(),
        };
        Counts { all, c }
    }

    /// A number that changes with each call that is counted.
    #[inline]
    pub(super) fn calls(&self) -> u64 {
        let counters = [&self.allocs, &self.frees, &self.c_allocs, &self.c_frees];
        counters.iter().fold(0, |sum, counter| sum.wrapping_add(counter.load(Relaxed)))
    }

    /// Counts a small block of Rust's before it is allocated, so that the caller need keep nothing but its size meanwhile.
    #[inline(always)]
    pub(crate) fn count_ahead(&self, size: usize) -> Ahead {
        if reaches!(size, self.small_limit) {
            return Ahead::Refused;
        }
        if count_down!(self.until_sample, size as i64) {
            add(&self.allocs, 1);
            add_signed(&self.room, -(size as i64));
            return Ahead::Sampled;
        }
        add(&self.allocs, 1);
        if count_down!(self.room, size as i64) { Ahead::AboveHigh } else { Ahead::Counted }
    }

    /// Undoes `count_ahead`, for an allocation that has failed.
    pub(crate) fn take_back(&self, size: usize) {
        add(&self.allocs, u64::MAX);
        add_signed(&self.until_sample, size as i64);
        add_signed(&self.room, size as i64);
    }

    /// Raises the high-water mark to the net bytes. Returns true if the caller must go on to the cold path, to flush.
    #[inline(always)]
    pub(crate) fn raise_high(&self) -> bool {
        // A call that the wrapped allocator made meanwhile may have raised it already, and even made room.
        let room = self.room.load(Relaxed);
        if room >= 0 {
            return false;
        }
        let high = self.high.load(Relaxed).wrapping_sub(room);
        self.room.store(0, Relaxed);
        self.high.store(high, Release);
        high >= self.ceiling.load(Relaxed)
    }

    /// Whether an allocation of `size` bytes may be counted without the cold path. A tool outside the process zeroes only
    /// `small_limit`, and only Rust's calls can answer it.
    #[inline(always)]
    pub(crate) fn allows_alloc(&self, source: Source, size: usize) -> bool {
        !reaches!(size, self.size_limit) && (source == Source::C || !self.is_forced_cold())
    }

    /// Whether the block at `address` may be freed without the cold path. If so, it is neither tracked nor heaptally's own.
    #[inline(always)]
    pub(crate) fn allows_free(&self, filter: &Filter, address: usize) -> bool {
        !reaches!(filter.cell(address), self.cell_limit)
    }

    /// Whether a `realloc` from `old` to `new` bytes may stay on the hot path, if `allows_free` holds too.
    #[inline(always)]
    pub(crate) fn allows_realloc(&self, source: Source, old: usize, new: usize) -> bool {
        self.allows_alloc(source, new) && (new >= old || self.is_above_floor(old))
    }

    /// Counts an allocation. Returns true if the caller must go on to the cold path, to sample the block or to
    /// flush.
    #[inline(always)]
    pub(crate) fn count_alloc(&self, source: Source, size: usize) -> bool {
        self.count_growth(source, size, size as i64)
    }

    /// Counts a `realloc`, in one step so that net bytes never hold both sizes.
    /// Returns as [`count_alloc`](Self::count_alloc) does.
    #[inline(always)]
    pub(crate) fn count_realloc(&self, source: Source, old: usize, new: usize) -> bool {
        self.count_freed_block(source, old);
        add(if source == Source::C { &self.c_reallocs } else { &self.reallocs }, 1);
        let change = (new as i64).wrapping_sub(old as i64);
        add_signed(&self.until_floor, change);
        self.count_growth(source, new, change)
    }

    #[inline(always)]
    fn count_growth(&self, source: Source, size: usize, change: i64) -> bool {
        match source {
            Source::Rust => add(&self.allocs, 1),
            Source::C => _ = (add(&self.c_allocs, 1), add(&self.c_allocated, size as u64)),
        }
        if count_down!(self.room, change) && self.raise_high() {
            add_signed(&self.until_sample, (size as i64).wrapping_neg());
            return true;
        }
        count_down!(self.until_sample, size as i64)
    }

    #[inline(always)]
    fn is_above_floor(&self, size: usize) -> bool {
        self.net().wrapping_sub(size as i64) > self.floor.load(Relaxed)
    }

    /// Counts a free that `allows_free` has allowed, and returns true, unless net bytes may have come near the floor.
    #[inline(always)]
    pub(crate) fn try_count_free(&self, source: Source, size: usize) -> bool {
        if count_down!(self.until_floor, size as i64) {
            return false;
        }
        self.count_free(source, size);
        true
    }

    /// Counts any free and returns true, unless the slot must be flushed.
    #[inline]
    pub(crate) fn count_free_unless_due(&self, source: Source, size: usize) -> bool {
        let is_allowed = self.cell_limit.load(Relaxed) != 0 && self.is_above_floor(size);
        if is_allowed {
            self.count_free(source, size);
            self.until_floor.store(self.net().wrapping_sub(self.floor.load(Relaxed)) - 1, Relaxed);
        }
        is_allowed
    }

    #[inline(always)]
    pub(super) fn count_free(&self, source: Source, size: usize) {
        add_signed(&self.room, size as i64);
        self.count_freed_block(source, size);
    }

    /// Counts a free in all but net bytes.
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

#[inline(always)]
fn add_signed(counter: &AtomicI64, amount: i64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}
