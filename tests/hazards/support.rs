//! The allocator, the settings and the helpers of the hazards.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use crate::block;
use crate::common::{self, Case, Setting};

#[global_allocator]
static ALLOCATOR: heaptally::Tally<Chosen> = heaptally::Tally::new(Chosen);

/// mimalloc, or the system allocator if `TEST_SYSTEM` is set.
struct Chosen;

fn chosen() -> &'static dyn GlobalAlloc {
    static CHOICE: AtomicU8 = AtomicU8::new(0);
    if CHOICE.load(Ordering::Relaxed) == 0 {
        // SAFETY: the name ends in a zero byte, and no test sets variables.
        CHOICE.store(1 + u8::from(unsafe { libc::getenv(c"TEST_SYSTEM".as_ptr()) }.is_null()), Ordering::Relaxed);
    }
    #[cfg(feature = "mimalloc")]
    if CHOICE.load(Ordering::Relaxed) == 2 {
        return &mimalloc::MiMalloc;
    }
    &crate::System
}

// SAFETY: every call goes to the same allocator, unchanged.
unsafe impl GlobalAlloc for Chosen {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { chosen().alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { chosen().dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { chosen().realloc(block, layout, size) }
    }
}

/// Runs `work` while each of `loads` runs over and over on a thread of its own.
pub fn under_load(loads: &[&(dyn Fn() + Sync)], work: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let stop = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _stop = Stop(stop);
        for load in loads {
            scope.spawn(move || {
                while !stop.load(Ordering::Relaxed) {
                    load();
                }
            });
        }
        work();
    });
}

pub fn churn() {
    let mut blocks: Vec<Vec<u8>> = (1..50).map(|size| block!(size * size * 40)).collect();
    blocks.iter_mut().for_each(|block| block.reserve_exact(block.capacity() + 100));
    heaptally::tensor::label(&blocks[3], "churn");
}

/// The counters of Rust's blocks. The C library keeps some of its own for each thread.
pub fn rust() -> heaptally::Counters {
    heaptally::stats().of(heaptally::Source::Rust).unwrap()
}

pub fn show_heap() {
    assert!(heaptally::snapshot().to_string().contains("live"));
    assert!(heaptally::peak_snapshot().is_some());
}

/// Cases that measure our tables opt out of this setting, in which the tables also list quarantined blocks.
pub const RETAINERS: Setting = Setting::new("retainers::", &[("HEAPTALLY_RETAINERS", "1")]);

/// If `is_brief`, all but two of the settings are left to `.ci/long`.
pub fn run(groups: &[&'static [Case]], is_brief: bool) -> std::process::ExitCode {
    let settings = [
        Setting::new("system::default::", &[("TEST_SYSTEM", "1")]).long_if(is_brief),
        Setting::new("system::all::", &[("TEST_SYSTEM", "1"), ("HEAPTALLY_SAMPLE", "all")]),
        #[cfg(feature = "mimalloc")]
        Setting::new("mimalloc::default::", &[]),
        #[cfg(feature = "mimalloc")]
        Setting::new("mimalloc::all::", &[("HEAPTALLY_SAMPLE", "all")]).long_if(is_brief),
        RETAINERS.long_if(is_brief),
    ];
    common::main(groups, &settings)
}
