//! What very large heaps cost to record and to read.
//!
//! ```text
//! cargo bench -p heaptally-cli --bench recordings
//! ```
//!
//! This program records itself in each shape. The command then reads the recordings in turn, symbols and all.

mod common;

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

heaptally::install!();

const ROUNDS: usize = 5;
const IDLE: Duration = Duration::from_secs(20);

struct Shape {
    name: &'static str,
    variables: &'static [(&'static str, &'static str)],
    run: fn(),
}

const EVERY_BLOCK: &[(&str, &str)] = &[("HEAPTALLY_SAMPLE", "all")];
const OFTEN: &[(&str, &str)] = &[("HEAPTALLY_SAMPLE", "all"), ("HEAPTALLY_DISK", "off"), ("HEAPTALLY_PERIOD", "1ms")];
const SHAPES: [Shape; 6] = [
    Shape { name: "A list of 5 million nodes", variables: &[], run: list },
    Shape { name: "The same, with retainers", variables: &[("HEAPTALLY_RETAINERS", "1")], run: list },
    Shape { name: "200,000 stacks with no live block", variables: &[], run: dead_stacks },
    Shape { name: "200,000 live stacks, every block", variables: EVERY_BLOCK, run: live_stacks },
    Shape { name: "100,000 live stacks in 40 snapshots", variables: OFTEN, run: || forty_snapshots(100) },
    Shape { name: "The same, and each stack changes in each", variables: OFTEN, run: || forty_snapshots(1) },
];

fn list() {
    struct Node(#[allow(dead_code)] Option<Box<Node>>, #[allow(dead_code)] u64);
    let list = (0..5_000_000).fold(None, |next, index| Some(Box::new(Node(next, index))));
    std::thread::sleep(IDLE);
    std::mem::forget(black_box(list));
}

fn dead_stacks() {
    (0..200_000).for_each(|path| drop(descend(black_box(20), path, 64 << 10)));
    std::thread::sleep(IDLE);
}

fn live_stacks() {
    let kept = Vec::from_iter((0..200_000).map(|path| descend(black_box(20), path, 64)));
    std::thread::sleep(IDLE / 4);
    std::mem::forget(kept);
}

/// Keeps a block of each stack until the recorder holds all the snapshots that it keeps. Each replaces one block in `stride`.
fn forty_snapshots(stride: usize) {
    let (mut kept, mut random, mut first) = (vec![Vec::new(); 100_000], fastrand::Rng::with_seed(1), None);
    for round in 0.. {
        let step = if round == 0 { 1 } else { stride };
        (round % step..kept.len())
            .step_by(step)
            .for_each(|path| kept[path] = descend(black_box(20), path, random.usize(16..400)));
        let seen = newest_snapshot();
        if seen >= *first.get_or_insert(seen) + 40 {
            break;
        }
        while newest_snapshot() == seen {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
    std::mem::forget(kept);
}

/// The number of this process's newest snapshot.
fn newest_snapshot() -> u32 {
    let within = |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let files = within(std::env::var_os("HEAPTALLY_OUT").expect("a folder").into()).flat_map(within);
    files.filter_map(|path| path.file_name()?.to_str()?.strip_suffix("-periodic.json")?.parse().ok()).max().unwrap_or(0)
}

/// Each bit of `path` picks one of two lines.
#[inline(never)]
fn descend(depth: u32, path: usize, size: usize) -> Vec<u8> {
    match (depth, path & 1) {
        (0, _) => black_box(Vec::with_capacity(size)),
        (_, 0) => black_box((descend(depth - 1, path >> 1, size), 0_u8)).0,
        _ => black_box((descend(black_box(depth - 1), path >> 1, size), 1_u32)).0,
    }
}

/// The processor time of all threads but this one, which leaves the recorder's.
fn other_threads_time() -> Duration {
    let read = |clock: libc::clockid_t| {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is to a local.
        unsafe { libc::clock_gettime(clock, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    let own = read(libc::CLOCK_THREAD_CPUTIME_ID);
    read(libc::CLOCK_PROCESS_CPUTIME_ID) - own
}

/// Records one shape, and returns its folder and the recorder's share of a core.
fn record(index: usize, shape: &Shape) -> (PathBuf, String) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("shape-{index}"));
    let _ = std::fs::remove_dir_all(&folder);
    let mut command = Command::new(std::env::current_exe().expect("a path"));
    command.args(["record", &index.to_string()]).envs(shape.variables.iter().copied()).env("HEAPTALLY_OUT", &folder);
    let output = command.output().expect("it starts");
    assert!(output.status.success(), "{output:?}");
    (folder, String::from_utf8_lossy(&output.stdout).into_owned())
}

fn bytes_in(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_in(&entry.path())).sum(),
        Err(_) => path.metadata().expect("a file").len(),
    }
}

/// The command's seconds, and in MB its peak resident size and its output.
fn read(arguments: &[&str], folder: &Path) -> [f64; 3] {
    let (seconds, megabytes, output) = common::run(arguments, folder);
    [seconds, megabytes, output.len() as f64 / 1e6]
}

fn main() {
    match Vec::from_iter(std::env::args().skip(1)).as_slice() {
        [word, index] if word == "record" => {
            let start = Instant::now();
            (SHAPES[index.parse::<usize>().expect("a number")].run)();
            return print!("{:.1}%", 100.0 * other_threads_time().div_duration_f64(start.elapsed()));
        }
        arguments if arguments.iter().any(|argument| argument == "--bench") => {}
        _ => return,
    }
    let recorded = Vec::from_iter(SHAPES.iter().enumerate().map(|(index, shape)| record(index, shape)));
    let both = |(folder, _): &(PathBuf, String)| [read(&["top"], folder), read(&["report", "-o", "-"], folder)];
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| Vec::from_iter(recorded.iter().map(both))));
    println!(
        "| Heap | On disk | Recorder's share of a core | `top` | `report` | Page |\n|---|---:|---:|---:|---:|---:|"
    );
    for (index, (shape, (folder, share))) in SHAPES.iter().zip(&recorded).enumerate() {
        let [top, report] = [0, 1].map(|command| {
            let mut runs = Vec::from_iter(rounds.iter().map(|round| round[index][command]));
            runs.sort_by(|a, b| a[0].total_cmp(&b[0]));
            format!("{:.2} s, {:.0} MB", runs[ROUNDS / 2][0], runs[ROUNDS / 2][1])
        });
        let (on_disk, page) = (bytes_in(folder) as f64 / 1e6, rounds[0][index][1][2]);
        println!("| {} | {on_disk:.1} MB | {share} | {top} | {report} | {page:.1} MB |", shape.name);
    }
}
