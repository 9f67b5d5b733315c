//! How the time to build a report grows with the number of stacks.
//!
//! ```text
//! cargo bench -p heaptally-cli --bench report
//! ```
//!
//! This program records itself, keeping a block from each of many different
//! stacks. The command then reads each recording, symbols and all, in turn.

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

heaptally::install!();

const ROUNDS: usize = 5;
const STACKS: [usize; 2] = [10_000, 100_000];

/// Each digit of `path` picks one of ten lines, two frames deep.
#[inline(never)]
fn descend(path: usize, digits: u32) -> Vec<u8> {
    macro_rules! branches {
        ($($digit:literal)*) => {
            match path % 10 {
                _ if digits == 0 => black_box(Vec::with_capacity(64)),
                $($digit => black_box(step::<$digit>(path, digits)),)*
                _ => unreachable!(),
            }
        };
    }
    branches!(0 1 2 3 4 5 6 7 8 9)
}

#[inline(never)]
fn step<const DIGIT: usize>(path: usize, digits: u32) -> Vec<u8> {
    black_box((descend(path / 10, digits - 1), DIGIT)).0
}

fn record(stacks: usize, folder: &Path) {
    heaptally::set_sampling(heaptally::Sampling::All);
    let recorder = heaptally::Recorder::new(folder).period(Duration::from_secs(3600)).start().expect("a folder");
    let kept: Vec<Vec<u8>> = (0..stacks).map(|path| descend(path, 8)).collect();
    recorder.finish();
    drop(kept);
}

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.as_slice() {
        [record_flag, stacks, folder] if record_flag == "record" => {
            return record(stacks.parse().expect("a number"), folder.as_ref());
        }
        _ if args.iter().any(|arg| arg == "--bench") => {}
        _ => return,
    }
    let succeed = |command: &mut Command| assert!(command.output().expect("it starts").status.success(), "{command:?}");
    let folders: [PathBuf; 2] = STACKS.map(|stacks| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("stacks-{stacks}"));
        let _ = std::fs::remove_dir_all(&folder);
        succeed(
            Command::new(std::env::current_exe().expect("a path")).args(["record", &stacks.to_string()]).arg(&folder),
        );
        folder
    });
    let mut seconds = [[0.0; ROUNDS]; 2];
    for round in 0..ROUNDS {
        for (folder, seconds) in folders.iter().zip(&mut seconds) {
            let start = Instant::now();
            succeed(
                Command::new(env!("CARGO_BIN_EXE_heaptally"))
                    .arg("report")
                    .arg(folder)
                    .arg("-o")
                    .arg(folder.join("report.html")),
            );
            seconds[round] = start.elapsed().as_secs_f64();
        }
    }
    let medians = seconds.map(|mut seconds| {
        seconds.sort_by(f64::total_cmp);
        seconds[ROUNDS / 2]
    });
    for ((stacks, folder), seconds) in STACKS.iter().zip(&folders).zip(medians) {
        let page = folder.join("report.html");
        let megabytes = page.metadata().expect("a report").len() as f64 / 1e6;
        println!("{stacks:>7} stacks: {seconds:.2} s, {megabytes:.1} MB, {}", page.display());
    }
    println!("ten times the stacks take {:.1} times as long", medians[1] / medians[0]);
}
