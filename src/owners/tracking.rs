//! Turns on the tracking that a scan needs.

use std::sync::atomic::{AtomicBool, Ordering};

use super::places;
use crate::engine::{self, REGISTRY, Source, guarded, quarantine, this_thread};
use crate::{allocator, capture, sys};

static TRACKING: AtomicBool = AtomicBool::new(false);
/// Whether there may be live blocks from before tracking began, at addresses that are not known.
pub(super) static BEGAN_LATE: AtomicBool = AtomicBool::new(false);

pub(crate) fn is_tracking() -> bool {
    TRACKING.load(Ordering::Relaxed)
}

/// Turns on what [`retainers`](crate::retainers) needs, for the rest of the process. `HEAPTALLY_RETAINERS=1` does it before `main`.
///
/// Every block is then tracked, new blocks are zeroed, and freed ones are held
/// back from reuse for a while. Call it before the blocks of interest are allocated.
///
/// See [`retainers`](crate::retainers) for an example.
pub fn track_retainers() {
    guarded(|guard| {
        let Some((_, allocator)) = allocator::global_tally(guard) else { return };
        engine::without_fork(|| {
            if is_tracking() {
                return;
            }
            if let Some(ours) = sys::module_data().iter().find(|module| module.is_ours) {
                let (known, block) = (this_thread::addresses().thread_local, ours.thread_locals.clone());
                let thread_locals =
                    block.filter(|it| it.contains(&known)).map_or((0, 0), |it| (known - it.start, it.len()));
                let statics = places::statics_of(ours).leak();
                quarantine::start(allocator, quarantine::Roots { statics, thread_locals });
            }
            REGISTRY.force_all(true);
            let (stats, mut tracked) = (capture::stats().rust(), 0);
            engine::TABLE.for_each_live(|entry| tracked += u64::from(entry.value.stack.source() == Source::Rust));
            let has_unlisted_blocks = stats.num_allocs > engine::early::ranges().count() as u64;
            BEGAN_LATE.store(has_unlisted_blocks && stats.live_blocks() > tracked, Ordering::Relaxed);
            TRACKING.store(true, Ordering::Relaxed);
        });
    });
}
