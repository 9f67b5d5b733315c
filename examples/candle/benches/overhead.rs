//! The two examples over heaptally, as a ratio to bare mimalloc. The programs take turns at batches.

#[path = "../../../benches/shared/turns.rs"]
mod turns;

use std::process::Command;

use turns::{Running, median};

fn main() {
    if !std::env::args().any(|arg| arg == "--bench") {
        return;
    }
    for work in ["train", "embed"] {
        let mut times: Vec<[f64; 2]> = Vec::new();
        for _ in 0..8 {
            let mut programs = [env!("CARGO_BIN_EXE_timed_bare"), env!("CARGO_BIN_EXE_timed_tally")]
                .map(|path| Running::start(Command::new(path).arg(work)));
            for turn in 0..40 {
                let mut pair = [0.0; 2];
                [turn % 2, 1 - turn % 2].into_iter().for_each(|index| pair[index] = programs[index].batch().0);
                times.push(pair);
            }
        }
        // The median leaves out the batches that a report falls into, and the totals do not.
        let [bare, tally] = [0, 1].map(|index| times.iter().map(|pair| pair[index]).sum::<f64>());
        let typical = median(times.iter().map(|pair| pair[1] / pair[0]).collect());
        println!(
            "{work}: {typical:.3}× by the median, {:.3}× by the totals; {:.1} ms a batch",
            tally / bare,
            bare / 1e6 / times.len() as f64
        );
    }
}
