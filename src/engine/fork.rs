//! Keeps the engine whole across `fork`.
//!
//! The forking thread takes every lock first, so the child inherits none that
//! a vanished thread holds, and no structure half changed.

use super::lock::Lock;
use super::{REGISTRY, TABLE, arena, external, local, quarantine};
use crate::sys::{self, ThreadName};

/// Held around work that takes other libraries' locks.
static NO_FORK: Lock<()> = Lock::new(());

/// Runs `work` while no thread forks, and no other such work runs.
pub(crate) fn without_fork<R>(work: impl FnOnce() -> R) -> R {
    NO_FORK.with(|()| work())
}

pub(super) fn register() {
    sys::at_fork(lock_all, in_parent, in_child);
}

extern "C" fn lock_all() {
    NO_FORK.acquire();
    sys::pause_module_search();
    external::REGISTERED.acquire();
    REGISTRY.slots.acquire();
    // SAFETY: the registry's lock was taken on the line above.
    unsafe { REGISTRY.slots.with_held(|slots| REGISTRY.all(slots).for_each(|slot| slot.books.acquire())) };
    TABLE.mark.acquire();
    TABLE.shards.iter().for_each(|shard| shard.0.acquire());
    quarantine::STATE.acquire();
    arena::HEAP.acquire();
}

extern "C" fn in_parent() {
    unlock_all(false);
}

fn unlock_all(in_child: bool) {
    sys::resume_module_search(in_child);
    // SAFETY: the C library calls our handlers only after `lock_all`, on the same
    // thread, and the list of slots cannot have changed under its lock.
    unsafe {
        arena::HEAP.release();
        quarantine::STATE.release();
        TABLE.shards.iter().for_each(|shard| shard.0.release());
        TABLE.mark.release();
        REGISTRY.slots.with_held(|slots| REGISTRY.all(slots).for_each(|slot| slot.books.release()));
        REGISTRY.slots.release();
        external::REGISTERED.release();
        NO_FORK.release();
    }
}

/// Only the forking thread lives on. The others count as exited.
extern "C" fn in_child() {
    unlock_all(true);
    TABLE.mark.with(|mark| mark.readers = 0);
    quarantine::STATE.with(|state| state.sweeper = None);
    let mine = local::with(local::Local::after_fork);
    REGISTRY.slots.with(|slots| {
        for index in (0..slots.active.len()).rev() {
            let slot = slots.active[index];
            if !mine.is_some_and(|mine| std::ptr::eq(mine, slot)) {
                REGISTRY.retire(slots, slot, ThreadName::default());
            }
        }
    });
}
