//! The table of tracked blocks, which can also tell which blocks were live at the peak.
//!
//! An entry is inserted after its block is allocated, and removed before the block is freed. So an address that
//! is reused never has two entries.
//!
//! The peak is kept without copying the table. Each new peak starts a new *epoch*, and each entry carries the
//! epoch in which it was inserted. The blocks that were live at the latest peak are then the entries of earlier
//! epochs. When such a block is freed, its entry moves to a list of freed entries, which is emptied after the
//! next peak.
//!
//! Readers visit the shards one by one, and lock each for a short run of entries at a time. A copy taken while
//! threads run may match no single instant, but it holds every block that lived throughout.
//!
//! This code runs inside the allocator and must not unwind.

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;

use allocator_api2::vec::Vec;
use hashbrown::HashTable;

use super::arena::Arena;
use super::blocks::{Blocks, Entry};
use super::filter::Filter;
use super::lock::Lock;
use super::scramble::scramble;
use super::sync::{AtomicI64, AtomicU64, SHARDS, array_of, const_fn};

/// How many entries a reader looks at before it releases the shard's lock.
const RUN: usize = 1024;
/// How often a reader starts a shard again because it has shrunk, before it copies the shard under one lock.
const MAX_RESTARTS: u32 = 4;

type Entries<T> = Vec<Entry<T>, Arena>;

#[inline(always)]
fn hash(cell: usize) -> u64 {
    scramble(cell as u64)
}

pub(super) struct Shard<T> {
    live: Blocks<T>,
    /// For each filter cell that is full: its index, and how many more tracked blocks start there.
    overflow: HashTable<(usize, usize), Arena>,
    freed: FreedSincePeak<T>,
    /// How often the entries of `live` have moved.
    shrinks: u64,
}

/// The freed blocks that were live at the peak that began `epoch`.
struct FreedSincePeak<T> {
    entries: Entries<T>,
    epoch: u64,
}

/// A shard is made on first use, since even an empty one is not all zeros.
#[repr(align(128))]
pub(super) struct LockedShard<T>(pub(super) Lock<Option<Shard<T>>>);

/// The latest peak.
#[derive(Clone, Copy)]
pub(crate) struct Peak {
    pub(crate) bytes: i64,
    pub(crate) time: u64,
    pub(crate) epoch: u64,
    /// How many threads are copying the blocks at the peak. While any is, the peak does not move.
    pub(super) readers: usize,
}

pub(crate) struct Table<T, F> {
    filter: F,
    pub(super) shards: [LockedShard<T>; SHARDS],
    pub(super) peak: Lock<Peak>,
    /// Copies of the peak's fields, written under its lock and read without.
    epoch: AtomicU64,
    peak_bytes: AtomicI64,
}

impl<T: Clone> Shard<T> {
    const fn new() -> Self {
        Self {
            live: Blocks::new(),
            overflow: HashTable::new_in(Arena),
            freed: FreedSincePeak { entries: Vec::new_in(Arena), epoch: 0 },
            shrinks: 0,
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn insert(&mut self, filter: &Filter, address: usize, epoch: u64, value: impl FnOnce() -> T) -> bool {
        let is_counted = self.live.make_room()
            && (filter.try_increment(address) || Self::add_overflow(&mut self.overflow, Filter::index(address)));
        // An entry is replaced only if the earlier block at its address was freed without passing through us.
        if is_counted && !self.live.insert(address, epoch, value) {
            self.uncount(filter, address);
        }
        is_counted
    }

    #[cold]
    fn add_overflow(overflow: &mut HashTable<(usize, usize), Arena>, cell: usize) -> bool {
        let has_room = overflow.try_reserve(1, |other| hash(other.0)).is_ok();
        if has_room {
            let count = overflow.entry(hash(cell), |other| other.0 == cell, |other| hash(other.0));
            count.or_insert((cell, 0)).get_mut().1 += 1;
        }
        has_room
    }

    #[cold]
    fn take_overflow(&mut self, cell: usize) -> bool {
        let Ok(mut place) = self.overflow.find_entry(hash(cell), |other| other.0 == cell) else {
            return false;
        };
        place.get_mut().1 -= 1;
        if place.get().1 == 0 {
            place.remove();
        }
        true
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn uncount(&mut self, filter: &Filter, address: usize) {
        if !(filter.is_full(address) && self.take_overflow(Filter::index(address))) {
            filter.decrement(address);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn remove<R>(
        &mut self,
        filter: &Filter,
        address: usize,
        read: impl FnOnce(&Entry<T>, &mut FreedSincePeak<T>) -> R,
    ) -> Option<R> {
        let result = self.live.remove(address, |entry| read(entry, &mut self.freed))?;
        self.uncount(filter, address);
        // One page of mimalloc's holds up to 8,192 blocks. Shrinking after each such page would cost more than tracking it.
        if self.live.len() < self.live.end() / 32 && self.live.end() > 8192 {
            self.live.shrink();
            self.shrinks += 1;
        }
        Some(result)
    }
}

impl<T: Clone> FreedSincePeak<T> {
    /// Keeps the entry of a freed block that was live when `epoch` began. Returns false if there was no memory for it.
    #[inline(never)]
    fn keep(&mut self, entry: &Entry<T>, epoch: u64) -> bool {
        if self.epoch != epoch {
            self.epoch = epoch;
            self.entries.clear();
        }
        let has_room = self.entries.try_reserve(1).is_ok();
        if has_room {
            self.entries.push(entry.clone());
        }
        has_room
    }
}

impl<T: Clone, F: Deref<Target = Filter>> Table<T, F> {
    const_fn! {
        pub(super) fn new(filter: F) -> Self {
            Self {
                filter,
                shards: array_of![LockedShard(Lock::new(None)); SHARDS],
                peak: Lock::new(Peak { bytes: 0, time: 0, epoch: 0, readers: 0 }),
                epoch: AtomicU64::new(0),
                peak_bytes: AtomicI64::new(0),
            }
        }
    }

    /// The shard for an address. It depends only on the filter cell, so one lock guards each cell's count.
    /// Neighbouring cells share a shard, so threads with separate heaps seldom contend.
    #[inline]
    fn shard(&self, address: usize) -> &LockedShard<T> {
        &self.shards[(hash(Filter::index(address) >> 5) >> 32) as usize % SHARDS]
    }

    #[inline]
    pub(super) fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    /// Returns false if there was no memory for the entry. The value is made in place, which saves copying it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn insert(&self, address: usize, epoch: u64, value: impl FnOnce() -> T) -> bool {
        self.shard(address).with(
            #[cfg_attr(not(debug_assertions), inline(always))]
            |shard| shard.insert(&self.filter, address, epoch, value),
        )
    }

    /// Removes the entry of a block that is about to be freed, and returns what `read` makes of it under the lock. The
    /// entry is dropped there too, so whatever it owns must be in the arena. Calls
    /// `on_lost` if the peak needed the entry and there was no memory to keep it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn remove<R>(
        &self,
        address: usize,
        on_lost: impl FnOnce(),
        read: impl FnOnce(&Entry<T>) -> R,
    ) -> Option<R> {
        let keep_and_read = |entry: &Entry<T>, freed: &mut FreedSincePeak<T>| {
            let epoch = self.epoch();
            if entry.epoch < epoch && !freed.keep(entry, epoch) {
                on_lost();
            }
            read(entry)
        };
        self.shard(address).with(
            #[cfg_attr(not(debug_assertions), inline(always))]
            |shard| shard.remove(&self.filter, address, keep_and_read),
        )
    }

    /// Takes out the entry of a block that a `realloc` may free. Pass it on
    /// to `insert` if the block stays, and to `keep_for_peak` if it does not.
    pub(super) fn detach(&self, address: usize) -> Option<Entry<T>> {
        self.shard(address).with(|shard| shard.remove(&self.filter, address, |entry, _| entry.clone()))
    }

    /// Records the free of a detached block. Returns false if the peak needed its entry and there was no memory
    /// to keep it.
    pub(super) fn keep_for_peak(&self, entry: &Entry<T>) -> bool {
        entry.epoch >= self.epoch() || self.shard(entry.address).with(|shard| shard.freed.keep(entry, self.epoch()))
    }

    /// Changes the entry at `address`, if there is one.
    pub(crate) fn update<R>(&self, address: usize, change: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.shard(address).with(|shard| {
            let entry = shard.live.get_mut(address)?;
            Some(change(&mut entry.value))
        })
    }

    #[inline]
    pub(crate) fn bytes_at_peak(&self) -> i64 {
        self.peak_bytes.load(Relaxed)
    }

    /// Makes this moment the peak if `bytes` is above the last.
    #[inline]
    pub(super) fn raise_peak(&self, bytes: i64, time: u64) {
        self.peak.with(|peak| {
            if bytes > peak.bytes && peak.readers == 0 {
                self.move_peak(peak, bytes, time);
            }
        });
    }

    /// Makes this moment the peak, whatever the last one was.
    pub(super) fn reset_peak(&self, bytes: i64, time: u64) {
        let mut attempt = 0_u32;
        while self.peak.with(|peak| (peak.readers == 0).then(|| self.move_peak(peak, bytes, time))).is_none() {
            super::sync::back_off(attempt);
            attempt = attempt.saturating_add(1);
        }
    }

    fn move_peak(&self, peak: &mut Peak, bytes: i64, time: u64) {
        *peak = Peak { bytes, time, epoch: peak.epoch + 1, readers: 0 };
        self.epoch.store(peak.epoch, Relaxed);
        self.peak_bytes.store(bytes, Relaxed);
    }

    /// Calls `visit` with each live entry, under its shard's lock. Unlike the methods below, it needs no memory.
    pub(super) fn for_each_locked(&self, mut visit: impl FnMut(&Entry<T>)) {
        self.shards
            .iter()
            .for_each(|shard| shard.with(|shard| shard.live.within(0..shard.live.end()).for_each(&mut visit)));
    }

    /// Calls `visit` with a copy of each live entry. No lock is held meanwhile.
    pub(crate) fn for_each_live(&self, visit: impl FnMut(Entry<T>)) {
        self.for_each_live_where(|_| true, visit);
    }

    /// As `for_each_live`, for the `wanted` entries. `wanted` runs under a lock, and must not allocate.
    pub(crate) fn for_each_live_where(&self, wanted: impl Fn(&Entry<T>) -> bool, mut visit: impl FnMut(Entry<T>)) {
        let (mut run, mut copy) = (Vec::new_in(Arena), Vec::new_in(Arena));
        for shard in &self.shards {
            shard.copy_live(&wanted, &mut run, &mut copy);
            copy.drain(..).for_each(&mut visit);
        }
    }

    /// Shows `inspect` each live entry at least once, and copies none. It runs under a lock, and must not allocate.
    pub(crate) fn inspect_live(&self, inspect: &dyn Fn(&Entry<T>)) {
        self.for_each_live_where(|entry| (inspect(entry), false).1, |_| {});
    }

    /// As `for_each_live`, for the entries that were live at the peak.
    pub(crate) fn for_each_at_peak(&self, mut visit: impl FnMut(Entry<T>, &Peak)) -> Peak {
        let peak = self.peak.with(|peak| {
            peak.readers += 1;
            *peak
        });
        let (mut run, mut copy) = (Vec::new_in(Arena), Vec::new_in(Arena));
        for shard in &self.shards {
            shard.copy_live(&|entry| entry.epoch < peak.epoch, &mut run, &mut copy);
            if shard.copy_freed(peak.epoch, &mut run, &mut copy) {
                // A block that was freed during the copy is in both parts.
                copy.sort_unstable_by_key(|entry| entry.address);
                copy.dedup_by_key(|entry| entry.address);
            }
            copy.drain(..).for_each(|entry| visit(entry, &peak));
        }
        self.peak.with(|peak| peak.readers = peak.readers.saturating_sub(1));
        peak
    }
}

impl<T: Clone> LockedShard<T> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn with<R>(&self, access: impl FnOnce(&mut Shard<T>) -> R) -> R {
        self.0.with(
            #[cfg_attr(not(debug_assertions), inline(always))]
            |shard| access(shard.get_or_insert_with(Shard::new)),
        )
    }
}

/// These hold the lock only while they fill `run`. Moving that into `copy` takes longer, which lets waiting threads in.
impl<T: Clone> LockedShard<T> {
    /// Fills the empty `copy` with the `wanted` live entries. If an address is freed and reused meanwhile, the copy may
    /// have both of its blocks.
    #[cold]
    fn copy_live(&self, wanted: &dyn Fn(&Entry<T>) -> bool, run: &mut Entries<T>, copy: &mut Entries<T>) {
        let (mut next, mut restarts, mut shrinks) = (0_usize, 0, 0);
        loop {
            let length = if restarts < MAX_RESTARTS { RUN } else { usize::MAX };
            let is_done = self.with(|shard| {
                if std::mem::replace(&mut shrinks, shard.shrinks) != shard.shrinks && next > 0 {
                    return None;
                }
                let positions = next..shard.live.end().min(next.saturating_add(length));
                next = positions.end;
                run.extend(shard.live.within(positions).filter(|it| wanted(it)).cloned());
                Some(next == shard.live.end())
            });
            copy.append(run);
            match is_done {
                Some(true) => return,
                Some(false) => {}
                None => {
                    (next, restarts) = (0, restarts + 1);
                    copy.clear();
                }
            }
        }
    }

    /// Adds the entries that were freed since the peak that began `epoch`, and returns whether there are any.
    #[cold]
    fn copy_freed(&self, epoch: u64, run: &mut Entries<T>, copy: &mut Entries<T>) -> bool {
        let before = copy.len();
        loop {
            self.with(|shard| {
                let rest = shard.freed.entries.get(copy.len() - before..).filter(|_| shard.freed.epoch == epoch);
                run.extend(rest.unwrap_or_default().iter().take(RUN).cloned());
            });
            let is_done = run.len() < RUN;
            copy.append(run);
            if is_done {
                return copy.len() > before;
            }
        }
    }
}
