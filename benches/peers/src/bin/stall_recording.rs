//! How long the recorder holds up a thread, beside 8 GiB of resident blocks and 2,000 threads.
//!
//! That thread allocates a tracked block, and maps, writes and unmaps a page. So it needs both heaptally's locks and the
//! kernel's lock on the mappings. In each round, the other thread does one job once. The machine stalls threads too, so
//! one job only spins, for as long as the recorder's took.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

heaptally::install!(malloc);

const ROUNDS: usize = 101;

fn call() {
    drop(black_box(Vec::<u8>::with_capacity(64 << 10)));
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the page is new, and is unmapped after its one write.
    unsafe {
        let page = libc::mmap(std::ptr::null_mut(), 4096, access, kind, -1, 0);
        assert_ne!(page, libc::MAP_FAILED);
        page.cast::<u8>().write_volatile(1);
        libc::munmap(page, 4096);
    }
}

/// Keeps this thread, and those that it starts, on one processor.
fn pin(processor: usize) {
    // SAFETY: all zeros is a valid set, and the pointer is to that local.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(processor, &mut set);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0, "two processors are needed");
    }
}

/// The slowest call while `job` runs, and how long `job` took.
fn round(job: &dyn Fn()) -> [Duration; 2] {
    let (is_ready, is_done) = (AtomicBool::new(false), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| {
            let mut longest = Duration::ZERO;
            pin(1);
            call();
            is_ready.store(true, Ordering::Relaxed);
            while !is_done.load(Ordering::Relaxed) {
                let before = Instant::now();
                call();
                longest = longest.max(before.elapsed());
            }
            longest
        });
        while !is_ready.load(Ordering::Relaxed) {
            std::thread::yield_now();
        }
        let start = Instant::now();
        job();
        let took = start.elapsed();
        is_done.store(true, Ordering::Relaxed);
        [caller.join().expect("no panic"), took]
    })
}

fn main() -> std::io::Result<()> {
    pin(0);
    let live: Vec<Vec<u8>> = (0..8 << 20).map(|_| black_box(vec![1; 1000])).collect();
    for _ in 0..2000 {
        std::thread::spawn(|| (call(), std::iter::repeat_with(std::thread::park).for_each(drop)));
    }
    let recorder = heaptally::Recorder::new("recordings").period(Duration::from_secs(3600)).start()?;
    println!("{}\n", heaptally::resident().expect("Linux"));
    let one_of_each = |_| {
        let point = round(&|| drop(recorder.dump().expect("the folder can be written")));
        let spin = |start: Instant| while start.elapsed() < point[1] {};
        [
            round(&|| spin(Instant::now())),
            point,
            round(&|| drop(heaptally::resident())),
            round(&|| drop(std::fs::read("/proc/self/smaps"))),
        ]
    };
    let rounds: Vec<[[Duration; 2]; 4]> = (0..ROUNDS).map(one_of_each).collect();
    println!(
        "| Slowest call while another thread | Median | 90th percentile | Worst | The job takes |\n|---|---:|---:|---:|---:|"
    );
    for (index, job) in
        ["spins", "records a snapshot and a point", "calls `resident()`", "reads `smaps`"].iter().enumerate()
    {
        let [mut calls, mut jobs] =
            [0, 1].map(|column| Vec::from_iter(rounds.iter().map(|round| round[index][column])));
        calls.sort();
        jobs.sort();
        let [median, high, worst] = [ROUNDS / 2, ROUNDS * 9 / 10, ROUNDS - 1].map(|rank| calls[rank]);
        println!("| {job} | {median:.0?} | {high:.0?} | {worst:.0?} | {:.0?} |", jobs[ROUNDS / 2]);
    }
    std::mem::forget(live);
    Ok(())
}
