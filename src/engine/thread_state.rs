//! The engine's thread-local state.
//!
//! The thread-local is `const` and has no destructor, so it can be read at any point of a thread's life. The hot
//! path reads one pointer from it. That points to the thread's slot, except while the thread has none or is
//! inside a recursion guard. Then it points to `ALWAYS_COLD`.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use allocator_api2::boxed::Box;

use super::arena::Arena;
use super::counts::Source;
use super::epitaph::Epitaph;
use super::live_block::Context;
use super::mailbox;
use super::pending::Pending;
use super::registry::REGISTRY;
use super::slot::{Slot, ThreadAddresses};
use super::stack_id::StackId;
use super::trail::{Loan, Trail};
use crate::sys;

/// A slot whose limits send every call to the cold path. Nothing is ever counted on it.
static ALWAYS_COLD: Slot = Slot::unowned();

const _: () = assert!(size_of::<Slot>() <= 256);

/// More than an exiting thread can free, which is a few blocks for each stack in glibc's cache.
const MAX_FREES_WITHOUT_SLOT: usize = 20_000;

/// A thread gets a [`Trail`] and [`Pending`] counts, which take 40 KiB, once it has tracked this many blocks in succession.
const EXACT_RUN: usize = 32;

#[derive(Clone, Copy)]
enum Stage {
    /// The thread has no slot yet, and has freed this many of C's blocks. A narrower number would leave padding, in which
    /// a retainers scan could find the rest of a stale pointer.
    New(usize),
    Running(&'static Slot),
    /// The thread is exiting or could not get a slot, and counts on the shared slot.
    Sharing,
}

pub(super) struct ThreadState {
    hot: Cell<&'static Slot>,
    stage: Cell<Stage>,
    /// Whether the thread is inside a recursion guard, so that its allocations go to the arena.
    guarded: Cell<bool>,
    /// Bytes of the arena that this thread has allocated through the global allocator, less those that it has
    /// freed.
    pub(super) internal_bytes: Cell<i64>,
    id: Cell<u32>,
    pub(super) context: Cell<Context>,
    /// For `forbid_allocs`: the stack and size of the first block that the thread has tracked since this was last
    /// cleared. That stack is kept for good, so outside `forbid_allocs` this is never empty.
    pub(super) first: Cell<Option<(StackId, usize)>>,
    /// The `mark` of the newest block that the thread has tracked.
    newest: Cell<(usize, u64)>,
    /// How many of its latest allocations the thread has made while it tracked every block, up to `EXACT_RUN`.
    exact_run: Cell<usize>,
    /// The exit hook drops it.
    trail: ManuallyDrop<Cell<Option<Box<Trail, Arena>>>>,
}

thread_local! {
    static STATE: ThreadState = const {
        ThreadState {
            hot: Cell::new(&ALWAYS_COLD),
            stage: Cell::new(Stage::New(0)),
            guarded: Cell::new(false),
            internal_bytes: Cell::new(0),
            id: Cell::new(0),
            context: Cell::new(Context { tag: 0, may_leak: false }),
            first: Cell::new(Some((StackId::unknown(Source::Rust), 0))),
            newest: Cell::new((0, 0)),
            exact_run: Cell::new(0),
            trail: ManuallyDrop::new(Cell::new(None)),
        }
    };
}

/// The slot whose limits decide between the hot and the cold path.
#[inline(always)]
pub(crate) fn hot_slot() -> &'static Slot {
    STATE.try_with(|state| state.hot.get()).unwrap_or(&ALWAYS_COLD)
}

#[inline(always)]
pub(super) fn with<R>(access: impl FnOnce(&ThreadState) -> R) -> R {
    STATE.with(access)
}

impl ThreadState {
    #[inline]
    pub(super) fn is_guarded(&self) -> bool {
        self.guarded.get()
    }

    #[inline]
    pub(super) fn set_guarded(&self, guarded: bool) -> bool {
        self.hot.set(match self.stage.get() {
            Stage::Running(slot) if !guarded => slot,
            _ => &ALWAYS_COLD,
        });
        self.guarded.replace(guarded)
    }

    /// A block's address and the thread's count of calls. The address is inverted, or a retainers scan would follow it.
    #[inline]
    fn mark(&self, address: usize) -> (usize, u64) {
        (!address, self.hot.get().calls())
    }

    /// Remembers a block that the thread has just allocated and counted.
    #[inline]
    pub(super) fn set_newest(&self, address: usize) {
        self.newest.set(self.mark(address));
    }

    /// Whether this thread allocated that block, and has neither allocated nor freed since.
    #[inline]
    pub(super) fn is_newest(&self, address: usize, thread: u32) -> bool {
        thread == self.id.get() && self.newest.get() == self.mark(address)
    }

    /// Whether the thread has been tracking every block for a while, and so is likely to go on.
    #[inline]
    pub(super) fn is_exact(&self) -> bool {
        self.exact_run.get() == EXACT_RUN
    }

    /// Notes whether the thread tracked every block at its latest allocation. No lock may be held.
    #[inline]
    pub(super) fn note_mode(&self, is_exact: bool) {
        if !is_exact {
            self.exact_run.set(0);
        } else if !self.is_exact() {
            self.extend_exact_run();
        }
    }

    #[cold]
    fn extend_exact_run(&self) {
        let Stage::Running(slot) = self.stage.get() else { return };
        self.exact_run.set(self.exact_run.get() + 1);
        if self.is_exact() {
            self.trail.set(self.trail.take().or_else(Trail::new));
            slot.cold.with(|cold| cold.pending = cold.pending.take().or_else(Pending::new));
        }
    }

    /// A call that re-enters meanwhile finds no trail.
    #[inline(always)]
    pub(super) fn lend_trail(&self) -> Loan<'_> {
        Loan { trail: self.trail.take(), home: &self.trail }
    }

    /// The thread's id, which is read from the system when the thread claims its slot. Call `slot` first.
    #[inline]
    pub(super) fn id(&self) -> u32 {
        self.id.get()
    }

    /// The slot that this thread counts on.
    #[inline]
    pub(super) fn slot(&self) -> &'static Slot {
        match self.stage.get() {
            Stage::Running(slot) => slot,
            Stage::Sharing => &REGISTRY.shared,
            Stage::New(_) => self.claim(),
        }
    }

    /// The C library frees blocks on a thread whose exit hooks have all run. A slot that the thread claimed then would
    /// never be given back, so a thread that has only freed gets none at first.
    pub(super) fn slot_for_c_free(&self) -> &'static Slot {
        let Stage::New(frees @ ..MAX_FREES_WITHOUT_SLOT) = self.stage.get() else { return self.slot() };
        self.stage.set(Stage::New(frees + 1));
        &REGISTRY.shared
    }

    #[cold]
    fn claim(&self) -> &'static Slot {
        // The C library may call `malloc` below, which can lead back here.
        self.stage.set(Stage::Sharing);
        let was_guarded = self.set_guarded(true);
        self.id.set(sys::thread_id());
        let slot = REGISTRY.claim(self.id.get(), self.seed(), || sys::at_thread_exit(release));
        if let Some(slot) = slot {
            slot.cold.with(|cold| cold.addresses = self.addresses());
            mailbox::list_slot(slot);
        }
        self.stage.set(slot.map_or(Stage::Sharing, Stage::Running));
        self.set_guarded(was_guarded);
        slot.unwrap_or(&REGISTRY.shared)
    }

    pub(super) fn addresses(&self) -> ThreadAddresses {
        ThreadAddresses { thread_local: std::ptr::from_ref(self).addr(), control_block: sys::thread_control_block() }
    }

    /// A seed for the sampler. It differs between threads and between runs, so that their sampling errors are
    /// independent.
    fn seed(&self) -> u64 {
        sys::now() ^ u64::from(self.id.get()).wrapping_mul(0xd134_2543_de82_ef95)
    }

    /// Runs in a forked child. Takes the new thread id and a new seed, so that the child does not repeat its
    /// parent's samples. Returns the thread's slot, if it has one.
    pub(super) fn after_fork(&self) -> Option<&'static Slot> {
        self.id.set(sys::thread_id());
        let Stage::Running(slot) = self.stage.get() else { return None };
        slot.cold.with(|cold| {
            cold.thread = self.id.get();
            cold.sampler.reseed(self.seed());
        });
        Some(slot)
    }
}

/// The exit hook: gives the thread's slot back.
fn release() {
    with(|state| {
        if let Stage::Running(slot) = state.stage.replace(Stage::Sharing) {
            state.hot.set(&ALWAYS_COLD);
            state.exact_run.set(0);
            state.trail.set(None);
            let name = sys::current_thread_name();
            Epitaph::write(name);
            REGISTRY.release(slot, name);
        }
    });
}
