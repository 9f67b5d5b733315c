//! The registry: which slots are in use, and what exited threads counted.
//!
//! Slots are reused and never freed, so there are as many as the most threads ever alive at once. A slot changes
//! owner, and is read by other threads, only under the registry's lock.
//!
//! A thread that has no slot, because it is exiting or memory ran out, counts on the shared slot. The shared slot
//! is used only from the cold path, under its own lock.

use std::iter;
use std::sync::atomic::Ordering::Relaxed;

use allocator_api2::boxed::Box;
use allocator_api2::vec::Vec;

use super::arena::Arena;
use super::counts::Counts;
use super::lock::Lock;
use super::slot::Slot;
use super::sync::{const_fn, global};
use super::totals::{Reading, SharedTotals};

global! { pub(crate) static REGISTRY: Registry<crate::sys::ThreadName> = Registry::new(); }

/// Exited threads are summed by name, for this many names.
const MAX_NAMES: usize = 128;

/// With up to this many threads, a thread that starts or exits flushes all the others. That keeps the peak exact
/// when work passes to a thread and back.
const FEW_THREADS: usize = 64;

/// The sum of the exited threads that had one name.
#[derive(Clone, Copy)]
pub(crate) struct Exited<Name> {
    pub(crate) name: Name,
    pub(crate) threads: u64,
    pub(crate) counts: Counts,
}

pub(super) struct Slots<Name> {
    pub(super) active: Vec<&'static Slot, Arena>,
    /// Slots with no owner. Its capacity covers every slot, so that a thread's exit needs no memory.
    spare: Vec<&'static Slot, Arena>,
    /// The exited threads' counters, by thread name.
    pub(super) named: Vec<Exited<Name>, Arena>,
    /// All exited threads, named or not.
    pub(super) exited: Counts,
    pub(super) exited_threads: u64,
}

pub(crate) struct Registry<Name> {
    pub(super) totals: SharedTotals,
    pub(super) shared: Slot,
    pub(super) slots: Lock<Slots<Name>>,
}

impl<Name: Copy + PartialEq> Registry<Name> {
    const_fn! {
        pub(super) fn new() -> Self {
            Self {
                totals: SharedTotals::new(),
                shared: Slot::unowned(),
                slots: Lock::new(Slots {
                    active: Vec::new_in(Arena),
                    spare: Vec::new_in(Arena),
                    named: Vec::new_in(Arena),
                    exited: Counts::ZERO,
                    exited_threads: 0,
                }),
            }
        }
    }

    pub(super) fn all<'a>(&'a self, slots: &'a Slots<Name>) -> impl Iterator<Item = &'a Slot> + Clone {
        slots.active.iter().copied().chain(iter::once(&self.shared))
    }

    /// Gives the calling thread a slot. `will_release` runs under the lock, registers the thread's exit hook, and
    /// returns whether that worked.
    pub(super) fn claim(&self, thread: u32, seed: u64, will_release: impl FnOnce() -> bool) -> Option<&'static Slot> {
        self.slots.with(|slots| {
            slots.active.try_reserve(1).ok()?;
            slots.spare.try_reserve(slots.active.len() + 1).ok()?;
            if !will_release() {
                return None;
            }
            let slot = match slots.spare.pop() {
                Some(slot) => slot,
                None => Box::leak(Box::try_new_in(Slot::unowned(), Arena).ok()?),
            };
            slot.reset(thread, seed);
            self.flush_all_if_few(slots);
            slots.active.push(slot);
            Some(slot)
        })
    }

    /// Takes back a slot whose owner will not touch it again.
    pub(super) fn release(&self, slot: &'static Slot, name: Name) {
        self.slots.with(|slots| {
            self.flush_all_if_few(slots);
            self.retire(slots, slot, name);
        });
    }

    /// Frees a slot for reuse, and adds its counters to those of the exited threads.
    #[cold]
    pub(super) fn retire(&self, slots: &mut Slots<Name>, slot: &'static Slot, name: Name) {
        let Some(index) = slots.active.iter().rposition(|&other| std::ptr::eq(other, slot)) else {
            return;
        };
        slot.cold.with(|cold| (self.totals.flush(slot, cold), cold.pending = None));
        slots.active.swap_remove(index);
        slots.spare.push(slot);

        let counts = slot.counts();
        slots.exited.add(counts);
        slots.exited_threads += 1;
        if let Some(row) = slots.named.iter_mut().find(|row| row.name == name) {
            row.threads += 1;
            row.counts.add(counts);
        } else if slots.named.len() < MAX_NAMES && slots.named.try_reserve(1).is_ok() {
            slots.named.push(Exited { name, threads: 1, counts });
        }
    }

    fn flush_all_if_few(&self, slots: &Slots<Name>) {
        if slots.active.len() <= FEW_THREADS {
            self.totals.flush_all(self.all(slots));
        }
    }

    pub(crate) fn read(&self) -> Reading {
        self.slots.with(|slots| self.totals.read(self.all(slots), slots.exited))
    }

    #[allow(dead_code, reason = "only the control socket needs it")]
    pub(crate) fn running_threads(&self) -> usize {
        self.slots.with(|slots| slots.active.len())
    }

    /// Lowers the peak to the bytes now in use, and returns them.
    pub(super) fn reset_peak(&self) -> i64 {
        self.slots.with(|slots| self.totals.reset_peak(self.all(slots)))
    }

    /// Adds or removes one reason to track every block, whatever rate is set meanwhile.
    pub(crate) fn force_all(&self, start: bool) {
        self.change_setting(|| _ = self.totals.forced.fetch_add(if start { 1 } else { usize::MAX }, Relaxed));
    }

    /// Sets the sampling rate. Every thread obeys it from its next call on. Returns the rate that was set before.
    pub(crate) fn set_rate(&self, rate: u64) -> u64 {
        let mut before = rate;
        self.change_setting(|| before = self.totals.rate.swap(rate, Relaxed));
        before
    }

    fn change_setting(&self, change: impl FnOnce()) {
        self.slots.with(|slots| {
            change();
            self.totals.flush_all(self.all(slots));
        });
    }

    pub(crate) fn rate(&self) -> u64 {
        self.totals.rate()
    }
}
