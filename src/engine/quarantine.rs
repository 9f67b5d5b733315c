//! Delays the reuse of a freed block's address while a stale pointer to it remains.
//!
//! A removed map entry or a popped element leaves its old pointer behind. If a new block got that address, the
//! retainers scan would take the map for the new block's owner. So while retainers are tracked, freed blocks wait
//! in a quarantine, and new blocks are zeroed.
//!
//! A *round* is a budget of bytes that may enter the quarantine. The thread whose free uses it up runs a *sweep*:
//! it reads all live blocks, statics and thread-locals, and releases the quarantined blocks that none of them
//! points into. The budget is proportional to what a sweep reads, so a free costs constant time on average.
//!
//! With `live` bytes in use, at most `kept = 64 MiB + live` survive a sweep, and a round is `8 MiB + (live +
//! kept) / 4`. One round can fill while the previous one is swept, so the quarantine holds at most `112 MiB + 2 ×
//! live`. A large block whose pages were returned to the kernel counts for a sixteenth of its size.
//!
//! This code runs inside the allocator and must not unwind.

use std::alloc::{GlobalAlloc, Layout};
use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use allocator_api2::vec::Vec;

use super::arena::Arena;
use super::live_block::TABLE;
use super::lock::Lock;
use super::registry::REGISTRY;
use super::sampler::LARGE;
use super::{inspect, sync, words};
use crate::sys;

const MIN_ROUND: usize = 8 << 20;
const MIN_KEPT: usize = 64 << 20;
/// The stack space that a sweep needs, with a wide margin.
const SWEEP_STACK: usize = 48 << 10;

/// The address of the global `Tally` once retainers are tracked, and zero before. No other `Tally` uses the
/// quarantine, since it might be dropped while its blocks still wait here.
static ALLOCATOR: AtomicUsize = AtomicUsize::new(0);
/// How many blocks were released although a stale pointer to them may remain.
pub(crate) static RELEASED_EARLY: AtomicU64 = AtomicU64::new(0);

pub(super) static STATE: Lock<State> = Lock::new(State {
    held: Vec::new_in(Arena),
    budget: MIN_ROUND as isize,
    sweeper: None,
    roots: Roots { statics: &[], thread_locals: (0, 0) },
    mark: |_, _| None,
});

pub(super) struct State {
    held: Vec<FreedBlock, Arena>,
    /// The bytes that may still enter the quarantine before the next sweep.
    budget: isize,
    /// The thread that is sweeping.
    pub(super) sweeper: Option<u32>,
    roots: Roots,
    /// [`mark`]. Only `start` names that function, so the linker drops it from a program that cannot track retainers.
    mark: Mark,
}

type Mark = fn(&mut [FreedBlock], Roots) -> Option<Vec<bool, Arena>>;

/// What a sweep reads besides the live blocks.
#[derive(Clone, Copy)]
pub(crate) struct Roots {
    pub(crate) statics: &'static [Range<usize>],
    /// Where each thread's thread-locals lie: how many bytes before `ThreadAddresses::thread_local` they start,
    /// and their length.
    pub(crate) thread_locals: (usize, usize),
}

struct FreedBlock {
    block: *mut u8,
    layout: Layout,
    /// The bytes that it counts against the round's budget.
    cost: usize,
}

// SAFETY: a held block belongs to no thread, and any may free it.
unsafe impl Send for FreedBlock {}

pub(crate) fn start(allocator: usize, roots: Roots) {
    STATE.with(|state| (state.roots, state.mark) = (roots, mark));
    ALLOCATOR.store(allocator, Relaxed);
}

#[inline]
pub(crate) fn is_on_for(allocator: usize) -> bool {
    ALLOCATOR.load(Relaxed) == allocator
}

/// Wraps the program's allocator, so that new blocks are zeroed and freed blocks are quarantined.
pub(crate) struct Quarantine<'a> {
    inner: &'a dyn GlobalAlloc,
    may_purge: bool,
}

impl<'a> Quarantine<'a> {
    /// # Safety
    /// Every call in the process passes the same allocator. If `may_purge` is set, that allocator must not mind a
    /// block's pages being returned to the kernel.
    pub(crate) unsafe fn new(inner: &'a dyn GlobalAlloc, may_purge: bool) -> Self {
        Self { inner, may_purge }
    }

    /// Puts a block into the quarantine. Returns whether a sweep is now due.
    ///
    /// # Safety
    /// As `GlobalAlloc::dealloc`.
    unsafe fn hold(&self, block: *mut u8, layout: Layout) -> bool {
        let size = layout.size();
        // SAFETY: the caller gives up the block.
        let is_purged = self.may_purge && size >= LARGE && unsafe { sys::purge(block, size) };
        // A purged block takes no physical memory. Counting a sixteenth of it bounds the address space that such
        // blocks keep.
        let held = FreedBlock {
            block,
            layout,
            cost: size_of::<FreedBlock>() + if is_purged { size / 16 + 2 * sys::PAGE } else { size },
        };
        let budget = STATE.with(|state| match state.held.try_reserve(1) {
            Ok(()) => {
                state.budget = state.budget.saturating_sub_unsigned(held.cost);
                state.held.push(held);
                Ok(state.budget)
            }
            Err(_) => Err(held),
        });
        budget.inspect_err(|held| self.release_early(held)).is_ok_and(|budget| budget <= 0)
    }

    fn release(&self, held: &FreedBlock) {
        // SAFETY: the block came from this allocator with this layout, and its owner gave it up.
        // Each `FreedBlock` is released once, as it leaves the list.
        unsafe { self.inner.dealloc(held.block, held.layout) }
    }

    fn release_early(&self, held: &FreedBlock) {
        RELEASED_EARLY.fetch_add(1, Relaxed);
        self.release(held);
    }

    /// Sweeps if the round's budget is used up.
    #[inline(never)]
    pub(crate) fn sweep_if_due(&self) {
        let Some(mut held) = take_turn_to_sweep() else { return };
        let kept = self.sweep(&mut held);
        let fits = STATE.with(|state| {
            (state.sweeper, state.budget) = (None, state.budget + (kept / 4) as isize);
            state.held.try_reserve(held.len()).map(|()| state.held.append(&mut held)).is_ok()
        });
        if !fits {
            held.iter().for_each(|block| self.release_early(block));
        }
    }

    /// Releases the blocks that nothing points into, and returns the cost of those that stay.
    fn sweep(&self, held: &mut Vec<FreedBlock, Arena>) -> usize {
        let (roots, mark) = STATE.with(|state| (state.roots, state.mark));
        let marks = sys::has_room_below((&raw const roots).addr(), SWEEP_STACK).then(|| mark(held, roots)).flatten();
        let (mut marks, mut kept, limit) = (marks.as_ref().map(|marks| marks.iter()), 0, MIN_KEPT + live_bytes());
        held.retain(|block| {
            match marks.as_mut().and_then(Iterator::next) {
                Some(true) if kept + block.cost <= limit => {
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

/// If a sweep is due, makes this thread the sweeper and gives it the quarantined blocks. Waits for a running sweep first.
fn take_turn_to_sweep() -> Option<Vec<FreedBlock, Arena>> {
    let (mut attempt, mut deadline) = (0_u32, None);
    let mut is_overdue = || sys::now() > *deadline.get_or_insert(sys::now() + sweep_timeout());
    loop {
        let turn = STATE.with(|state| match state.sweeper {
            _ if state.budget > 0 => Break(None),
            Some(sweeper) if sweeper != sys::thread_id() && !is_overdue() => Continue(()),
            // Waiting could deadlock: the wrapped allocator may free through us during a sweep, or the
            // sweeper may need a lock that this thread holds. So this round ends without a sweep.
            Some(_) => {
                state.budget = round_budget();
                Break(None)
            }
            None => {
                (state.sweeper, state.budget) = (Some(sys::thread_id()), round_budget());
                Break(Some(std::mem::replace(&mut state.held, Vec::new_in(Arena))))
            }
        });
        if let Break(turn) = turn {
            return turn;
        }
        sync::back_off(attempt);
        attempt = attempt.saturating_add(1);
    }
}

fn live_bytes() -> usize {
    REGISTRY.totals.total().max(0) as usize
}

/// How long to wait for another thread's sweep, in nanoseconds: many times what a sweep should take.
fn sweep_timeout() -> u64 {
    5_000_000_000 + 100 * live_bytes() as u64
}

/// The budget of a new round. `sweep_if_due` adds a quarter of the bytes that survive the sweep.
fn round_budget() -> isize {
    (MIN_ROUND + live_bytes() / 4) as isize
}

/// Sorts `held` by address, and returns for each block whether a live block or a root points into it. `None` if
/// memory could not be read.
fn mark(held: &mut [FreedBlock], roots: Roots) -> Option<Vec<bool, Arena>> {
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
    inspect::for_each_thread(|_, addresses| add(addresses.thread_local - before, len));
    TABLE.for_each_locked(|entry| add(entry.address, entry.value.size));
    ranges.sort_unstable_by_key(|range| range.start);
    held.sort_unstable_by_key(|held| held.block.addr());
    let end = |held: &FreedBlock| held.block.addr() + held.layout.size();
    let span = held.first()?.block.addr()..end(held.last()?);
    let visit = |_, _, word: usize| {
        let index = held.partition_point(|held| held.block.addr() <= word) - 1;
        marks[index] |= word < end(&held[index]);
    };
    words::for_each_word(ranges.len(), |index| ranges[index].clone(), span, visit).ok()?;
    has_room.then_some(marks)
}

// SAFETY: blocks come from the inner allocator with the caller's layout, and go back to it with that layout, only later.
unsafe impl GlobalAlloc for Quarantine<'_> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's layout is passed on unchanged.
        let allocate = || unsafe { self.inner.alloc_zeroed(layout) };
        let block = allocate();
        if !block.is_null() {
            return block;
        }
        // The program must not run out of memory because of the quarantine, so release all of it and try again.
        let held = STATE.with(|state| std::mem::replace(&mut state.held, Vec::new_in(Arena)));
        held.iter().for_each(|block| self.release_early(block));
        allocate()
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller promises a live block of this allocator with its layout, and gives it up.
        if unsafe { self.hold(block, layout) } {
            self.sweep_if_due();
        }
    }

    /// This never sweeps. Neither the old nor the new block is in the table now, so a sweep would miss the
    /// pointers in them.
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
