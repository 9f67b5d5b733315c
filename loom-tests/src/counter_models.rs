//! Slots, the peak and the sampling mode.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use loom::sync::atomic::AtomicBool;
use loom::thread;

use crate::counts::Source::Rust;
use crate::filter::Filter;
use crate::model;
use crate::registry::Registry;
use crate::sampler::{ALL, OFF};
use crate::slot::{Ahead, Slot};
use crate::sync::WEAKENED;
use crate::totals::Event;

/// A thread's side of the engine, called as `Tally` calls it.
#[derive(Clone)]
struct Owner {
    registry: Arc<Registry<()>>,
    slot: &'static Slot,
}

fn registry() -> Arc<Registry<()>> {
    let registry = Arc::new(Registry::new());
    registry.set_rate(OFF);
    registry
}

impl Owner {
    fn start(registry: &Arc<Registry<()>>) -> Self {
        Self { registry: registry.clone(), slot: registry.claim(1, 1, || true).unwrap() }
    }

    /// Returns whether the block is tracked.
    fn alloc(&self, size: usize) -> bool {
        let event = match self.slot.count_ahead(size) {
            Ahead::AboveHigh if self.slot.raise_high() => Event::Counted(size),
            Ahead::Sampled => (self.slot.raise_high(), Event::Counted(size)).1,
            Ahead::Refused if !self.slot.allows_alloc(Rust, size) => Event::Alloc(size),
            Ahead::Refused if self.slot.count_alloc(Rust, size) => Event::Counted(size),
            _ => return false,
        };
        self.registry.totals.record(self.slot, Rust, event).weight.is_some()
    }

    fn free(&self, size: usize) {
        let is_hot = self.slot.allows_free(&Filter::new(), 0) && self.slot.try_count_free(Rust, size);
        if !is_hot && !self.slot.count_free_unless_due(Rust, size) {
            self.registry.totals.record(self.slot, Rust, Event::Free(size));
        }
    }

    /// Leaves the slot armed for sizes up to `size`, with nothing live.
    fn warm(self, size: usize) -> Self {
        self.alloc(size);
        self.free(size);
        self.registry.reset_peak();
        self.alloc(1);
        self.free(1);
        self
    }
}

fn two_threads_claim_count_and_release() {
    let registry = registry();
    let live = |registry: &Arc<Registry<()>>, size: usize| {
        let owner = Owner::start(registry);
        owner.alloc(size);
        assert_eq!(owner.slot.counts().all.bytes_allocated, size as u64, "a slot starts empty and has one owner");
        registry.release(owner.slot, ());
    };
    let theirs = registry.clone();
    let other = thread::spawn(move || live(&theirs, 10));
    live(&registry, 20);
    other.join().unwrap();
    let totals = registry.read();
    assert_eq!(
        (totals.counts.all.num_allocs, totals.counts.all.bytes_allocated, totals.in_use, totals.peak),
        (2, 30, 30, 30)
    );
}

#[test]
fn slots_are_claimed_and_reused() {
    model(two_threads_claim_count_and_release);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn a_relaxed_unlock_fails_that_model() {
    WEAKENED.set(Some(Release));
    model(two_threads_claim_count_and_release);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn a_relaxed_lock_fails_that_model() {
    WEAKENED.set(Some(Acquire));
    model(two_threads_claim_count_and_release);
}

#[test]
fn a_reader_sees_an_exiting_thread_once() {
    model(|| {
        let registry = registry();
        let owner = Owner::start(&registry).warm(100);
        owner.alloc(100);
        let exiting = thread::spawn(move || owner.registry.release(owner.slot, ()));
        let totals = registry.read();
        assert_eq!((totals.counts.all.num_allocs, totals.in_use), (3, 100));
        exiting.join().unwrap();
    });
}

#[test]
fn racing_flushes_lose_nothing() {
    model(|| {
        let registry = registry();
        let (first, second) = (Owner::start(&registry), Owner::start(&registry));
        let other = thread::spawn(move || second.alloc(100_000));
        first.alloc(200_000);
        first.free(200_000);
        other.join().unwrap();
        let totals = registry.read();
        assert_eq!(totals.in_use, 100_000);
        assert!([200_000, 300_000].contains(&totals.peak), "{}", totals.peak);
    });
}

#[test]
fn a_reset_forgets_the_old_peak_and_keeps_a_racing_one() {
    model(|| {
        let registry = registry();
        let owner = Owner::start(&registry).warm(100);
        owner.alloc(900_000);
        owner.free(900_000);
        let other = thread::spawn(move || {
            owner.alloc(100_000);
            owner
        });
        registry.reset_peak();
        other.join().unwrap().free(100_000);
        assert_eq!(registry.read().peak, 100_000);
    });
}

#[test]
fn a_reset_that_races_the_hot_path_keeps_the_count_exact() {
    model(|| {
        let registry = registry();
        let owner = Owner::start(&registry).warm(60_000);
        owner.alloc(30_000);
        let other = thread::spawn(move || {
            owner.free(30_000);
            owner.alloc(20_000);
        });
        registry.reset_peak();
        other.join().unwrap();
        let totals = registry.read();
        assert_eq!(totals.in_use, 20_000);
        assert!((20_000..=30_000).contains(&totals.peak), "{}", totals.peak);
    });
}

#[test]
fn a_reader_never_sees_a_new_high_twice_nor_one_that_fails() {
    model(|| {
        let registry = registry();
        let owner = Owner::start(&registry).warm(1000);
        let other = thread::spawn(move || {
            owner.alloc(500);
            assert!(matches!(owner.slot.count_ahead(900), Ahead::AboveHigh));
            owner.slot.take_back(900);
        });
        assert!(registry.read().peak <= 500);
        other.join().unwrap();
        let totals = registry.read();
        assert_eq!((totals.in_use, totals.peak, totals.counts.all.num_allocs), (500, 500, 3));
    });
}

#[test]
fn a_new_mode_holds_as_soon_as_it_is_set() {
    model(|| {
        let registry = registry();
        let owner = Owner::start(&registry).warm(100);
        let changed = Arc::new(AtomicBool::new(false));
        let seen = changed.clone();
        let worker = thread::spawn(move || {
            // This one goes cold, and arms the slot while the mode changes.
            owner.alloc(200);
            let is_changed = seen.load(Acquire);
            assert!(owner.alloc(1) || !is_changed);
        });
        registry.set_rate(ALL);
        changed.store(true, Release);
        worker.join().unwrap();
        assert_eq!(registry.read().in_use, 201);
    });
}
