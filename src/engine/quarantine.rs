//! Keeps a freed block's address from reuse while a stale pointer to it is left.
//!
//! A removed map entry or a popped element keeps its old pointer. If that address
//! went to a new block, a scan would take the map for that block's owner. So while
//! retainers are tracked, frees are held back, and new blocks are zeroed.
//!
//! After each *round* of frees, the thread that ends it *sweeps*: it reads the live
//! blocks, statics and thread-locals, and releases the held blocks that none points into. A round
//! is long in proportion to what is read, so the cost of a free is constant on average.
//!
//! With `live` bytes in use, at most `kept = 64 MiB + live` survive a sweep, and a round
//! is `8 MiB + (live + kept) / 4`. One round can gather while another is swept, so at
//! most `112 MiB + 2 × live` is held back. A large block that has given back its pages counts a sixteenth.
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

pub(super) static STATE: Lock<State> = Lock::new(State {
    held: Vec::new_in(Arena),
    room: LEAST_ROUND as isize,
    sweeper: None,
    roots: Roots { statics: &[], thread_locals: (0, 0) },
});

pub(super) struct State {
    held: Vec<Held, Arena>,
    /// What is left of this round.
    room: isize,
    /// The thread that is sweeping.
    pub(super) sweeper: Option<u32>,
    roots: Roots,
}

/// What a sweep reads besides the live blocks.
#[derive(Clone, Copy)]
pub(crate) struct Roots {
    pub(crate) statics: &'static [Range<usize>],
    /// How far before its anchor a thread's block of them starts, and its length.
    pub(crate) thread_locals: (usize, usize),
}

struct Held {
    block: *mut u8,
    layout: Layout,
    /// What it takes of a round.
    cost: usize,
}

// SAFETY: a held block belongs to no thread, and any may free it.
unsafe impl Send for Held {}

pub(crate) fn start(allocator: usize, roots: Roots) {
    STATE.with(|state| state.roots = roots);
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
pub(crate) struct Careful<'a, A> {
    inner: &'a A,
    may_purge: bool,
}

impl<'a, A: GlobalAlloc> Careful<'a, A> {
    /// # Safety
    /// Every call in the process passes the same allocator. If `may_purge`, nothing depends on which pages back its blocks.
    pub(crate) unsafe fn new(inner: &'a A, may_purge: bool) -> Self {
        Self { inner, may_purge }
    }

    /// Returns whether that used up the round.
    ///
    /// # Safety
    /// As `GlobalAlloc::dealloc`.
    unsafe fn hold(&self, block: *mut u8, layout: Layout) -> bool {
        let size = layout.size();
        // SAFETY: the caller gives up the block.
        let is_purged = self.may_purge && size >= LARGE && unsafe { sys::purge_within(block, size) };
        // The sixteenth bounds the addresses that purged blocks keep.
        let held =
            Held { block, layout, cost: size_of::<Held>() + if is_purged { size / 16 + 2 * sys::PAGE } else { size } };
        let room = STATE.with(|state| match state.held.try_reserve(1) {
            Ok(()) => {
                state.room = state.room.saturating_sub_unsigned(held.cost);
                state.held.push(held);
                Ok(state.room)
            }
            Err(_) => Err(held),
        });
        room.inspect_err(|held| self.release_early(held)).is_ok_and(|room| room <= 0)
    }

    fn release(&self, held: &Held) {
        // SAFETY: the block came from this allocator with this layout, and its owner gave it up.
        // Each `Held` is released once, as it leaves the list.
        unsafe { self.inner.dealloc(held.block, held.layout) }
    }

    fn release_early(&self, held: &Held) {
        RELEASED_EARLY.fetch_add(1, Relaxed);
        self.release(held);
    }

    /// Ends the round if it is used up, after waiting for a thread that is ending the one before.
    #[inline(never)]
    pub(crate) fn end_round(&self) {
        let (mut attempt, mut deadline) = (0, None);
        let (mut held, roots) = loop {
            let turn = STATE.with(|state| match state.sweeper {
                _ if state.room > 0 => Some(None),
                // The wrapped allocator may free through this one, or wait for a lock that this thread has.
                Some(sweeper)
                    if sweeper == sys::thread_id() || sys::now() > *deadline.get_or_insert(sys::now() + patience()) =>
                {
                    state.room = round();
                    Some(None)
                }
                Some(_) => None,
                None => {
                    (state.sweeper, state.room) = (Some(sys::thread_id()), round());
                    Some(Some((std::mem::replace(&mut state.held, Vec::new_in(Arena)), state.roots)))
                }
            });
            match turn {
                Some(Some(taken)) => break taken,
                Some(None) => return,
                None => sync::back_off(attempt),
            }
            attempt = attempt.saturating_add(1);
        };
        let kept = self.sweep(&mut held, roots);
        let fits = STATE.with(|state| {
            (state.sweeper, state.room) = (None, state.room + (kept / 4) as isize);
            state.held.try_reserve(held.len()).map(|()| state.held.append(&mut held)).is_ok()
        });
        if !fits {
            held.iter().for_each(|block| self.release_early(block));
        }
    }

    /// Releases what nothing points into, and returns the cost of the rest.
    fn sweep(&self, held: &mut Vec<Held, Arena>, roots: Roots) -> usize {
        let marks = sys::has_room_below((&raw const roots).addr(), SWEEP_STACK).then(|| mark(held, roots)).flatten();
        let (mut marks, mut kept, most) = (marks.as_ref().map(|marks| marks.iter()), 0, LEAST_KEPT + live_bytes());
        held.retain(|block| {
            match marks.as_mut().and_then(Iterator::next) {
                Some(true) if kept + block.cost <= most => {
                    kept += block.cost;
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

/// In nanoseconds: many times what a sweep should take.
fn patience() -> u64 {
    5_000_000_000 + 100 * live_bytes() as u64
}

/// The sweep adds the part for what it keeps.
fn round() -> isize {
    (LEAST_ROUND + live_bytes() / 4) as isize
}

/// Sorts `held`, and says of each whether a live block or a root points into it.
fn mark(held: &mut [Held], roots: Roots) -> Option<Vec<bool, Arena>> {
    let (mut ranges, mut marks, mut has_room) = (Vec::new_in(Arena), Vec::new_in(Arena), true);
    marks.try_reserve_exact(held.len()).ok()?;
    marks.resize(held.len(), false);
    let mut add = |start: usize, len: usize| {
        has_room = has_room && ranges.try_reserve(1).is_ok();
        if has_room {
            ranges.push(start..start + len);
        }
    };
    roots.statics.iter().for_each(|range| add(range.start, range.len()));
    let (before, len) = roots.thread_locals;
    super::each_anchor(|_, anchors| add(anchors.thread_local - before, len));
    TABLE.each_locked(|entry| add(entry.address, entry.value.size));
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

// SAFETY: blocks come from the inner allocator with the caller's layout, and go back to it with that layout, only later.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Careful<'_, A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's layout is passed on unchanged.
        let allocate = || unsafe { self.inner.alloc_zeroed(layout) };
        let block = allocate();
        if !block.is_null() {
            return block;
        }
        // What is held back must not be what the program runs out of memory for.
        let held = STATE.with(|state| std::mem::replace(&mut state.held, Vec::new_in(Arena)));
        held.iter().for_each(|block| self.release_early(block));
        allocate()
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        if unsafe { self.hold(block, layout) } {
            self.end_round();
        }
    }

    /// It ends no round, since neither block has a record meanwhile, and a sweep would miss their pointers.
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the new size makes a valid layout, and gives up the
        // old block on success. The two blocks are distinct, and both hold the bytes copied.
        unsafe {
            let moved = self.alloc(Layout::from_size_align_unchecked(new_size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                self.hold(block, layout);
            }
            moved
        }
    }
}
