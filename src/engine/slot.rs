//! One thread's counters, and the inlined tests that send a call to the cold path.
//!
//! Only a slot's owner writes its counters, so an update is a relaxed load and
//! store. The limits (`gate`, `floor`) are written under the slot's lock: by
//! the owner to arm them, and by any thread to close them, which forces the
//! owner's next call onto the cold path.
//!
//! This code runs inside the allocator and must not allocate or unwind.

use std::sync::atomic::Ordering::Relaxed;

use super::lock::Lock;
use super::sampler::Sampler;
use super::sync::{AtomicI64, AtomicU64, AtomicUsize, const_fn};

/// The counters of one thread or the sum of several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) allocs: u64,
    pub(crate) frees: u64,
    pub(crate) reallocs: u64,
    pub(crate) allocated: u64,
    /// Bytes allocated less bytes freed. Negative for a thread that frees
    /// what others allocate.
    pub(crate) net: i64,
}

impl Counts {
    pub(crate) const ZERO: Self = Self { allocs: 0, frees: 0, reallocs: 0, allocated: 0, net: 0 };

    pub(crate) fn add(&mut self, other: Self) {
        self.allocs = self.allocs.wrapping_add(other.allocs);
        self.frees = self.frees.wrapping_add(other.frees);
        self.reallocs = self.reallocs.wrapping_add(other.reallocs);
        self.allocated = self.allocated.wrapping_add(other.allocated);
        self.net = self.net.wrapping_add(other.net);
    }

    pub(crate) fn since(self, earlier: Self) -> Self {
        Self {
            allocs: self.allocs.wrapping_sub(earlier.allocs),
            frees: self.frees.wrapping_sub(earlier.frees),
            reallocs: self.reallocs.wrapping_sub(earlier.reallocs),
            allocated: self.allocated.wrapping_sub(earlier.allocated),
            net: self.net.wrapping_sub(earlier.net),
        }
    }
}

/// The first eight fields, all that most calls touch, fill one cache line.
#[repr(C, align(128))]
pub(crate) struct Slot {
    /// Allocations of this size and more take the cold path.
    pub(super) gate: AtomicUsize,
    pub(super) allocated: AtomicU64,
    /// The block that takes `allocated` past this value is sampled.
    pub(super) sample_at: AtomicU64,
    allocs: AtomicU64,
    frees: AtomicU64,
    pub(super) net: AtomicI64,
    /// The highest `net` since the owner was last on the cold path.
    pub(super) high: AtomicI64,
    /// A free that takes `net` down to this value takes the cold path.
    pub(super) floor: AtomicI64,
    /// An allocation that takes `net` up to this value must be flushed.
    pub(super) ceiling: AtomicI64,
    reallocs: AtomicU64,
    pub(super) books: Lock<Books>,
}

/// Two addresses from which a thread's thread-locals and its stack can be found.
#[derive(Clone, Copy)]
pub(crate) struct Anchors {
    pub(crate) thread_local: usize,
    /// The C library's record of the thread.
    pub(crate) record: usize,
}

/// The part of a slot that only the cold path needs.
pub(super) struct Books {
    /// How much of `net` the shared total already holds.
    pub(super) flushed: i64,
    /// Set when another thread has flushed this slot: `high` is from before
    /// that, and no longer counts toward the peak.
    pub(super) settled: bool,
    /// The highest `net` since a scope last asked, up to the last restart of `high`.
    pub(super) scope_high: i64,
    /// Whether this thread tracks every block, whatever the mode.
    pub(super) tracks_all: bool,
    pub(super) sampler: Sampler,
    pub(super) thread: u32,
    pub(super) anchors: Anchors,
}

impl Books {
    const fn new(thread: u32, seed: u64) -> Self {
        let anchors = Anchors { thread_local: 0, record: 0 };
        Self {
            flushed: 0,
            settled: false,
            scope_high: 0,
            tracks_all: false,
            sampler: Sampler::new(seed),
            thread,
            anchors,
        }
    }
}

impl Slot {
    const_fn! {
        /// A slot whose limits send every call to the cold path.
        pub(super) fn closed() -> Self {
            Self {
                gate: AtomicUsize::new(0),
                allocated: AtomicU64::new(0),
                sample_at: AtomicU64::new(0),
                allocs: AtomicU64::new(0),
                frees: AtomicU64::new(0),
                net: AtomicI64::new(0),
                high: AtomicI64::new(0),
                floor: AtomicI64::new(i64::MAX),
                ceiling: AtomicI64::new(0),
                reallocs: AtomicU64::new(0),
                books: Lock::new(Books::new(0, 0)),
            }
        }
    }

    /// Readies the slot for a new owner.
    pub(super) fn reset(&self, thread: u32, seed: u64) {
        self.books.with(|books| {
            *books = Books::new(thread, seed);
            for counter in [&self.allocated, &self.sample_at, &self.allocs, &self.frees, &self.reallocs] {
                counter.store(0, Relaxed);
            }
            self.net.store(0, Relaxed);
            self.high.store(0, Relaxed);
            self.close();
        });
    }

    /// Sends the owner's next call to the cold path. Call it under the lock.
    #[inline]
    pub(super) fn close(&self) {
        self.gate.store(0, Relaxed);
        self.floor.store(i64::MAX, Relaxed);
    }

    /// Starts `high` again from `net`. Only the owner may call it, under the lock.
    #[inline]
    pub(super) fn restart_high(&self, books: &mut Books, net: i64) {
        books.scope_high = books.scope_high.max(self.high.load(Relaxed));
        books.settled = false;
        self.high.store(net, Relaxed);
    }

    pub(crate) fn counts(&self) -> Counts {
        Counts {
            frees: self.frees.load(Relaxed),
            reallocs: self.reallocs.load(Relaxed),
            allocs: self.allocs.load(Relaxed),
            allocated: self.allocated.load(Relaxed),
            net: self.net.load(Relaxed),
        }
    }

    /// Whether an allocation of `size` bytes may stay on the hot path.
    #[inline(always)]
    pub(crate) fn admits_alloc(&self, size: usize) -> bool {
        size < self.gate.load(Relaxed)
    }

    /// Whether a `realloc` from `old` to `new` bytes may stay on the hot path.
    #[inline(always)]
    pub(crate) fn admits_realloc(&self, old: usize, new: usize) -> bool {
        self.admits_alloc(new) && self.net.load(Relaxed).wrapping_sub(old as i64) > self.floor.load(Relaxed)
    }

    /// Counts an allocation. Returns whether it must be sampled or flushed.
    #[inline(always)]
    pub(crate) fn count_alloc(&self, size: usize) -> bool {
        self.count_growth(size, size as i64)
    }

    /// Counts a `realloc`, in one step so that `net` never holds both sizes.
    /// Returns as [`count_alloc`](Self::count_alloc) does.
    #[inline(always)]
    pub(crate) fn count_realloc(&self, old: usize, new: usize) -> bool {
        bump(&self.frees);
        bump(&self.reallocs);
        self.count_growth(new, (new as i64).wrapping_sub(old as i64))
    }

    #[inline(always)]
    fn count_growth(&self, size: usize, change: i64) -> bool {
        bump(&self.allocs);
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
        self.passed_mark(allocated)
    }

    /// Compares by distance, because a busy thread's byte count can wrap.
    #[inline(always)]
    pub(super) fn passed_mark(&self, allocated: u64) -> bool {
        (self.sample_at.load(Relaxed).wrapping_sub(allocated) as i64) < 0
    }

    /// Counts a free and returns true, unless it must take the cold path.
    #[inline(always)]
    pub(crate) fn try_count_free(&self, size: usize) -> bool {
        let net = self.net.load(Relaxed).wrapping_sub(size as i64);
        if net <= self.floor.load(Relaxed) {
            return false;
        }
        self.net.store(net, Relaxed);
        bump(&self.frees);
        true
    }

    /// Counts a free on the cold path.
    #[inline]
    pub(super) fn count_free(&self, size: usize) {
        self.net.store(self.net.load(Relaxed).wrapping_sub(size as i64), Relaxed);
        bump(&self.frees);
    }
}

#[inline(always)]
fn bump(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed).wrapping_add(1), Relaxed);
}
