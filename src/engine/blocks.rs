//! The entries of one shard's live blocks, by address.
//!
//! The entries lie side by side in a list, and a small hash table points into it. Programs tend to free blocks in the order
//! that they allocated them, or in the reverse, so the list is read in order, and the processor fetches it ahead.
//!
//! This code runs inside the allocator and must not unwind.

use std::mem::replace;

use allocator_api2::vec::Vec;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry as Lookup;

use super::arena::Arena;
use super::fused::prefetch;
use super::scramble::scramble;

#[derive(Clone)]
pub(crate) struct Entry<T> {
    pub(crate) address: usize,
    pub(crate) epoch: u64,
    pub(crate) value: T,
}

/// A place that takes one cache line, and not parts of two.
#[repr(align(64))]
struct Line<T>(Place<T>);

enum Place<T> {
    Used(Entry<T>),
    /// With the position of the next free place, which is past the end for the last.
    Free(u32),
}

impl<T> Line<T> {
    #[inline(always)]
    fn entry(&self) -> Option<&Entry<T>> {
        if let Place::Used(entry) = &self.0 { Some(entry) } else { None }
    }
}

#[derive(Clone, Copy)]
struct Pointer {
    /// Kept here so that growing the index reads no entry.
    hash: u32,
    position: u32,
}

impl Pointer {
    #[inline]
    fn hash(&self) -> u64 {
        widen(self.hash)
    }
}

pub(super) struct Blocks<T> {
    index: HashTable<Pointer, Arena>,
    places: Vec<Line<T>, Arena>,
    /// The position of the first free place. If there is none, it is the length of `places`.
    free: u32,
}

/// The small blocks within 128 bytes differ only in the top bits, and so lie together in the index.
#[inline(always)]
fn hash_address(address: usize) -> u32 {
    (scramble(address as u64 >> 7) as u32) ^ (address as u32) << 25
}

/// The hash table uses both ends of a hash.
#[inline(always)]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

#[inline(always)]
fn is_at<T>(places: &[Line<T>], address: usize) -> impl Fn(&Pointer) -> bool {
    move |it| places.get(it.position as usize).and_then(Line::entry).is_some_and(|entry| entry.address == address)
}

impl<T> Blocks<T> {
    pub(super) const fn new() -> Self {
        Self { index: HashTable::new_in(Arena), places: Vec::new_in(Arena), free: 0 }
    }

    /// Returns false if there is no memory for one more entry.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn make_room(&mut self) -> bool {
        self.index.len() < self.index.capacity() && (self.free as usize) < self.places.len() || self.grow()
    }

    #[cold]
    fn grow(&mut self) -> bool {
        ((self.free as usize) < self.places.len() || self.add_places().is_some())
            && self.index.try_reserve(1, Pointer::hash).is_ok()
    }

    /// Adds a few places at a time, so that the pages of the rest stay untouched.
    fn add_places(&mut self) -> Option<()> {
        let count = self.free.clamp(1, 64);
        let end = self.free.checked_add(count)?;
        self.places.try_reserve(count as usize).ok()?;
        for position in self.free..end {
            self.places.push(Line(Place::Free(position + 1)));
        }
        Some(())
    }

    /// Call `make_room` first. Returns false if the entry replaced one with its address.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn insert(&mut self, address: usize, epoch: u64, value: impl FnOnce() -> T) -> bool {
        let hash = hash_address(address);
        let (position, is_new) = match self.index.entry(widen(hash), is_at(&self.places, address), Pointer::hash) {
            Lookup::Occupied(found) => (found.get().position, false),
            Lookup::Vacant(vacant) => (vacant.insert(Pointer { hash, position: self.free }).get().position, true),
        };
        let place = &mut self.places[position as usize];
        if let Place::Free(next) = place.0 {
            self.free = next;
        }
        place.0 = Place::Used(Entry { address, epoch, value: value() });
        prefetch(self.places.as_ptr().wrapping_add(self.free as usize));
        is_new
    }

    pub(super) fn get_mut(&mut self, address: usize) -> Option<&mut Entry<T>> {
        let position = self.index.find(widen(hash_address(address)), is_at(&self.places, address))?.position;
        if let Place::Used(entry) = &mut self.places[position as usize].0 { Some(entry) } else { None }
    }

    /// Removes an entry, and returns what `read` makes of it. An entry is large, and reading it in place saves copies.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn remove<R>(&mut self, address: usize, read: impl FnOnce(&Entry<T>) -> R) -> Option<R> {
        let found = self.index.find_entry(widen(hash_address(address)), is_at(&self.places, address)).ok()?;
        let position = found.remove().0.position;
        let place = &mut self.places[position as usize];
        let result = place.entry().map(read);
        place.0 = Place::Free(replace(&mut self.free, position));
        result
    }

    pub(super) fn len(&self) -> usize {
        self.index.len()
    }

    /// Moves the entries to the front of a smaller list, if there is memory for one.
    #[cold]
    pub(super) fn shrink(&mut self) {
        let (mut smaller, len) = (Self::new(), self.len());
        if smaller.places.try_reserve(len).is_ok() && smaller.index.try_reserve(len, Pointer::hash).is_ok() {
            for &Pointer { hash, position } in &self.index {
                smaller.index.insert_unique(widen(hash), Pointer { hash, position: smaller.free }, Pointer::hash);
                smaller.places.push(replace(&mut self.places[position as usize], Line(Place::Free(0))));
                smaller.free += 1;
            }
            *self = smaller;
        }
    }

    /// An entry keeps its position, which is below this, until `shrink`.
    pub(super) fn end(&self) -> usize {
        self.places.len()
    }

    pub(super) fn within(&self, positions: std::ops::Range<usize>) -> impl Iterator<Item = &Entry<T>> {
        self.places.get(positions).unwrap_or_default().iter().filter_map(Line::entry)
    }
}
