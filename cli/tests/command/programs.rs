//! The programs that are recorded.

use std::io::BufRead;
use std::thread;
use std::time::Duration;

use heaptally::tensor::{self, External};

use crate::common::project::line_of;
use crate::common::{Case, HOSTILE, eventually};
use crate::{block, cases, files};

pub const CASES: &[Case] = cases![
    program_leaks => helper(),
    program_cleans_up => helper(),
    program_churns => helper(),
    program_exits => helper(),
    program_follows_orders => helper(),
    program_dumps => helper(),
    program_tells_its_sampling => helper(),
];

pub fn line(marker: &str) -> usize {
    line_of(include_str!("programs.rs"), &format!("// {marker}"))
}

/// Leaks until twelve snapshots have seen it do so, after one spike. With `STEADY` it leaks nothing.
fn program_leaks() {
    let (folder, leaks) = (std::env::var("HEAPTALLY_OUT").unwrap(), std::env::var("STEADY").is_err());
    let weights = heaptally::tag(HOSTILE, || block!(8 << 20)); // weights
    tensor::label(&weights, HOSTILE);
    let _on_gpu = External::new("cuda:0", 1 << 30, "kv");
    thread::Builder::new().name("</script><img ".into()).spawn(|| drop(block!(9))).unwrap().join().unwrap();
    drop(block!(512 << 20)); // spike
    let mut kept = Vec::with_capacity(4000);
    eventually("snapshots", || {
        kept.push(block!(1 << 16)); // leak
        kept.truncate(if leaks { usize::MAX } else { 1 });
        files(folder.as_ref()).first().is_some_and(|run| files(run).len() >= 14)
    });
}

/// Piles up blocks in Rust and in C until twenty snapshots have seen it do so, and frees both on its way out.
fn program_cleans_up() {
    use std::alloc::{GlobalAlloc, Layout, System};
    let (folder, layout) = (std::env::var("HEAPTALLY_OUT").unwrap(), Layout::new::<[u8; 1 << 20]>());
    let (mut in_rust, mut in_c) = (Vec::with_capacity(1000), Vec::with_capacity(1000));
    // The work keeps pace with the clock, so that a busy machine does not make it uneven.
    let started = std::time::Instant::now();
    eventually("snapshots", || {
        while in_c.len() as u128 <= started.elapsed().as_millis() / 20 {
            in_rust.push(std::hint::black_box(vec![1_u8; 1 << 18])); // owned
            // SAFETY: the size is not zero, and the block is written within it.
            in_c.push(unsafe { System.alloc(layout) });
            // SAFETY: as above.
            unsafe { std::hint::black_box(in_c[in_c.len() - 1]).write_bytes(1, layout.size()) };
        }
        files(folder.as_ref()).first().is_some_and(|run| files(run).len() >= 22)
    });
    // SAFETY: each was allocated above with this layout.
    in_c.into_iter().for_each(|block| unsafe { System.dealloc(block, layout) });
}

fn program_churns() {
    let mut kept = vec![Vec::new(); 500];
    for step in 0.. {
        kept[step % 500] = block!(100 + step % 100_000);
    }
}

fn program_exits() {
    let _kept = block!(std::env::var("MIB").map_or(1, |mib| mib.parse().unwrap()) << 20); // kept
    thread::sleep(Duration::from_millis(std::env::var("MS").map_or(0, |ms| ms.parse().unwrap())));
    std::process::exit(std::env::var("STATUS").map_or(0, |status| status.parse().unwrap()));
}

/// Says that it is ready, and takes each line as mebibytes to add.
fn program_follows_orders() {
    println!("ready");
    for order in std::io::stdin().lock().lines() {
        std::mem::forget(std::hint::black_box(vec![1_u8; order.unwrap().parse::<usize>().unwrap() << 20])); // ordered
    }
}

/// Leaves a recording with every kind of file in the folder `OUT`.
fn program_dumps() {
    let recorder = heaptally::Recorder::new(std::env::var("OUT").unwrap()).symbols(heaptally::export::Symbols::Resolve);
    let (kept, recorder) = (block!(3 << 20), recorder.period(Duration::from_secs(3600)).start().unwrap());
    recorder.dump().unwrap();
    drop(kept);
    recorder.dump().unwrap();
}

/// Prints whether a tiny block is tracked.
fn program_tells_its_sampling() {
    heaptally::set_sampling(heaptally::Sampling::Off);
    // A leak test's child leaves its main thread out.
    let _kept = std::thread::spawn(|| block!(7)).join();
    print!("{}", heaptally::snapshot().buffers().iter().any(|buffer| buffer.size() == 7));
}
