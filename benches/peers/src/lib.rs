//! What every peer program does: run one workload, and print its cost.
//!
//! - `PROGRAM time WORKLOAD LIVE_MIB` runs one batch for each line that it
//!   reads, and prints nanoseconds an operation.
//! - `PROGRAM count WORKLOAD BATCHES` runs that many batches, for callgrind,
//!   and prints how many operations they made.

mod c_workloads;
mod parser;
mod server;
mod workloads;

use std::hint::black_box;
use std::time::Instant;

/// The same single-threaded work for any allocator, for comparing totals.
pub fn fixed_work() {
    for name in ["mixed", "serde_json", "btree"] {
        workloads::by_name(name)();
    }
    black_box(vec![0_u8; 12_345]).leak();
}

/// Obeys the command line. `own_bytes` is printed too, with the heap still live.
pub fn run(own_bytes: fn() -> u64) {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let number: usize = args.get(2).map_or(0, |text| text.parse().expect("a number"));
    if args[0] == "count" {
        let mut batch = workloads::by_name(&args[1]);
        return println!("{}", (0..number).map(|_| batch()).sum::<usize>());
    }
    let live: Vec<Vec<u8>> = (0..number * 1024).map(|_| black_box(Vec::with_capacity(1000))).collect();
    let mut batch = workloads::by_name(&args[1]);
    batch();
    // A batch allocates many megabytes, so each one pays for its share of samples.
    for _ in std::io::stdin().lines() {
        let start = Instant::now();
        let operations = batch();
        println!("{} {}", start.elapsed().as_secs_f64() * 1e9 / operations as f64, own_bytes());
    }
    std::mem::forget(live);
}
