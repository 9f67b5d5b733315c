//! How long a snapshot holds up a thread that allocates, beside 8 GiB of live blocks.
//!
//! Every block of that thread is tracked, so each call needs the locks that a snapshot takes. The machine stalls
//! threads too, so rounds in which the other thread takes snapshots alternate with rounds in which it only spins.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

heaptally::install!();

const ROUNDS: usize = 201;
const ROUND: Duration = Duration::from_millis(20);

/// The slowest call while `other` runs over and over.
fn longest_call(other: fn()) -> Duration {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                other();
            }
        });
        let (start, mut longest) = (Instant::now(), Duration::ZERO);
        while start.elapsed() < ROUND {
            let before = Instant::now();
            drop(black_box(Vec::<u8>::with_capacity(64 << 10)));
            longest = longest.max(before.elapsed());
        }
        done.store(true, Ordering::Relaxed);
        longest
    })
}

fn main() {
    let live: Vec<Vec<u8>> = (0..8 << 20).map(|_| black_box(Vec::with_capacity(1000))).collect();
    let start = Instant::now();
    println!("a snapshot of {} tracked blocks takes {:.1?}", heaptally::snapshot().buffers().len(), start.elapsed());
    let others: [(&str, fn()); 2] =
        [("spins", std::hint::spin_loop), ("takes snapshots", || drop(heaptally::snapshot()))];
    let rounds: Vec<[Duration; 2]> = (0..ROUNDS).map(|_| others.map(|(_, other)| longest_call(other))).collect();
    println!(
        "| slowest call of a round, while another thread | median | 95th percentile | worst |\n|---|---:|---:|---:|"
    );
    for (index, (name, _)) in others.iter().enumerate() {
        let mut times: Vec<Duration> = rounds.iter().map(|round| round[index]).collect();
        times.sort();
        println!(
            "| {name} | {:.0?} | {:.0?} | {:.0?} |",
            times[ROUNDS / 2],
            times[ROUNDS * 95 / 100],
            times[ROUNDS - 1]
        );
    }
    std::mem::forget(live);
}
