//! The threads whose stacks a scan reads, and whether they ran meanwhile.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;

use super::error::ScanError;
use crate::engine::RecursionGuard;
use crate::sys::{self, ThreadState};

/// How long a scan waits for other threads to block.
const BLOCK_TIMEOUT: Duration = Duration::from_millis(10);

/// A process id and a thread id.
type Ids = (u32, u32);

/// The threads that scans skip. A forked child ignores its parent's entries.
static SKIPPED: ArcSwapOption<Vec<Ids>> = ArcSwapOption::const_empty();

/// Runs `work`, during which scans skip this thread. The thread must never hold a pointer to the program's blocks.
pub(crate) fn skip_in_scans(_: &RecursionGuard, work: impl FnOnce()) {
    struct Listed(Ids);
    impl Drop for Listed {
        fn drop(&mut self) {
            update_skipped(&|list| list.retain(|&other| other != self.0));
        }
    }
    let listed = Listed((std::process::id(), sys::thread_id()));
    update_skipped(&|list| list.push(listed.0));
    work();
}

fn update_skipped(change: &dyn Fn(&mut Vec<Ids>)) {
    SKIPPED.rcu(|old| {
        let mut list = old.as_deref().cloned().unwrap_or_default();
        change(&mut list);
        Some(Arc::new(list))
    });
}

/// The id and state of each thread at one moment, except for the calling thread and the skipped ones.
#[derive(PartialEq)]
pub(super) struct Threads(pub(super) Vec<(u32, ThreadState)>);

impl Threads {
    pub(super) fn now() -> io::Result<Self> {
        let (ids, skipped) = (sys::thread_ids().ok_or(ScanError::NoProc)?, SKIPPED.load_full().unwrap_or_default());
        let ids = ids.into_iter().filter(|&id| id != sys::thread_id() && !skipped.contains(&(std::process::id(), id)));
        Ok(Self(ids.filter_map(|id| Some((id, sys::thread_state(id)?))).collect()))
    }

    /// As `now`, after giving threads that are about to block or exit a moment to do so.
    pub(super) fn once_blocked() -> io::Result<Self> {
        let (started, mut threads) = (Instant::now(), Self::now()?);
        while !threads.are_blocked() && started.elapsed() < BLOCK_TIMEOUT {
            std::thread::sleep(BLOCK_TIMEOUT / 10);
            threads = Self::now()?;
        }
        Ok(threads)
    }

    pub(super) fn are_blocked(&self) -> bool {
        self.0.iter().all(|(_, state)| state.stack_pointer.is_some())
    }
}
