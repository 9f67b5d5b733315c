//! How long the recorder holds up a thread, beside 8 GiB of resident blocks and 2,000 threads.
//!
//! That thread allocates a tracked block, and maps, writes and unmaps a page. So it needs both heaptally's locks and the
//! kernel's lock on the mappings. In each round, the other thread does one job once. The machine stalls threads too, so
//! the other two jobs spin, or make the same calls, for as long as the recorder's takes.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

heaptally::install!(malloc);

const ROUNDS: usize = 61;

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

#[derive(Default)]
struct Round {
    slowest: Duration,
    /// How many calls took over a millisecond.
    stalls: u32,
    /// The time of all calls.
    took: Duration,
}

fn round(job: &dyn Fn()) -> Round {
    let (is_ready, is_done) = (AtomicBool::new(false), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| {
            let mut round = Round::default();
            pin(1);
            call();
            is_ready.store(true, Ordering::Relaxed);
            while !is_done.load(Ordering::Relaxed) {
                let took = time(call);
                (round.slowest, round.took) = (round.slowest.max(took), round.took + took);
                round.stalls += u32::from(took > Duration::from_millis(1));
            }
            round
        });
        while !is_ready.load(Ordering::Relaxed) {
            std::thread::yield_now();
        }
        job();
        is_done.store(true, Ordering::Relaxed);
        caller.join().expect("no panic")
    })
}

fn time(job: impl FnOnce()) -> Duration {
    let start = Instant::now();
    job();
    start.elapsed()
}

fn main() {
    pin(0);
    let live: Vec<Vec<u8>> = (0..8 << 20).map(|_| black_box(vec![1; 1000])).collect();
    for _ in 0..2000 {
        std::thread::spawn(|| (call(), std::iter::repeat_with(std::thread::park).for_each(drop)));
    }
    // That takes two snapshots, each with its point. No recorder runs during the other job.
    let record = || heaptally::Recorder::new("recordings").start().expect("the folder can be written").finish();
    println!("{}", heaptally::resident().expect("Linux"));
    let took = [time(record), time(|| drop(heaptally::resident()))];
    println!("the shortest recording takes {:.0?}, and `resident()` {:.0?}\n", took[0], took[1]);

    let repeat = |step: fn()| {
        let start = Instant::now();
        while start.elapsed() < took[0] {
            step();
        }
    };
    let jobs: [(&str, &dyn Fn()); 3] =
        [("spins", &|| repeat(|| {})), ("makes the same calls", &|| repeat(call)), ("records", &record)];
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| jobs.map(|(_, job)| round(job))));
    println!(
        "| While another thread | Best round | Median | Worst | Calls over 1 ms, a second |\n|---|---:|---:|---:|---:|"
    );
    for (index, (job, _)) in jobs.iter().enumerate() {
        let rounds = Vec::from_iter(rounds.iter().map(|round| &round[index]));
        let mut slowest = Vec::from_iter(rounds.iter().map(|round| round.slowest));
        slowest.sort();
        let [best, median, worst] = [0, ROUNDS / 2, ROUNDS - 1].map(|rank| slowest[rank]);
        let seconds: f64 = rounds.iter().map(|round| round.took.as_secs_f64()).sum();
        let stalls = rounds.iter().map(|round| f64::from(round.stalls)).sum::<f64>() / seconds;
        println!("| {job} | {best:.0?} | {median:.0?} | {worst:.0?} | {stalls:.1} |");
    }
    std::mem::forget(live);
}
