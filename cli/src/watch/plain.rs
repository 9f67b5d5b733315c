//! Follows a program in plain lines, for output that is no terminal.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use heaptally::export::recording::Recording;
use heaptally::text::{Elapsed, Lines};

use super::analysis::{Analyser, Analysis};
use crate::symbols::Store;
use crate::{output, recording};

/// How many lines are listed that are no suspects.
const MAX_ROWS: usize = 5;

/// Prints the totals once a second, and the lines after each new snapshot, until the program ends.
pub fn run(mut recording: Recording, symbols: &mut Store, is_stopped: &AtomicBool) -> Result<()> {
    let mut analyser = Analyser::default();
    output::print(recording::headline(&recording))?;
    while !is_stopped.load(Relaxed) {
        // Asking first means that all of an ended process's files are read.
        let goes_on = super::goes_on(&recording);
        recording = Recording::open(&recording.path).unwrap_or(recording);
        output::print(super::totals(&recording))?;
        if let Some(analysis) = analyser.if_changed(&recording, symbols) {
            output::print(lines(&analysis?))?;
        }
        if !goes_on {
            return output::print(recording::headline(&recording));
        }
        (0..10).take_while(|_| !is_stopped.load(Relaxed)).for_each(|_| std::thread::sleep(Duration::from_millis(100)));
    }
    Ok(())
}

fn lines(analysis: &Analysis) -> Lines {
    let mut out = Lines::default();
    analysis.verdict.lines().for_each(|line| writeln!(out, "  {line}"));
    for (_, row) in analysis.rows.iter().enumerate().filter(|(index, row)| *index < MAX_ROWS || row.is_suspect) {
        let ([live, growth, allocations, temporaries, line], time) = (row.cells(), Elapsed(analysis.times[1]));
        let mark = if row.is_suspect { "suspect: " } else { "" };
        writeln!(
            out,
            "    {mark}{live} at {time}, {growth}, allocations {allocations}, temporaries {temporaries}  {line}"
        );
    }
    out
}
