//! What happens to the allocator calls that leave the hot path.
//!
//! This code runs inside the allocator. It never symbolises, formats or calls
//! the program's code, and it calls the inner allocator with no lock held.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::label::Label;
use super::ledger::Event;
use super::local::{self, Local};
use super::record::Record;
use super::stacks::{self, StackNode};
use super::table::Entry;
use super::{DROPPED_BLOCKS, DROPPED_STACKS, FILTER, LIFETIMES, REGISTRY, SIZES, TABLE, arena, early, unwind};
use crate::sys;

/// An address in the frame of heaptally's outermost function. Stacks start above it.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "the portable unwinder has no use for the address")]
pub(crate) struct Boundary(pub(super) usize);

impl Boundary {
    #[inline(always)]
    pub(crate) fn at<T>(local: &T) -> Self {
        Self(ptr::from_ref(local).addr())
    }
}

/// Whether the calling thread's allocations are heaptally's own.
#[inline]
pub(crate) fn is_own() -> bool {
    local::with(Local::is_own)
}

/// Allocates for heaptally itself.
pub(crate) fn alloc_own(layout: Layout, zeroed: bool) -> *mut u8 {
    let block = arena::alloc(layout);
    if !block.is_null() {
        count_own(layout.size() as i64);
        if zeroed {
            // SAFETY: the block is new and has this size.
            unsafe { block.write_bytes(0, layout.size()) };
        }
    }
    block
}

/// # Safety
/// `block` came from [`alloc_own`] with this layout, and is not used again.
unsafe fn free_own(block: *mut u8, layout: Layout) {
    count_own(-(layout.size() as i64));
    // SAFETY: the caller's promise.
    unsafe { arena::free(block, layout) }
}

fn count_own(change: i64) {
    local::with(|local| local.own_net.set(local.own_net.get().wrapping_add(change)));
}

/// Accounts for the new block of `size` bytes that `event` made.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) fn allocated(block: *mut u8, size: usize, event: Event, boundary: Boundary) {
    born(block.addr(), size, event, None, boundary);
}

/// Inlined, because each frame of ours is one more step for the unwinder.
#[cfg_attr(not(debug_assertions), inline(always))]
fn born(address: usize, size: usize, event: Event, label: Option<Arc<Label>>, boundary: Boundary) {
    let (slot, thread, context) = local::with(|local| (local.slot(), local.id(), local.context.get()));
    let outcome = REGISTRY.ledger.record(slot, event);
    let mut time = None;
    if outcome.weight.is_some() || label.is_some() {
        let stack = current_stack(boundary);
        local::with(|local| local.first.set(local.first.get().or(Some((stack, size)))));
        if let Some(weight) = outcome.weight {
            stack.count(size, weight);
            SIZES.add(thread, size as u64, weight);
        }
        let born = *time.insert(sys::now());
        track(address, Record { size, stack, born, weight: outcome.weight.unwrap_or(0.0), thread, context, label });
    } else if early::note(address, size) {
        slot.books.with(|_| slot.close());
    }
    // After the insertion, so that the block that sets a high is part of it.
    // Other threads may have freed much during the unwind.
    if TABLE.is_above_mark(outcome.total) {
        TABLE.raise_mark(outcome.total.min(REGISTRY.ledger.total()), time.unwrap_or_else(sys::now));
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn current_stack(boundary: Boundary) -> &'static StackNode {
    unwind::capture(boundary).unwrap_or_else(|| {
        DROPPED_STACKS.fetch_add(1, Relaxed);
        &stacks::UNKNOWN
    })
}

#[inline]
pub(super) fn track(address: usize, record: Record) -> bool {
    insert(Entry { address, era: TABLE.era(), value: record })
}

#[inline]
fn insert(entry: Entry<Record>) -> bool {
    let inserted = TABLE.insert(entry);
    if !inserted {
        count_dropped();
    }
    inserted
}

#[cold]
fn count_dropped() {
    DROPPED_BLOCKS.fetch_add(1, Relaxed);
}

#[inline]
fn died(record: &Record) {
    if record.weight > 0.0 {
        LIFETIMES.add(record.thread, sys::now().saturating_sub(record.born), record.weight);
    }
}

/// # Safety
/// As `GlobalAlloc::dealloc`, for a block that came from `inner` or the arena.
#[inline]
pub(crate) unsafe fn free(inner: &impl GlobalAlloc, block: *mut u8, layout: Layout) {
    if arena::owns(block) {
        // SAFETY: the address shows that the block is the arena's.
        return unsafe { free_own(block, layout) };
    }
    freeing(block.addr(), layout.size());
    // SAFETY: the block is not the arena's, so it is `inner`'s.
    unsafe { inner.dealloc(block, layout) }
}

/// Accounts for a block before it is freed, while its address is still its own.
fn freeing(address: usize, size: usize) {
    let entry = FILTER.may_be_tracked(address).then(|| TABLE.remove(address, count_dropped)).flatten();
    if let Some(entry) = &entry {
        died(&entry.value);
    }
    if !local::hot_slot().try_count_free(size) {
        let slot = local::with(Local::slot);
        REGISTRY.ledger.record(slot, Event::Free(size));
        if entry.is_none() && early::forget(address) {
            slot.books.with(|_| slot.close());
        }
    }
}

/// # Safety
/// As `GlobalAlloc::realloc`, for a block that came from `inner` or the arena.
#[inline]
pub(crate) unsafe fn realloc(
    inner: &impl GlobalAlloc,
    block: *mut u8,
    layout: Layout,
    new_size: usize,
    boundary: Boundary,
) -> *mut u8 {
    if arena::owns(block) {
        // SAFETY: the address shows that the block is the arena's.
        return unsafe { realloc_own(block, layout, new_size) };
    }
    // Detached first: once `inner` returns, the old address may have a new owner.
    let old = detach(block.addr());
    // SAFETY: the block is not the arena's, so it is `inner`'s.
    let moved = unsafe { inner.realloc(block, layout, new_size) };
    if old.is_none() && !moved.is_null() {
        early::forget(block.addr());
    }
    reallocated(old, moved, layout.size(), new_size, boundary);
    moved
}

fn detach(address: usize) -> Option<Entry<Record>> {
    FILTER.may_be_tracked(address).then(|| TABLE.detach(address)).flatten()
}

fn reallocated(entry: Option<Entry<Record>>, moved: *mut u8, old: usize, new: usize, boundary: Boundary) {
    if moved.is_null() {
        entry.map(insert);
        return;
    }
    let label = entry.and_then(|entry| {
        if !TABLE.bury(&entry) {
            count_dropped();
        }
        died(&entry.value);
        entry.value.label
    });
    born(moved.addr(), new, Event::Realloc { old, new }, label, boundary);
}

/// # Safety
/// As `GlobalAlloc::realloc`, for a block that came from [`alloc_own`].
unsafe fn realloc_own(block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
    let Ok(new_layout) = Layout::from_size_align(new_size, layout.align()) else { return ptr::null_mut() };
    let moved = alloc_own(new_layout, false);
    if !moved.is_null() {
        // SAFETY: both blocks are live, distinct, and hold the bytes copied.
        // The caller gives up the old one.
        unsafe {
            ptr::copy_nonoverlapping(block, moved, layout.size().min(new_size));
            free_own(block, layout);
        }
    }
    moved
}
