//! The time and the working memory of one scan for retainers, by the number of blocks.
//!
//! ```text
//! cargo bench --bench retainers -- [MOST BLOCKS]
//! ```
//!
//! Each shape and size is a process of its own, which scans three times. The
//! working memory is how far its resident size rose during the first scan.

use std::any::Any;
use std::collections::{HashMap, LinkedList};
use std::process::Command;
use std::rc::Rc;
use std::time::Instant;

heaptally::install!();

const SHAPES: [&str; 3] = ["map of boxes", "one long list", "list and index"];

fn build(shape: &str, blocks: usize) -> Box<dyn Any> {
    match shape {
        "map of boxes" => Box::new((0..blocks).map(|key| (key, Box::new([key; 4]))).collect::<HashMap<_, _>>()),
        "one long list" => Box::new((0..blocks).collect::<LinkedList<usize>>()),
        // As in a cache that evicts in order. Simpler dominator algorithms are quadratic on it.
        _ => {
            let list: LinkedList<Rc<usize>> = (0..blocks / 2).map(Rc::new).collect();
            Box::new((list.iter().cloned().collect::<Vec<_>>(), list))
        }
    }
}

fn status_bytes(field: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux");
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    1024.0 * kib.expect("the field is there")
}

fn measure(shape: &str, blocks: usize) {
    heaptally::track_retainers();
    // Symbols are loaded once in a process, whatever its heap.
    drop((build(shape, 10), heaptally::retainers()));
    let heap = build(shape, blocks);
    std::fs::write("/proc/self/clear_refs", "5").expect("the high-water mark can be reset");
    let (before, mut working) = (status_bytes("VmRSS:"), None);
    let mut seconds = [(); 3].map(|()| {
        let (start, held) = (Instant::now(), heaptally::retainers().expect("memory can be read"));
        let seconds = start.elapsed().as_secs_f64();
        working.get_or_insert(status_bytes("VmHWM:") - before);
        assert!(held.owners()[0].retained_blocks() >= blocks as u64, "{held}");
        seconds
    });
    seconds.sort_by(f64::total_cmp);
    let (each, working) = (seconds[1] * 1e9 / blocks as f64, working.unwrap_or_default() / blocks as f64);
    println!("| {shape} | {blocks} | {:.2} | {each:.0} | {working:.0} |", seconds[1]);
    std::mem::forget(heap);
}

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let number = args.iter().find_map(|arg| arg.parse::<usize>().ok());
    if let Some(shape) = args.first().filter(|arg| SHAPES.contains(&arg.as_str())) {
        return measure(shape, number.expect("a number of blocks"));
    }
    if !args.iter().any(|arg| arg == "--bench") {
        return;
    }
    println!("| Shape | Blocks | Seconds | ns a block | Working bytes a block |\n|---|---:|---:|---:|---:|");
    for shape in SHAPES {
        for blocks in
            [100_000, 1_000_000, 10_000_000].into_iter().filter(|&blocks| number.is_none_or(|most| blocks <= most))
        {
            let status =
                Command::new(std::env::current_exe().expect("a path")).args([shape, &blocks.to_string()]).status();
            assert!(status.expect("it starts").success());
        }
    }
}
