//! How long watching holds up a program whose glibc heap has two million free chunks.
//!
//! ```text
//! cargo bench --bench free_chunks
//! ```
//!
//! One thread allocates from that heap and notes its slowest call, while another does one job over and over. The two have a
//! core each, and the jobs take turns. Spinning shows what the machine itself adds, and `fragmentation()` what a walk of the chunks costs.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use heaptally::{Logger, Recorder, Tally};

#[global_allocator]
static ALLOCATOR: Tally<std::alloc::System> = Tally::system();

const CHUNKS: usize = 2_000_000;
const ROUNDS: usize = 41;

/// Keeps this thread, and those that it starts, on one core. Otherwise the scheduler's delays would look like stalls.
fn stay_on(_core: usize) {
    #[cfg(target_os = "linux")]
    // SAFETY: all zeros is an empty set, and the pointer is to a local of the given size.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(_core, &mut set);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0, "two cores are needed");
    }
}

/// The slowest call while `job` runs three times.
fn slowest_call(job: &(dyn Fn() + Sync)) -> Duration {
    let (is_done, mut slowest) = (AtomicBool::new(false), Duration::ZERO);
    let started = std::sync::Barrier::new(2);
    std::thread::scope(|scope| {
        stay_on(1);
        scope.spawn(|| {
            started.wait();
            (0..3).for_each(|_| job());
            is_done.store(true, Ordering::Relaxed);
        });
        stay_on(0);
        started.wait();
        while !is_done.load(Ordering::Relaxed) {
            let before = Instant::now();
            // This size is too large for the thread's cache, so the call needs the arena's lock.
            drop(black_box(Vec::<u8>::with_capacity(5000)));
            slowest = slowest.max(before.elapsed());
        }
    });
    slowest
}

fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let mut blocks: Vec<Vec<u8>> = (0..2 * CHUNKS).map(|index| vec![1; 140 + index % 200]).collect();
    let mut order: Vec<usize> = (0..CHUNKS).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    order.into_iter().for_each(|index| blocks[2 * index] = Vec::new());
    // glibc sorts freed chunks during later calls, some thousands in each.
    (0..CHUNKS / 100).for_each(|_| drop(black_box(Vec::<u8>::with_capacity(5000))));

    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("free-chunks");
    let spin = || {
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(5) {}
    };
    let jobs: [(&str, &(dyn Fn() + Sync)); 5] = [
        ("spins", &spin),
        ("records", &|| Recorder::new(&folder).start().expect("a folder").finish()),
        ("scrapes", &|| drop(heaptally::http::metrics(None))),
        ("reports", &|| drop(Logger::every(Duration::MAX).report())),
        ("calls `fragmentation()`", &|| _ = heaptally::fragmentation()),
    ];
    let rounds: Vec<[Duration; 5]> = (0..ROUNDS).map(|_| jobs.map(|(_, job)| slowest_call(job))).collect();
    println!(
        "| slowest call of a round, while another thread | median | 90th percentile | worst |\n|---|---:|---:|---:|"
    );
    for (index, (name, _)) in jobs.iter().enumerate() {
        let mut times: Vec<Duration> = rounds.iter().map(|round| round[index]).collect();
        times.sort();
        println!("| {name} | {:.0?} | {:.0?} | {:.0?} |", times[ROUNDS / 2], times[ROUNDS * 9 / 10], times[ROUNDS - 1]);
    }
    let _ = std::fs::remove_dir_all(folder);
    std::mem::forget(blocks);
}
