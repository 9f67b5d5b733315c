//! The source code around a suspect's line.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use clap::Args;
use heaptally::Site;
use heaptally::export::recording::Recording;
use heaptally::text::{Escaped, Lines};

/// A longer line is cut, since it is likely to be generated.
const MAX_CHARS: usize = 160;

#[derive(Args)]
pub struct Excerpts {
    /// Leave out the source code around the lines that grow, as for output that others will see
    #[arg(long)]
    no_source: bool,
}

pub struct Excerpt {
    /// Each with its number, and without the indentation that all share.
    pub lines: Vec<(usize, String)>,
    /// The number of the line that allocates.
    pub culprit: usize,
    /// Whether the file has changed since the program started, so that its lines may have moved.
    pub is_newer: bool,
}

impl Excerpts {
    /// The user's line of a site, with `margin` lines on each side, if its file is here.
    pub fn around(&self, site: &Site, margin: usize, recording: &Recording) -> Option<Excerpt> {
        let frame = site.location().filter(|_| !self.no_source)?;
        // A recording can name any path. Only Rust source gets into the output, and opening a pipe would hang.
        let (file, culprit) = (fs::canonicalize(frame.file()?).ok()?, frame.line()? as usize);
        let metadata = file.metadata().ok().filter(|it| it.is_file() && file.extension() == Some("rs".as_ref()))?;
        let text = fs::read_to_string(file).ok()?.trim_start_matches('\u{feff}').replace('\t', "    ");
        let near: Vec<(usize, &str)> = (1..)
            .zip(text.lines().map(str::trim_end))
            .filter(|(number, _)| culprit.abs_diff(*number) <= margin)
            .collect();
        near.iter().find(|(number, _)| *number == culprit)?;
        let indents = near.iter().filter_map(|(_, line)| line.find(|c| c != ' '));
        let indent = indents.min().unwrap_or(0);
        let lines = near.iter().map(|(number, line)| (*number, line.chars().skip(indent).take(MAX_CHARS).collect()));
        let age = |date: std::time::SystemTime| date.duration_since(UNIX_EPOCH).unwrap_or_default();
        let is_newer =
            metadata.modified().is_ok_and(|it| age(it) > Duration::from_millis(recording.header.started_unix_ms));
        Some(Excerpt { lines: lines.collect(), culprit, is_newer })
    }
}

impl Excerpt {
    pub fn write(&self, out: &mut Lines) {
        for (number, line) in &self.lines {
            writeln!(out, "      {} {number:>4} | {}", if *number == self.culprit { '>' } else { ' ' }, Escaped(line));
        }
        if self.is_newer {
            writeln!(out, "      (the file has changed since the run, so its lines may have moved)");
        }
    }
}
