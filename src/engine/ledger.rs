//! The shared total, the peak and the sampling mode: where slots meet.
//!
//! A thread adds its net bytes to the total (*flushes*) whenever it is on the
//! cold path, and its limits send it there once it has drifted by `WINDOW`.
//! Each flush offers the peak a candidate: the total before it, plus the
//! highest that the thread has been since its last one. With one thread that
//! is the true peak. With more, the total is off by less than `WINDOW` for
//! each, and a spike is added to a total from up to one flush later: together
//! less than `2 × WINDOW` a thread. When every block is tracked every call
//! flushes, so the total passes through each true value.
//!
//! A flush runs under its slot's lock. To change the mode or reset the peak,
//! a thread takes each slot's lock in turn, flushes it and closes it. An owner
//! is then either wholly before that, or sees the change.
//!
//! This code runs inside the allocator and must not unwind.

use std::sync::atomic::Ordering::Relaxed;

use super::sampler::{ALL, DEFAULT_RATE, LARGE};
use super::slot::{Books, Counts, Slot};
use super::sync::{AtomicI64, AtomicU64, AtomicUsize, const_fn};

/// How far a thread's net bytes may drift before it flushes.
pub(super) const WINDOW: i64 = 32 << 10;

/// The most that a thread at rest can have drifted: it may cross its whole
/// window just as another thread flushes it. One that is further out is on its
/// way to flush, and readers leave the rest to it.
const MOST_DRIFT: i64 = 2 * WINDOW;

/// A call that reached the cold path.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    Alloc(usize),
    Realloc {
        old: usize,
        new: usize,
    },
    /// An allocation of this size that the hot path has already counted.
    Counted(usize),
    Free(usize),
}

/// What the cold path learned about an [`Event`].
pub(super) struct Outcome {
    /// The new block's weight, if it is to be tracked.
    pub(super) weight: Option<f32>,
    /// The shared total after the event.
    pub(super) total: i64,
}

/// The process's counters at one reading.
pub(crate) struct Totals {
    pub(crate) counts: Counts,
    pub(crate) in_use: u64,
    pub(crate) peak: u64,
    pub(crate) largest: u64,
}

#[repr(align(128))]
struct OwnLine<T>(T);

pub(super) struct Ledger {
    total: OwnLine<AtomicI64>,
    peak: AtomicI64,
    largest: AtomicUsize,
    rate: AtomicU64,
    /// How many checks need every block tracked, whatever the rate.
    forced: AtomicUsize,
}

impl Ledger {
    const_fn! {
        pub(super) fn new() -> Self {
            Self {
                total: OwnLine(AtomicI64::new(0)),
                peak: AtomicI64::new(0),
                largest: AtomicUsize::new(0),
                rate: AtomicU64::new(DEFAULT_RATE),
                forced: AtomicUsize::new(0),
            }
        }
    }

    pub(super) fn rate(&self) -> u64 {
        if self.forced.load(Relaxed) > 0 { ALL } else { self.rate.load(Relaxed) }
    }

    #[inline]
    pub(super) fn total(&self) -> i64 {
        self.total.0.load(Relaxed)
    }

    /// Counts an event on the caller's slot, flushes it and arms its limits.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn record(&self, slot: &Slot, event: Event) -> Outcome {
        slot.books.with(
            #[cfg_attr(not(debug_assertions), inline(always))]
            |books| {
                let rate = if books.tracks_all { ALL } else { self.rate() };
                let before = slot.net.load(Relaxed);
                // A block that the hot path counted is judged by the gap that it
                // ran into; any other by a gap drawn at the current rate.
                if !matches!(event, Event::Counted(_)) {
                    Self::follow_rate(slot, books, rate);
                    if books.settled {
                        slot.restart_high(books, before);
                    }
                }
                let size = match event {
                    Event::Alloc(size) => {
                        slot.count_alloc(size);
                        Some(size)
                    }
                    Event::Realloc { old, new } => {
                        slot.count_realloc(old, new);
                        Some(new)
                    }
                    Event::Counted(size) => Some(size),
                    Event::Free(size) => {
                        slot.count_free(size);
                        None
                    }
                };
                let weight = size.and_then(|size| self.sample(slot, books, size));
                Self::follow_rate(slot, books, rate);
                let total = self.flush(slot, books);
                self.arm(slot, books);
                Outcome { weight, total }
            },
        )
    }

    /// The highest that the caller's net bytes have been since it last asked.
    pub(super) fn take_high(&self, slot: &Slot) -> i64 {
        slot.books.with(|books| {
            let was_closed = slot.gate.load(Relaxed) == 0;
            self.flush(slot, books);
            // A closed slot may have a new mode to pick up first.
            if !was_closed {
                self.arm(slot, books);
            }
            std::mem::replace(&mut books.scope_high, books.flushed)
        })
    }

    #[inline]
    fn follow_rate(slot: &Slot, books: &mut Books, rate: u64) {
        if books.sampler.rate != rate {
            books.sampler.rate = rate;
            Self::start_gap(slot, books);
        }
    }

    /// Gaps are memoryless, so a new one may start at any block's end.
    fn start_gap(slot: &Slot, books: &mut Books) {
        slot.sample_at.store(slot.allocated.load(Relaxed).wrapping_add(books.sampler.draw_gap()), Relaxed);
    }

    #[inline]
    fn sample(&self, slot: &Slot, books: &mut Books, size: usize) -> Option<f32> {
        if size > self.largest.load(Relaxed) {
            self.largest.fetch_max(size, Relaxed);
        }
        let marked = slot.passed_mark(slot.allocated.load(Relaxed));
        if marked {
            Self::start_gap(slot, books);
        }
        books.sampler.weight(size, marked)
    }

    /// Moves the owner's drift into the total, and returns the total.
    #[inline]
    pub(super) fn flush(&self, slot: &Slot, books: &mut Books) -> i64 {
        let net = slot.net.load(Relaxed);
        let drift = net.wrapping_sub(books.flushed);
        let rise = Self::high(slot, books, net).wrapping_sub(books.flushed).max(0);
        let before = self.total.0.fetch_add(drift, Relaxed);
        self.offer_peak(before.wrapping_add(rise));
        books.flushed = net;
        slot.restart_high(books, net);
        before.wrapping_add(drift)
    }

    #[inline]
    fn high(slot: &Slot, books: &Books, net: i64) -> i64 {
        if books.settled { net } else { slot.high.load(Relaxed).max(net) }
    }

    #[inline]
    fn offer_peak(&self, candidate: i64) {
        if candidate > self.peak.load(Relaxed) {
            self.peak.fetch_max(candidate, Relaxed);
        }
    }

    #[inline]
    fn arm(&self, slot: &Slot, books: &Books) {
        if books.sampler.rate == ALL {
            return slot.close();
        }
        // A size above the largest so far goes cold, to be noted as the largest.
        slot.gate.store(self.largest.load(Relaxed).saturating_add(1).min(LARGE), Relaxed);
        slot.floor.store(books.flushed.wrapping_sub(WINDOW), Relaxed);
        slot.ceiling.store(books.flushed.wrapping_add(WINDOW), Relaxed);
    }

    /// Sums `slots` on top of `counts`. The caller holds the registry's lock,
    /// as for all the methods below.
    ///
    /// Bytes in use are the total plus each slot's drift. Summing the slots'
    /// net bytes instead could be wrong by any amount, if the reader paused
    /// between a thread that allocates and one that frees. A reading that a
    /// flush overtook mixes two moments, and is not offered as the peak.
    pub(super) fn read<'a>(&self, slots: impl Iterator<Item = &'a Slot>, mut counts: Counts) -> Totals {
        let total = self.total.0.load(Relaxed);
        let (mut in_use, mut spike, mut overtaken) = (total, 0, false);
        for slot in slots {
            slot.books.with(|books| {
                let own = slot.counts();
                let bounded = |level: i64| level.wrapping_sub(books.flushed).clamp(-MOST_DRIFT, MOST_DRIFT);
                in_use += bounded(own.net);
                spike = spike.max(bounded(Self::high(slot, books, own.net)) - bounded(own.net));
                overtaken |= self.total.0.load(Relaxed) != total;
                counts.add(own);
            });
        }
        if !overtaken {
            self.offer_peak(in_use + spike);
        }
        let peak = self.peak.load(Relaxed).max(0);
        Totals {
            counts,
            in_use: in_use.clamp(0, peak) as u64,
            peak: peak as u64,
            largest: self.largest.load(Relaxed) as u64,
        }
    }

    /// Flushes and closes every slot, so that a thread that goes on alone
    /// starts from the true total. Returns that total.
    pub(super) fn settle<'a>(&self, slots: impl Iterator<Item = &'a Slot> + Clone) -> i64 {
        self.read(slots.clone(), Counts::ZERO);
        for slot in slots {
            slot.books.with(|books| {
                slot.close();
                let drift = slot.net.load(Relaxed).wrapping_sub(books.flushed).clamp(-MOST_DRIFT, MOST_DRIFT);
                self.total.0.fetch_add(drift, Relaxed);
                books.flushed = books.flushed.wrapping_add(drift);
                books.settled = true;
            });
        }
        self.total.0.load(Relaxed)
    }

    /// Lowers the peak to the bytes now in use, and returns them.
    pub(super) fn reset_peak<'a>(&self, slots: impl Iterator<Item = &'a Slot> + Clone) -> i64 {
        // Cleared after the first pass, which waits out flushes from before
        // the call. The second restores what a racing flush has since offered.
        self.settle(slots.clone());
        self.peak.store(0, Relaxed);
        let total = self.settle(slots);
        self.offer_peak(total);
        total
    }

    /// Starts or ends one demand that every block be tracked.
    pub(super) fn force_all<'a>(&self, start: bool, slots: impl Iterator<Item = &'a Slot> + Clone) {
        self.forced.fetch_add(if start { 1 } else { usize::MAX }, Relaxed);
        self.settle(slots);
    }

    pub(super) fn set_rate<'a>(&self, rate: u64, slots: impl Iterator<Item = &'a Slot> + Clone) {
        self.rate.store(rate, Relaxed);
        self.settle(slots);
    }
}
