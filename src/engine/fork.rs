//! Keeps the engine consistent across `fork`.
//!
//! Only the forking thread exists in the child, so a lock that another thread held would stay locked for ever.
//! The forking thread therefore takes every lock first, and releases them all in both processes.

use super::live_block::TABLE;
use super::lock::Lock;
use super::registry::REGISTRY;
use super::{arena, quarantine, thread_state};
use crate::sys::{self, ThreadName};

static NO_FORK: Lock<()> = Lock::new(());
static NO_FORK_BRIEFLY: Lock<()> = Lock::new(());

/// Runs `work` while no thread can fork. Use it around any lock that the fork handlers do not know, such as a
/// `Mutex` or the loader's. Calls run one at a time, and must not nest.
pub(crate) fn without_fork<R>(work: impl FnOnce() -> R) -> R {
    NO_FORK.with(|()| work())
}

/// As [`without_fork`], for short work that must not wait while another thread loads symbols.
pub(crate) fn without_fork_briefly<R>(work: impl FnOnce() -> R) -> R {
    NO_FORK_BRIEFLY.with(|()| work())
}

pub(super) fn register() {
    sys::at_fork(lock_all, in_parent, in_child);
}

extern "C" fn lock_all() {
    NO_FORK.acquire();
    sys::pause_module_search();
    NO_FORK_BRIEFLY.acquire();
    REGISTRY.slots.acquire();
    // SAFETY: the registry's lock was taken on the line above.
    unsafe { REGISTRY.slots.with_held(|slots| REGISTRY.all(slots).for_each(|slot| slot.cold.acquire())) };
    TABLE.peak.acquire();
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
        TABLE.peak.release();
        REGISTRY.slots.with_held(|slots| REGISTRY.all(slots).for_each(|slot| slot.cold.release()));
        REGISTRY.slots.release();
        NO_FORK_BRIEFLY.release();
        NO_FORK.release();
    }
}

/// Runs in the child, where every thread but the forking one counts as exited.
extern "C" fn in_child() {
    unlock_all(true);
    TABLE.peak.with(|peak| peak.readers = 0);
    quarantine::STATE.with(|state| state.sweeper = None);
    let mine = thread_state::with(thread_state::ThreadState::after_fork);
    REGISTRY.slots.with(|slots| {
        for index in (0..slots.active.len()).rev() {
            let slot = slots.active[index];
            if !mine.is_some_and(|mine| std::ptr::eq(mine, slot)) {
                REGISTRY.retire(slots, slot, ThreadName::default());
            }
        }
    });
}
