//! Keeps a freed block's address from reuse while a stale pointer to it is left.
//!
//! A removed map entry or a popped element keeps its old pointer. If that address
//! went to a new block, a scan would take the map for that block's owner. So while
//! retainers are tracked, frees are held back, and new blocks are zeroed.
//!
//! After each *round* of frees, the thread that ends it *sweeps*: it reads the live
//! blocks and the statics, and releases the held blocks that none points into. A round
//! is long in proportion to what is read, so the cost of a free is constant on average.
//!
//! With `live` bytes in use, at most `kept = 64 MiB + live` survive a sweep, and a round
//! is `8 MiB + (live + kept) / 4`. One round can gather while another is swept, so at
//! most `112 MiB + 2 × live` is held back.
//!
//! This code runs inside the allocator and must not unwind.

use std::alloc::{GlobalAlloc, Layout};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use allocator_api2::vec::Vec;

use super::arena::Arena;
use super::lock::Lock;
use super::sampler::LARGE;
use super::{REGISTRY, TABLE, sync, words};
use crate::sys;

const LEAST_ROUND: usize = 8 << 20;
const LEAST_KEPT: usize = 64 << 20;
/// What a sweep needs of the stack, with a wide margin.
const SWEEP_STACK: usize = 48 << 10;

/// The address of the global allocator once retainers are tracked. Another `Tally` may not
/// outlive the blocks that it would leave here.
static ALLOCATOR: AtomicUsize = AtomicUsize::new(0);
/// Blocks that were released though something may have pointed into them.
static RELEASED_EARLY: AtomicU64 = AtomicU64::new(0);

pub(super) static STATE: Lock<State> =
    Lock::new(State { held: Vec::new_in(Arena), room: LEAST_ROUND as isize, is_sweeping: false, statics: &[] });

pub(super) struct State {
    held: Vec<Held, Arena>,
    /// What is left of this round.
    room: isize,
    pub(super) is_sweeping: bool,
    statics: &'static [Range<usize>],
}

struct Held {
    block: *mut u8,
    layout: Layout,
}

// SAFETY: a held block belongs to no thread, and any may free it.
unsafe impl Send for Held {}

impl Held {
    /// A large block has given its pages back. The sixteenth bounds its addresses.
    fn cost(&self) -> usize {
        let size = self.layout.size();
        size_of::<Self>() + if size >= LARGE { size / 16 + 2 * sys::PAGE } else { size }
    }
}

pub(crate) fn start(allocator: usize, statics: &'static [Range<usize>]) {
    STATE.with(|state| state.statics = statics);
    ALLOCATOR.store(allocator, Relaxed);
}

#[inline]
pub(crate) fn is_on_for(allocator: usize) -> bool {
    ALLOCATOR.load(Relaxed) == allocator
}

pub(crate) fn released_early() -> u64 {
    RELEASED_EARLY.load(Relaxed)
}

/// The global allocator's inner one, with the two cures.
pub(crate) struct Careful<'a, A>(&'a A);

impl<'a, A: GlobalAlloc> Careful<'a, A> {
    /// # Safety
    /// Every call in the process passes the same allocator.
    pub(crate) unsafe fn new(inner: &'a A) -> Self {
        Self(inner)
    }

    fn release(&self, held: &Held) {
        // SAFETY: the block came from this allocator with this layout, and its owner gave it up.
        // Each `Held` is released once, as it leaves the list.
        unsafe { self.0.dealloc(held.block, held.layout) }
    }

    fn release_early(&self, held: &Held) {
        RELEASED_EARLY.fetch_add(1, Relaxed);
        self.release(held);
    }

    /// Ends a round, or waits for the thread that is ending the one before.
    #[cold]
    #[inline(never)]
    fn end_round(&self) {
        let mut attempt = 0;
        let (mut held, statics) = loop {
            let turn = STATE.with(|state| match (state.room <= 0, state.is_sweeping) {
                (false, _) => Some(None),
                (true, true) => None,
                (true, false) => {
                    (state.is_sweeping, state.room) = (true, round());
                    Some(Some((std::mem::replace(&mut state.held, Vec::new_in(Arena)), state.statics)))
                }
            });
            match turn {
                Some(Some(taken)) => break taken,
                Some(None) => return,
                None => sync::back_off(attempt),
            }
            attempt = attempt.saturating_add(1);
        };
        let kept = self.sweep(&mut held, statics);
        let fits = STATE.with(|state| {
            (state.is_sweeping, state.room) = (false, state.room + (kept / 4) as isize);
            state.held.try_reserve(held.len()).map(|()| state.held.append(&mut held)).is_ok()
        });
        if !fits {
            held.iter().for_each(|block| self.release_early(block));
        }
    }

    /// Releases what nothing points into, and returns the cost of the rest.
    fn sweep(&self, held: &mut Vec<Held, Arena>, statics: &[Range<usize>]) -> usize {
        let marks = sys::has_stack_room(SWEEP_STACK).then(|| mark(held, statics)).flatten();
        let (mut marks, mut kept, most) = (marks.as_ref().map(|marks| marks.iter()), 0, LEAST_KEPT + live_bytes());
        held.retain(|block| {
            match marks.as_mut().and_then(Iterator::next) {
                Some(true) if kept + block.cost() <= most => {
                    kept += block.cost();
                    return true;
                }
                Some(false) => self.release(block),
                _ => self.release_early(block),
            }
            false
        });
        kept
    }
}

fn live_bytes() -> usize {
    REGISTRY.ledger.total().max(0) as usize
}

/// The sweep adds the part for what it keeps.
fn round() -> isize {
    (LEAST_ROUND + live_bytes() / 4) as isize
}

/// Sorts `held`, and says of each whether a live block or a static points into it.
fn mark(held: &mut [Held], statics: &[Range<usize>]) -> Option<Vec<bool, Arena>> {
    let (mut ranges, mut marks, mut has_room) = (Vec::new_in(Arena), Vec::new_in(Arena), true);
    ranges.try_reserve(statics.len()).and(marks.try_reserve_exact(held.len())).ok()?;
    ranges.extend(statics.iter().cloned());
    marks.resize(held.len(), false);
    TABLE.each_locked(|entry| {
        has_room = has_room && ranges.try_reserve(1).is_ok();
        if has_room {
            ranges.push(entry.address..entry.address + entry.value.size);
        }
    });
    ranges.sort_unstable_by_key(|range| range.start);
    held.sort_unstable_by_key(|held| held.block.addr());
    let end = |held: &Held| held.block.addr() + held.layout.size();
    let span = held.first()?.block.addr()..end(held.last()?);
    let visit = |_, _, word: usize| {
        let index = held.partition_point(|held| held.block.addr() <= word) - 1;
        marks[index] |= word < end(&held[index]);
    };
    words::each_word(ranges.len(), |index| ranges[index].clone(), span, visit).ok()?;
    has_room.then_some(marks)
}

// SAFETY: blocks come from the inner allocator with the caller's layout, and go back to it with
// that layout, only later. The trait's own `realloc` allocates, copies and frees through these.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Careful<'_, A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's layout is passed on unchanged.
        unsafe { self.0.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if layout.size() >= LARGE {
            // SAFETY: the caller gives up the block.
            unsafe { sys::purge_within(block, layout.size()) };
        }
        let held = Held { block, layout };
        let room = STATE.with(|state| match state.held.try_reserve(1) {
            Ok(()) => {
                state.room -= held.cost() as isize;
                state.held.push(held);
                Ok(state.room)
            }
            Err(_) => Err(held),
        });
        match room {
            Ok(1..) => {}
            Ok(_) => self.end_round(),
            Err(held) => self.release_early(&held),
        }
    }
}
