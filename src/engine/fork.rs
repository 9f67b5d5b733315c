//! Keeps the engine consistent across `fork`.
//!
//! Only the forking thread exists in the child, so a lock that another thread held would stay locked for ever.
//! The forking thread therefore takes every lock first, and releases them all in both processes.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use super::live_block::TABLE;
use super::lock::Lock;
use super::mailbox::MAILBOX;
use super::registry::REGISTRY;
use super::{arena, quarantine, stacks, thread_state};
use crate::sys::{self, ThreadName};

static DEPTH: AtomicU64 = AtomicU64::new(0);
static NO_FORK: Lock<()> = Lock::new(());
static NO_FORK_BRIEFLY: Lock<()> = Lock::new(());

/// If C's calls are counted: the functions that lock, unlock and reset glibc's list of streams.
///
/// glibc's `fork` locks that list after all handlers. Its holder may be waiting for a thread that is in `malloc`, and so
/// for the engine's locks. The lock is recursive, so we take it before those.
pub(crate) static STREAM_LOCK: OnceLock<[extern "C" fn(); 3]> = OnceLock::new();

static IS_FORKING: AtomicBool = AtomicBool::new(false);
/// How many threads are in [`between_forks`].
static BETWEEN_FORKS: AtomicU64 = AtomicU64::new(0);

/// Runs `work`, unless a thread is forking. A fork waits for it, but for a second at most. So `work` may call the wrapped
/// allocator, whose own fork handler may have locked it by then.
pub(crate) fn between_forks(work: impl FnOnce()) {
    BETWEEN_FORKS.fetch_add(1, SeqCst);
    if !IS_FORKING.load(SeqCst) {
        work();
    }
    BETWEEN_FORKS.fetch_sub(1, SeqCst);
}

/// Runs `work` while no thread can fork. Use it around any lock that the fork handlers do not know, such as a
/// `Mutex` or the loader's. Calls run one at a time, must not nest, and must be short.
pub(crate) fn without_fork<R>(work: impl FnOnce() -> R) -> R {
    NO_FORK.with(|()| work())
}

/// As [`without_fork`], for work that must not wait for the loader or, off Linux, for symbols to load.
pub(crate) fn without_fork_briefly<R>(work: impl FnOnce() -> R) -> R {
    NO_FORK_BRIEFLY.with(|()| work())
}

/// How many forks lie between the first process and this one. State that has a lock of its own can be tied to this
/// number, so that a forked child starts afresh and never waits for a thread that it lacks.
pub(crate) fn fork_depth() -> u64 {
    DEPTH.load(Relaxed)
}

/// Only the first call does anything.
pub(crate) fn register_fork_handlers() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if !IS_DONE.swap(true, SeqCst) {
        sys::at_fork(lock_all, in_parent, in_child);
    }
}

#[cold]
extern "C" fn lock_all() {
    NO_FORK.acquire();
    IS_FORKING.store(true, SeqCst);
    let start = Instant::now();
    while BETWEEN_FORKS.load(SeqCst) > 0 && start.elapsed() < Duration::from_secs(1) {
        std::thread::sleep(Duration::from_micros(100));
    }
    sys::pause_module_search();
    STREAM_LOCK.get().inspect(|[lock, ..]| lock());
    NO_FORK_BRIEFLY.acquire();
    REGISTRY.slots.acquire();
    // SAFETY: the registry's lock was taken on the line above.
    unsafe { REGISTRY.slots.with_held(|slots| REGISTRY.all(slots).for_each(|slot| slot.cold.acquire())) };
    TABLE.peak.acquire();
    TABLE.shards.iter().for_each(|shard| shard.0.acquire());
    stacks::SHARDS.iter().for_each(|shard| shard.0.acquire());
    stacks::FOLDED.acquire();
    quarantine::STATE.acquire();
    arena::HEAP.acquire();
}

extern "C" fn in_parent() {
    unlock_all(false);
}

#[cold]
fn unlock_all(in_child: bool) {
    sys::resume_module_search(in_child);
    IS_FORKING.store(false, SeqCst);
    // SAFETY: the C library calls our handlers only after `lock_all`, on the same
    // thread, and the list of slots cannot have changed under its lock.
    unsafe {
        arena::HEAP.release();
        quarantine::STATE.release();
        stacks::FOLDED.release();
        stacks::SHARDS.iter().for_each(|shard| shard.0.release());
        TABLE.shards.iter().for_each(|shard| shard.0.release());
        TABLE.peak.release();
        REGISTRY.slots.with_held(|slots| REGISTRY.all(slots).for_each(|slot| slot.cold.release()));
        REGISTRY.slots.release();
        NO_FORK_BRIEFLY.release();
        NO_FORK.release();
    }
    STREAM_LOCK.get().inspect(|[_, unlock, reset]| if in_child { reset() } else { unlock() });
}

/// Runs in the child, where every thread but the forking one counts as exited.
#[cold]
extern "C" fn in_child() {
    DEPTH.fetch_add(1, Relaxed);
    BETWEEN_FORKS.store(0, SeqCst);
    MAILBOX.request.store(0, Relaxed);
    unlock_all(true);
    TABLE.peak.with(|peak| peak.readers = 0);
    stacks::PAUSES.store(0, Relaxed);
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_fork_waits_for_work_that_has_begun() {
        static STAGE: AtomicU64 = AtomicU64::new(0);
        let work = || {
            STAGE.store(1, SeqCst);
            std::thread::sleep(Duration::from_millis(100));
            STAGE.store(2, SeqCst);
        };
        std::thread::spawn(move || between_forks(work));
        while STAGE.load(SeqCst) == 0 {
            std::thread::yield_now();
        }
        let mut status = -1;
        // SAFETY: the child only exits, and `status` is a local.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(STAGE.load(SeqCst) as i32),
                child => libc::waitpid(child, &mut status, 0),
            }
        };
        assert_eq!(libc::WEXITSTATUS(status), 2);
    }
}
