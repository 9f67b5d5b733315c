//! The calling thread's state.
//!
//! The thread-local is `const` and has no destructor, so it can be read at any
//! point of a thread's life. The hot path reads one pointer from it. While the
//! thread has no slot, or is doing heaptally's own work, that is a pointer to
//! a closed slot, whose limits send every call to the cold path.

use std::cell::Cell;

use super::REGISTRY;
use super::record::Context;
use super::slot::{Anchors, Slot};
use super::stacks::StackNode;
use crate::sys;

/// Never armed and never counted on.
static CLOSED: Slot = Slot::closed();

#[derive(Clone, Copy)]
enum Stage {
    New,
    Running(&'static Slot),
    /// Exiting, or refused a slot.
    Sharing,
}

pub(super) struct Local {
    hot: Cell<&'static Slot>,
    stage: Cell<Stage>,
    /// Whether allocations are heaptally's own.
    own: Cell<bool>,
    /// Net bytes of own blocks that this thread has allocated.
    pub(super) own_net: Cell<i64>,
    id: Cell<u32>,
    pub(super) context: Cell<Context>,
    /// The first block that this thread has tracked since this was last taken.
    pub(super) first: Cell<Option<(&'static StackNode, usize)>>,
}

thread_local! {
    static LOCAL: Local = const {
        Local {
            hot: Cell::new(&CLOSED),
            stage: Cell::new(Stage::New),
            own: Cell::new(false),
            own_net: Cell::new(0),
            id: Cell::new(0),
            context: Cell::new(Context { tag: 0, may_leak: false }),
            first: Cell::new(None),
        }
    };
}

/// The slot whose limits decide between the hot and the cold path.
#[inline(always)]
pub(crate) fn hot_slot() -> &'static Slot {
    LOCAL.try_with(|local| local.hot.get()).unwrap_or(&CLOSED)
}

#[inline(always)]
pub(super) fn with<R>(access: impl FnOnce(&Local) -> R) -> R {
    LOCAL.with(access)
}

impl Local {
    #[inline]
    pub(super) fn is_own(&self) -> bool {
        self.own.get()
    }

    #[inline]
    pub(super) fn set_own(&self, own: bool) -> bool {
        self.hot.set(match self.stage.get() {
            Stage::Running(slot) if !own => slot,
            _ => &CLOSED,
        });
        self.own.replace(own)
    }

    /// The thread's id. Valid once it has asked for its slot.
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
            Stage::New => self.claim(),
        }
    }

    #[cold]
    fn claim(&self) -> &'static Slot {
        // The C library may allocate below, and a program may route that to us.
        self.stage.set(Stage::Sharing);
        let was_own = self.set_own(true);
        self.id.set(sys::thread_id());
        let slot = REGISTRY.claim(self.id(), self.seed(), || sys::at_thread_exit(release));
        if let Some(slot) = slot {
            slot.books.with(|books| books.anchors = self.anchors());
        }
        self.stage.set(slot.map_or(Stage::Sharing, Stage::Running));
        self.set_own(was_own);
        slot.unwrap_or(&REGISTRY.shared)
    }

    pub(super) fn anchors(&self) -> Anchors {
        Anchors { thread_local: std::ptr::from_ref(self).addr(), record: sys::thread_record() }
    }

    /// Differs between threads and runs, so that their errors are independent.
    fn seed(&self) -> u64 {
        sys::now() ^ u64::from(self.id()).wrapping_mul(0xd134_2543_de82_ef95)
    }

    /// In a forked child: takes the new id, and stops repeating the parent's
    /// random gaps. Returns the thread's own slot, if it has one.
    pub(super) fn after_fork(&self) -> Option<&'static Slot> {
        self.id.set(sys::thread_id());
        let Stage::Running(slot) = self.stage.get() else { return None };
        slot.books.with(|books| {
            books.thread = self.id();
            books.sampler.reseed(self.seed());
        });
        Some(slot)
    }
}

fn release() {
    with(|local| {
        if let Stage::Running(slot) = local.stage.replace(Stage::Sharing) {
            local.hot.set(&CLOSED);
            REGISTRY.release(slot, sys::own_thread_name());
        }
    });
}

/// Runs `work` with its allocations in heaptally's arena, and in no figure.
#[inline]
pub(crate) fn own<R>(work: impl FnOnce() -> R) -> R {
    with_own(true, work)
}

/// Runs the user's `callback` with its allocations counted, even inside [`own`].
pub(crate) fn user<R>(callback: impl FnOnce() -> R) -> R {
    with_own(false, callback)
}

#[inline]
fn with_own<R>(own: bool, work: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            with(|local| local.set_own(self.0));
        }
    }
    // The compiler takes the allocator for pure, and could otherwise move an
    // allocation across the switch.
    let _restore = Restore(with(|local| local.set_own(own)));
    std::hint::black_box(std::hint::black_box(work)())
}

/// Runs `work` as [`own`] does, and also returns how many bytes it left allocated.
pub(crate) fn own_measured<R>(work: impl FnOnce() -> R) -> (R, i64) {
    let before = with(|local| local.own_net.get());
    let result = own(work);
    (result, with(|local| local.own_net.get()) - before)
}
