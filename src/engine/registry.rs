//! Which slots are in use, and what exited threads counted.
//!
//! Slots are reused and never freed, so their number follows the most threads
//! ever alive at once. A slot changes hands, and is read by other threads,
//! only under the registry's lock.
//!
//! A thread with no slot (it is exiting, or memory ran out) counts on the
//! shared one. That slot is used only from the cold path, under its lock.

use std::iter;

use allocator_api2::boxed::Box;
use allocator_api2::vec::Vec;

use super::ledger::{Ledger, Totals};
use super::lock::Lock;
use super::slot::{Counts, Slot};
use super::sync::{Arena, const_fn};

/// Exited threads are summed by name, for this many names.
const NAMES_KEPT: usize = 128;

/// With up to this many threads, one that starts or exits settles the others.
/// That keeps the peak exact when work passes to a thread and back.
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
    /// Has room for every slot, so that an exit needs no memory.
    spare: Vec<&'static Slot, Arena>,
    pub(super) named: Vec<Exited<Name>, Arena>,
    /// All exited threads, named or not.
    pub(super) exited: Counts,
    pub(super) exited_threads: u64,
}

pub(super) struct Registry<Name> {
    pub(super) ledger: Ledger,
    pub(super) shared: Slot,
    pub(super) slots: Lock<Slots<Name>>,
}

impl<Name: Copy + PartialEq> Registry<Name> {
    const_fn! {
        pub(super) fn new() -> Self {
            Self {
                ledger: Ledger::new(),
                shared: Slot::closed(),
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

    /// Gives the caller a slot. `will_release` runs under the lock, and says
    /// whether the thread's exit will be seen.
    pub(super) fn claim(&self, thread: u32, seed: u64, will_release: impl FnOnce() -> bool) -> Option<&'static Slot> {
        self.slots.with(|slots| {
            slots.active.try_reserve(1).ok()?;
            slots.spare.try_reserve(slots.active.len() + 1).ok()?;
            if !will_release() {
                return None;
            }
            let slot = match slots.spare.pop() {
                Some(slot) => slot,
                None => Box::leak(Box::try_new_in(Slot::closed(), Arena).ok()?),
            };
            slot.reset(thread, seed);
            self.settle_if_few(slots);
            slots.active.push(slot);
            Some(slot)
        })
    }

    /// Takes back a slot whose owner will not touch it again.
    pub(super) fn release(&self, slot: &'static Slot, name: Name) {
        self.slots.with(|slots| {
            self.settle_if_few(slots);
            self.retire(slots, slot, name);
        });
    }

    pub(super) fn retire(&self, slots: &mut Slots<Name>, slot: &'static Slot, name: Name) {
        let Some(index) = slots.active.iter().rposition(|&other| std::ptr::eq(other, slot)) else {
            return;
        };
        slot.books.with(|books| self.ledger.flush(slot, books));
        slots.active.swap_remove(index);
        slots.spare.push(slot);

        let counts = slot.counts();
        slots.exited.add(counts);
        slots.exited_threads += 1;
        if let Some(row) = slots.named.iter_mut().find(|row| row.name == name) {
            row.threads += 1;
            row.counts.add(counts);
        } else if slots.named.len() < NAMES_KEPT && slots.named.try_reserve(1).is_ok() {
            slots.named.push(Exited { name, threads: 1, counts });
        }
    }

    fn settle_if_few(&self, slots: &Slots<Name>) {
        if slots.active.len() <= FEW_THREADS {
            self.ledger.settle(self.all(slots));
        }
    }

    pub(super) fn totals(&self) -> Totals {
        self.slots.with(|slots| self.ledger.read(self.all(slots), slots.exited))
    }

    /// Lowers the peak to the bytes now in use, and returns them.
    pub(super) fn reset_peak(&self) -> i64 {
        self.slots.with(|slots| self.ledger.reset_peak(self.all(slots)))
    }

    pub(super) fn force_all(&self, start: bool) {
        self.slots.with(|slots| self.ledger.force_all(start, self.all(slots)));
    }

    pub(super) fn set_rate(&self, rate: u64) {
        self.slots.with(|slots| self.ledger.set_rate(rate, self.all(slots)));
    }
}
