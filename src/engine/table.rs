//! The tracked blocks, now and at the heap's high point.
//!
//! A record is inserted after its block is allocated and removed before the
//! block is freed, so an address that is reused never has two records.
//!
//! The high point is kept without copying. Time is cut into *eras*, and a new
//! one starts at each new high. The heap at the latest high is then the live
//! records of earlier eras, plus those that have died since, which are kept
//! until the next high.
//!
//! Readers visit shards one by one: a copy taken while threads run may match
//! no single instant, but holds every block that lived throughout.
//!
//! This code runs inside the allocator and must not unwind.

use std::sync::atomic::Ordering::Relaxed;

use allocator_api2::vec::Vec;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry as Place;

use super::filter::Filter;
use super::lock::Lock;
use super::sync::{Arena, AtomicI64, AtomicU64, SHARDS, array_of, const_fn};

#[derive(Clone)]
pub(crate) struct Entry<T> {
    pub(crate) address: usize,
    pub(crate) era: u64,
    pub(crate) value: T,
}

pub(super) struct Shard<T> {
    live: HashTable<Entry<T>, Arena>,
    /// The blocks that a full filter cell could not count, by cell.
    excess: HashTable<(usize, usize), Arena>,
    /// Blocks that were live at the high point that began `dead_era`.
    dead: Vec<Entry<T>, Arena>,
    dead_era: u64,
}

#[repr(align(128))]
pub(super) struct LockedShard<T>(pub(super) Lock<Shard<T>>);

/// The latest high point.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub(crate) bytes: i64,
    pub(crate) time: u64,
    pub(crate) era: u64,
    /// While anyone copies the high point, it does not move.
    pub(super) readers: usize,
}

pub(super) struct Table<T> {
    filter: &'static Filter,
    pub(super) shards: [LockedShard<T>; SHARDS],
    pub(super) mark: Lock<Mark>,
    /// Copies of the mark's fields, written under its lock and read without.
    era: AtomicU64,
    level: AtomicI64,
}

#[inline]
fn hash(key: usize) -> u64 {
    let product = u128::from(key as u64) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

/// Blocks that are neighbours in memory are neighbours in the table, so that
/// freeing a structure walks the table in order too.
#[inline]
fn hash_address(address: usize) -> u64 {
    let within = (address >> 4) as u64 % 64;
    hash(address >> 10).wrapping_add(within | within << 57)
}

impl<T> Shard<T> {
    const fn new() -> Self {
        Self { live: HashTable::new_in(Arena), excess: HashTable::new_in(Arena), dead: Vec::new_in(Arena), dead_era: 0 }
    }

    #[inline]
    fn insert(&mut self, filter: &Filter, entry: Entry<T>) -> bool {
        let address = entry.address;
        if self.live.try_reserve(1, |other| hash_address(other.address)).is_err() {
            return false;
        }
        match self.live.entry(
            hash_address(address),
            |other| other.address == address,
            |other| hash_address(other.address),
        ) {
            // Only if the old block was released behind the allocator's back.
            Place::Occupied(mut place) => *place.get_mut() = entry,
            Place::Vacant(place) => {
                if !filter.try_increment(address) && !Self::add_excess(&mut self.excess, Filter::index(address)) {
                    return false;
                }
                place.insert(entry);
            }
        }
        true
    }

    #[cold]
    fn add_excess(excess: &mut HashTable<(usize, usize), Arena>, cell: usize) -> bool {
        let has_room = excess.try_reserve(1, |other| hash(other.0)).is_ok();
        if has_room {
            excess
                .entry(hash(cell), |other| other.0 == cell, |other| hash(other.0))
                .or_insert((cell, 0))
                .get_mut()
                .1 += 1;
        }
        has_room
    }

    #[cold]
    fn take_excess(&mut self, cell: usize) -> bool {
        let Ok(mut place) = self.excess.find_entry(hash(cell), |other| other.0 == cell) else {
            return false;
        };
        place.get_mut().1 -= 1;
        if place.get().1 == 0 {
            place.remove();
        }
        true
    }

    #[inline]
    fn remove(&mut self, filter: &Filter, address: usize) -> Option<Entry<T>> {
        let (entry, _) = self.live.find_entry(hash_address(address), |other| other.address == address).ok()?.remove();
        if !(filter.is_full(address) && self.take_excess(Filter::index(address))) {
            filter.decrement(address);
        }
        if self.live.num_buckets() > 4096 && self.live.len() < self.live.num_buckets() / 32 {
            self.shrink();
        }
        Some(entry)
    }

    /// `HashTable::shrink_to` aborts when memory runs out; this gives up.
    #[cold]
    fn shrink(&mut self) {
        let mut smaller = HashTable::new_in(Arena);
        if smaller.try_reserve(self.live.len() * 2, |other: &Entry<T>| hash_address(other.address)).is_ok() {
            for entry in self.live.drain() {
                smaller.insert_unique(hash_address(entry.address), entry, |other| hash_address(other.address));
            }
            self.live = smaller;
        }
    }

    #[inline]
    fn bury(&mut self, entry: &Entry<T>, era: u64) -> bool
    where
        T: Clone,
    {
        if entry.era >= era {
            return true;
        }
        if self.dead_era != era {
            self.dead_era = era;
            self.dead.clear();
        }
        let has_room = self.dead.try_reserve(1).is_ok();
        if has_room {
            self.dead.push(entry.clone());
        }
        has_room
    }
}

impl<T: Clone> Table<T> {
    const_fn! {
        pub(super) fn new(filter: &'static Filter) -> Self {
            Self {
                filter,
                shards: array_of![LockedShard(Lock::new(Shard::new())); SHARDS],
                mark: Lock::new(Mark { bytes: 0, time: 0, era: 0, readers: 0 }),
                era: AtomicU64::new(0),
                level: AtomicI64::new(0),
            }
        }
    }

    /// A function of the filter cell, so that one lock guards each cell's
    /// count. Neighbours share a shard, so threads mostly keep to their own.
    #[inline]
    fn shard(&self, address: usize) -> &Lock<Shard<T>> {
        &self.shards[(hash(Filter::index(address) >> 5) >> 32) as usize % SHARDS].0
    }

    #[inline]
    pub(super) fn era(&self) -> u64 {
        self.era.load(Relaxed)
    }

    /// Returns false if there was no memory for the record.
    #[inline]
    pub(super) fn insert(&self, entry: Entry<T>) -> bool {
        self.shard(entry.address).with(|shard| shard.insert(self.filter, entry))
    }

    /// Removes the record of a block that is about to be freed.
    #[inline]
    pub(super) fn remove(&self, address: usize, on_lost: impl FnOnce()) -> Option<Entry<T>> {
        self.shard(address).with(|shard| {
            let entry = shard.remove(self.filter, address)?;
            if !shard.bury(&entry, self.era()) {
                on_lost();
            }
            Some(entry)
        })
    }

    /// Takes out the record of a block that a `realloc` may free. Pass it on
    /// to `insert` if the block stays, and to `bury` if it does not.
    pub(super) fn detach(&self, address: usize) -> Option<Entry<T>> {
        self.shard(address).with(|shard| shard.remove(self.filter, address))
    }

    /// Returns false if the high point needed the record and had no memory for it.
    pub(super) fn bury(&self, entry: &Entry<T>) -> bool {
        self.shard(entry.address).with(|shard| shard.bury(entry, self.era()))
    }

    /// Changes the record at `address`, if there is one.
    pub(super) fn update<R>(&self, address: usize, change: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.shard(address).with(|shard| {
            shard
                .live
                .find_mut(hash_address(address), |other| other.address == address)
                .map(|entry| change(&mut entry.value))
        })
    }

    #[inline]
    pub(super) fn is_above_mark(&self, bytes: i64) -> bool {
        bytes > self.level.load(Relaxed)
    }

    /// Makes this moment the high point if `bytes` is above the last.
    #[inline]
    pub(super) fn raise_mark(&self, bytes: i64, time: u64) {
        self.mark.with(|mark| {
            if bytes > mark.bytes && mark.readers == 0 {
                self.move_mark(mark, bytes, time);
            }
        });
    }

    /// Makes this moment the high point, whatever the last one was.
    pub(super) fn reset_mark(&self, bytes: i64, time: u64) {
        let mut attempt = 0_u32;
        while self.mark.with(|mark| (mark.readers == 0).then(|| self.move_mark(mark, bytes, time))).is_none() {
            super::sync::back_off(attempt);
            attempt = attempt.saturating_add(1);
        }
    }

    fn move_mark(&self, mark: &mut Mark, bytes: i64, time: u64) {
        *mark = Mark { bytes, time, era: mark.era + 1, readers: 0 };
        self.era.store(mark.era, Relaxed);
        self.level.store(bytes, Relaxed);
    }

    /// Calls `visit` with each live record, under its shard's lock.
    pub(super) fn each_locked(&self, mut visit: impl FnMut(&Entry<T>)) {
        self.shards.iter().for_each(|shard| shard.0.with(|shard| shard.live.iter().for_each(&mut visit)));
    }

    /// Calls `visit` with a copy of each live record. No lock is held meanwhile.
    pub(super) fn each_live(&self, visit: impl FnMut(Entry<T>)) {
        self.each(visit, |shard, copy| copy.extend(shard.live.iter().cloned()));
    }

    /// As `each_live`, for the records that were live at the high point.
    pub(super) fn each_at_mark(&self, mut visit: impl FnMut(Entry<T>, &Mark)) -> Mark {
        let mark = self.mark.with(|mark| {
            mark.readers += 1;
            *mark
        });
        self.each(
            |entry| visit(entry, &mark),
            |shard, copy| {
                copy.extend(shard.live.iter().filter(|entry| entry.era < mark.era).cloned());
                if shard.dead_era == mark.era {
                    copy.extend(shard.dead.iter().cloned());
                }
            },
        );
        self.mark.with(|mark| mark.readers = mark.readers.saturating_sub(1));
        mark
    }

    fn each(&self, mut visit: impl FnMut(Entry<T>), select: impl Fn(&Shard<T>, &mut Vec<Entry<T>, Arena>)) {
        let mut copy = Vec::new_in(Arena);
        for shard in &self.shards {
            copy.reserve(shard.0.with(|shard| shard.live.len()));
            shard.0.with(|shard| select(shard, &mut copy));
            copy.drain(..).for_each(&mut visit);
        }
    }
}
