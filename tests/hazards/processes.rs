use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::common::Case;
use crate::{block, cases, churn, processes, show_heap, under_load};

pub const CASES: &[Case] = cases![
    processes::a_child_forked_under_load_allocates_and_looks,
    processes::allocations_before_main_are_counted,
    processes::tracking_degrades_under_an_address_space_limit => not_in(crate::RETAINERS),
];

fn a_child_forked_under_load_allocates_and_looks() {
    let mut logger = Some(heaptally::Logger::every(Duration::from_millis(1)).start(|_| {}).unwrap());
    let short_threads = || std::thread::spawn(heaptally::stats).join().map(drop).unwrap();
    show_heap();
    under_load(&[&churn, &churn, &show_heap, &short_threads], || {
        // Each child loads debug information anew, which takes seconds under an emulator.
        for _ in 0..if std::env::var_os("TEST_RUNNER").is_some() { 3 } else { 20 } {
            // SAFETY: the child uses only what is meant to survive a fork, and leaves by `_exit`.
            let child = unsafe { libc::fork() };
            if child == 0 {
                // SAFETY: this only sets a timer, which ends a child that hangs.
                unsafe { libc::alarm(30) };
                let before = crate::rust().net_bytes;
                let (_kept, line) = (block!(9 << 20), line!());
                let grown = crate::rust().net_bytes - before;
                heaptally::reset_peak();
                churn();
                let snapshot = heaptally::snapshot();
                let running: Vec<u64> = snapshot.threads().iter().filter_map(|row| row.id).collect();
                let newest = snapshot.buffers().iter().find(|buffer| buffer.size() == 9 << 20);
                let found = newest.and_then(|buffer| buffer.location()?.line());
                logger.take().unwrap().cancel();
                let is_right = grown == 9 << 20 && found == Some(line) && running == [u64::from(std::process::id())];
                // SAFETY: ends the child without running the parent's clean-up.
                unsafe { libc::_exit((!is_right).into()) };
            }
            let mut status = -1;
            // SAFETY: `status` is a local.
            unsafe { libc::waitpid(child, &mut status, 0) };
            assert_eq!(status, 0);
        }
    });
    logger.unwrap().cancel();
}

static COUNTED_BEFORE_MAIN: AtomicU64 = AtomicU64::new(0);

// SAFETY: the section holds pointers to C functions. The number puts it ahead of heaptally's.
#[unsafe(link_section = ".init_array.00200")]
#[used]
static EARLY: extern "C" fn() = {
    extern "C" fn early() {
        let _kept = block!(70_000);
        COUNTED_BEFORE_MAIN.store(
            heaptally::snapshot().only(heaptally::Source::Rust).estimated_bytes().value as u64,
            Ordering::Relaxed,
        );
    }
    early
};

fn allocations_before_main_are_counted() {
    assert_eq!(COUNTED_BEFORE_MAIN.load(Ordering::Relaxed), 70_000);
}

fn tracking_degrades_under_an_address_space_limit() {
    const BLOCKS: usize = 200_000;
    let set_limit = |bytes: u64| {
        // SAFETY: the pointer is to a temporary that outlives the call.
        unsafe { libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY }) };
    };
    // The allocator is left holding memory for the blocks, so that only tracking runs out.
    heaptally::set_sampling(heaptally::Sampling::Off);
    let mut blocks: Vec<Vec<u8>> = (0..2 * BLOCKS).map(|_| block!(200)).collect();
    blocks.iter_mut().step_by(2).for_each(|block| *block = Vec::new());
    heaptally::set_sampling(heaptally::Sampling::All);

    let before = crate::rust().net_bytes;
    set_limit(0);
    blocks.iter_mut().step_by(2).take(BLOCKS / 2).for_each(|block| *block = block!(200));
    set_limit(libc::RLIM_INFINITY);
    assert_eq!(crate::rust().net_bytes - before, 100 * BLOCKS as i64);

    let snapshot = heaptally::snapshot();
    let tracked = snapshot.buffers().iter().filter(|buffer| buffer.size() == 200).count() as u64;
    let dropped = snapshot.overhead().dropped_blocks;
    assert!(dropped > 0 && tracked + dropped == BLOCKS as u64 / 2, "{tracked} tracked, {dropped} dropped");
    assert!(snapshot.to_string().contains(&format!("no room to track {dropped} blocks")));
}
