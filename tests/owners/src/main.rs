//! `shop CASE` builds a heap whose largest owner is known, and prints `ready`. When a line comes in, it drops that owner,
//! and prints how many bytes that freed.

#[cfg(feature = "containers")]
mod containers;
mod roots;
#[cfg(feature = "tasks")]
mod tasks;
#[cfg(feature = "candle")]
mod training;

use std::hint::black_box;
use std::time::Duration;

#[cfg(not(feature = "system-allocator"))]
heaptally::install!();

#[cfg(feature = "system-allocator")]
#[global_allocator]
static ALLOCATOR: heaptally::Tally<std::alloc::System> = heaptally::Tally::new(std::alloc::System);

/// How many items a case makes, unless its second argument says.
const COUNT: u64 = 20_000;

struct Event {
    _time: u64,
    _text: String,
}

struct Session {
    _name: String,
    _history: Vec<Event>,
}

fn count() -> u64 {
    std::env::args().nth(2).map_or(COUNT, |count| count.parse().expect("a count"))
}

fn payload(seed: u64) -> Vec<u8> {
    black_box(vec![1; 100 + (seed as usize * 37) % 900])
}

fn session(id: u64) -> Session {
    let event = |time: u64| Event { _time: time, _text: "s3cr3t-".repeat(1 + (id + time) as usize % 20) };
    Session { _name: format!("user-{id}"), _history: (0..1 + id % 7).map(event).collect() }
}

/// Leaves stale pointers in free blocks, which later blocks are made of.
fn churn() {
    let sessions: Vec<Box<Session>> = (0..5000).map(|id| Box::new(session(id))).collect();
    drop(black_box(sessions));
}

/// Waits for a line, and returns the bytes in use.
#[inline(never)]
fn wait() -> u64 {
    churn();
    println!("ready");
    let _ = std::io::stdin().read_line(&mut String::new());
    heaptally::stats().bytes_in_use
}

fn report(before: u64) {
    println!("{}", before - heaptally::stats().bytes_in_use);
}

/// Waits, and then reports what `free` frees.
fn wait_and(free: impl FnOnce()) {
    let before = wait();
    free();
    report(before);
}

fn main() {
    // A process answers a request to attach when it next allocates.
    std::thread::spawn(|| {
        loop {
            drop(black_box(Box::new(0_u8)));
            std::thread::sleep(Duration::from_millis(5));
        }
    });
    churn();
    let case = std::env::args().nth(1).expect("a case");
    let cases = [
        #[cfg(feature = "containers")]
        containers::CASES,
        roots::CASES,
        #[cfg(feature = "tasks")]
        tasks::CASES,
        #[cfg(feature = "candle")]
        training::CASES,
    ]
    .concat();
    cases.iter().find(|(name, _)| *name == case).expect("a known case").1();
}
