//! The process-wide total of live bytes, its peak, and the sampling rate.
//!
//! A thread's *drift* is the change in its net bytes that the shared total does not yet include. To *flush* is to
//! add the drift to the total. A thread flushes on every visit to the cold path, and its limits send it there
//! when the drift reaches `FLUSH_THRESHOLD`.
//!
//! Each flush proposes a candidate for the peak: the total before the flush, plus the highest drift that the
//! thread has had since its last flush. With one thread, that gives the true peak. With more, the total lacks
//! less than one threshold for each thread, and a spike may be added to a total from up to one flush later. So
//! the error is under two thresholds a thread. When every block is tracked, every call flushes, and the peak is
//! exact.
//!
//! A flush runs under its slot's lock. To change the rate or reset the peak, a thread takes each slot's lock in
//! turn, flushes the slot, and forces its owner onto the cold path. Each call of that owner therefore either ends
//! before the change or sees it.
//!
//! This code runs inside the allocator and must not unwind.

use std::sync::atomic::Ordering::Relaxed;

use super::counts::{Counts, Source};
use super::sampler::{ALL, DEFAULT_RATE, LARGE};
use super::slot::{ColdState, Slot};
use super::sync::{AtomicI64, AtomicU64, AtomicUsize, const_fn};

/// How far a thread's net bytes may drift before it flushes.
pub(super) const FLUSH_THRESHOLD: i64 = 32 << 10;

/// The largest drift that a reader believes. A thread may go from its floor to its ceiling just as another thread
/// flushes it, which makes two thresholds. A thread with more drift than that is about to flush by itself.
const MAX_DRIFT: i64 = 2 * FLUSH_THRESHOLD;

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
#[derive(Clone, Copy)]
pub(super) struct Outcome {
    /// The new block's weight, if it is to be tracked.
    pub(super) weight: Option<f32>,
    /// Whether the thread tracks every block.
    pub(super) is_exact: bool,
    /// The shared total after the event.
    pub(super) total: i64,
}

/// The process's counters at one reading.
pub(crate) struct Reading {
    pub(crate) counts: Counts,
    pub(crate) in_use: u64,
    pub(crate) peak: u64,
    pub(crate) largest: u64,
}

#[repr(align(128))]
struct CacheLine<T>(T);

pub(super) struct SharedTotals {
    total: CacheLine<AtomicI64>,
    peak: AtomicI64,
    largest: AtomicUsize,
    pub(super) rate: AtomicU64,
    /// How many leak checks or benchmarks now need every block tracked, whatever the rate.
    pub(super) forced: AtomicUsize,
}

impl SharedTotals {
    const_fn! {
        pub(super) fn new() -> Self {
            Self {
                total: CacheLine(AtomicI64::new(0)),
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

    /// Does the cold path's accounting for one call: counts it, decides whether to track the block, flushes the
    /// slot, and sets its limits.
    #[inline(never)]
    pub(super) fn record(&self, slot: &Slot, source: Source, event: Event) -> Outcome {
        slot.cold.with(|cold| self.record_locked(slot, cold, source, event))
    }

    /// As `record`, for a caller that holds the slot's lock.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn record_locked(&self, slot: &Slot, cold: &mut ColdState, source: Source, event: Event) -> Outcome {
        let rate = if cold.tracks_all { ALL } else { self.rate() };
        // The hot path has already compared a `Counted` block with the current sample point. Any other
        // block must be compared with a point drawn at the current rate.
        if !matches!(event, Event::Counted(_)) {
            Self::apply_rate(slot, cold, rate);
            if cold.high_is_stale {
                slot.restart_high(cold, slot.net());
            }
        }
        let size = match event {
            Event::Alloc(size) => {
                slot.count_alloc(source, size);
                Some(size)
            }
            Event::Realloc { old, new } => {
                slot.count_realloc(source, old, new);
                Some(new)
            }
            Event::Counted(size) => Some(size),
            Event::Free(size) => {
                slot.count_free(source, size);
                None
            }
        };
        let weight = size.and_then(|size| self.sample(slot, cold, size));
        Self::apply_rate(slot, cold, rate);
        let total = self.flush(slot, cold);
        self.set_limits(slot, cold);
        Outcome { weight, is_exact: rate == ALL, total }
    }

    /// Returns the highest net bytes that the calling thread has had since it last called this.
    pub(super) fn take_high(&self, slot: &Slot) -> i64 {
        slot.cold.with(|cold| {
            let was_forced_cold = slot.is_forced_cold();
            self.flush(slot, cold);
            // A slot that was forced onto the cold path must stay there until it has seen the new rate.
            if !was_forced_cold {
                self.set_limits(slot, cold);
            }
            std::mem::replace(&mut cold.scope_high, cold.flushed)
        })
    }

    #[inline]
    fn apply_rate(slot: &Slot, cold: &mut ColdState, rate: u64) {
        if cold.sampler.rate != rate {
            cold.sampler.rate = rate;
            Self::start_gap(slot, cold);
        }
    }

    /// Draws the next sample point. The gaps are memoryless, so a new one may start at the end of any block.
    fn start_gap(slot: &Slot, cold: &mut ColdState) {
        slot.sample_after(cold.sampler.draw_gap());
    }

    #[inline]
    fn sample(&self, slot: &Slot, cold: &mut ColdState, size: usize) -> Option<f32> {
        if size > self.largest.load(Relaxed) {
            self.largest.fetch_max(size, Relaxed);
        }
        let has_sample_point = slot.passed_sample_point();
        if has_sample_point {
            Self::start_gap(slot, cold);
        }
        cold.sampler.weight(size, has_sample_point)
    }

    /// Moves the owner's drift into the total, and returns the total.
    #[inline]
    pub(super) fn flush(&self, slot: &Slot, cold: &mut ColdState) -> i64 {
        let (high, net) = slot.high_and_net();
        let drift = net.wrapping_sub(cold.flushed);
        let rise = Self::high(cold, high, net).wrapping_sub(cold.flushed).max(0);
        let before = self.total.0.fetch_add(drift, Relaxed);
        self.offer_peak(before.wrapping_add(rise));
        cold.flushed = net;
        slot.restart_high(cold, net);
        before.wrapping_add(drift)
    }

    #[inline]
    fn high(cold: &ColdState, high: i64, net: i64) -> i64 {
        if cold.high_is_stale { net } else { high.max(net) }
    }

    #[inline]
    fn offer_peak(&self, candidate: i64) {
        if candidate > self.peak.load(Relaxed) {
            self.peak.fetch_max(candidate, Relaxed);
        }
    }

    #[inline]
    fn set_limits(&self, slot: &Slot, cold: &ColdState) {
        if cold.sampler.rate == ALL {
            return slot.force_cold_path();
        }
        // A block larger than any so far takes the cold path, which records the new largest size.
        let band = cold.flushed.wrapping_sub(FLUSH_THRESHOLD)..cold.flushed.wrapping_add(FLUSH_THRESHOLD);
        slot.allow(self.largest.load(Relaxed).saturating_add(1).min(LARGE), band);
    }

    /// A slot's high-water mark and net bytes, without a block that would raise the mark and may yet fail to be allocated.
    fn seen_from_outside(slot: &Slot) -> (i64, i64) {
        let (high, net) = slot.high_and_net();
        (high, net.min(high))
    }

    /// Adds the counters of `slots` to `counts`, which holds those of exited threads. The caller holds the
    /// registry's lock, as for all the methods below.
    ///
    /// Bytes in use are the shared total plus each slot's drift. A plain sum of the slots' net bytes could be
    /// wrong by any amount, if the reader paused between a thread that allocates and one that frees. If a flush
    /// happens during the reading, the result mixes two moments, so it is not proposed as the peak.
    pub(super) fn read<'a>(&self, slots: impl Iterator<Item = &'a Slot>, mut counts: Counts) -> Reading {
        let total = self.total.0.load(Relaxed);
        let (mut in_use, mut spike, mut overtaken) = (total, 0, false);
        for slot in slots {
            slot.cold.with(|cold| {
                let own = slot.counts();
                let bounded = |level: i64| level.wrapping_sub(cold.flushed).clamp(-MAX_DRIFT, MAX_DRIFT);
                let (high, net) = Self::seen_from_outside(slot);
                in_use += bounded(net);
                spike = spike.max(bounded(Self::high(cold, high, net)) - bounded(net));
                overtaken |= self.total.0.load(Relaxed) != total;
                counts.add(own);
            });
        }
        if !overtaken {
            self.offer_peak(in_use + spike);
        }
        let peak = self.peak.load(Relaxed).max(0);
        Reading {
            counts,
            in_use: in_use.clamp(0, peak) as u64,
            peak: peak as u64,
            largest: self.largest.load(Relaxed) as u64,
        }
    }

    /// Flushes every slot and forces it onto the cold path, so that a thread that goes on alone starts from the
    /// true total. Returns that total.
    pub(super) fn flush_all<'a>(&self, slots: impl Iterator<Item = &'a Slot> + Clone) -> i64 {
        self.read(slots.clone(), Counts::ZERO);
        for slot in slots {
            slot.cold.with(|cold| {
                slot.force_cold_path();
                let drift = Self::seen_from_outside(slot).1.wrapping_sub(cold.flushed).clamp(-MAX_DRIFT, MAX_DRIFT);
                self.total.0.fetch_add(drift, Relaxed);
                cold.flushed = cold.flushed.wrapping_add(drift);
                cold.high_is_stale = true;
            });
        }
        self.total.0.load(Relaxed)
    }

    /// Lowers the peak to the bytes now in use, and returns them.
    pub(super) fn reset_peak<'a>(&self, slots: impl Iterator<Item = &'a Slot> + Clone) -> i64 {
        // The first pass waits for flushes that began before this call, so none can raise the peak after it is
        // cleared. The second pass restores a peak that a concurrent flush proposed just before the clearing.
        self.flush_all(slots.clone());
        self.peak.store(0, Relaxed);
        let total = self.flush_all(slots);
        self.offer_peak(total);
        total
    }
}
