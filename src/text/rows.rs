//! The rows and notes that several kinds of output share.

use super::{Count, Elapsed, Escaped, EstimatedBytes, Holding, Lines, SiteLocation};
use crate::analysis::lack_line_numbers;
use crate::engine::Source;
use crate::model::{Overhead, Site, Snapshot, TagTotal};
use crate::symbols::{Frame, Missing, Stack};

impl Lines {
    /// Adds two lines for a site: what it holds and how old that is, and where it is.
    pub fn site(&mut self, site: &Site) {
        let oldest = site.oldest_age().map(|age| format!(", oldest {}", Elapsed(age))).unwrap_or_default();
        writeln!(self, "  {}{oldest}\n      {}", Holding(site), SiteLocation(site));
    }

    /// Adds two lines for a site of a diff: its signed change, and where it is.
    pub fn changed_site(&mut self, site: &Site) {
        writeln!(self, "  {:+}\n      {}", Holding(site), SiteLocation(site));
    }

    /// Adds up to `max` sites with `add`, and says how many more there are.
    pub(super) fn sites(&mut self, sites: &[Site], max: usize, add: fn(&mut Self, &Site)) {
        sites.iter().take(max).for_each(|site| add(self, site));
        if sites.len() > max {
            writeln!(self, "  and {}", Count((sites.len() - max) as u64, "more site"));
        }
    }

    /// A stack as a failed check shows it: the user's line with its source, if
    /// that is at hand, the function that it called, and its callers.
    pub(crate) fn source_and_stack(&mut self, stack: &Stack) {
        const MAX_CALLERS: usize = 4;
        let Some(frame) = stack.headline() else { return writeln!(self, "      with no stack") };
        writeln!(self, "      at {frame}");
        if let Some((line, code)) = frame.line().zip(frame.source()) {
            writeln!(self, "      {line:>4} | {}", Escaped(code.trim()));
        }
        if let Some(callee) = stack.callee().filter(|it| stack.source == Source::Rust || it.is_rust()) {
            callee.callee_name().inspect(|name| writeln!(self, "      in {}", Escaped(name)));
        }
        if stack.source == Source::C {
            write!(self, "      ");
            self.c_function(stack);
            writeln!(self);
        }
        stack.callers().take(MAX_CALLERS).for_each(|frame| writeln!(self, "      from {frame}"));
    }

    /// Adds a line for each frame of a site's stack. Unless `unfolded` is set, the frames of the standard library and
    /// of async runtimes are folded: each run of them becomes one line that counts it.
    pub fn stack(&mut self, site: &Site, unfolded: bool) {
        let is_folded = |frame: &Frame| !unfolded && frame.is_plumbing() && site.headline() != Some(frame);
        let mut runs = site.frames().chunk_by(|a, b| is_folded(a) && is_folded(b)).enumerate().peekable();
        while let Some((index, run)) = runs.next() {
            // The innermost run ends with the call that allocated, such as `Vec::push`.
            let shown = usize::from(run.len() == 1 || (index == 0 && runs.peek().is_some()));
            let (folded, shown) = run.split_at(run.len() - shown);
            if !folded.is_empty() {
                writeln!(self, "        ({} of the runtime)", Count(folded.len() as u64, "frame"));
            }
            shown.iter().for_each(|frame| writeln!(self, "        {frame}"));
        }
    }

    /// Adds a line with a snapshot's largest tags, if it has any.
    pub fn tags(&mut self, snapshot: &Snapshot) {
        const MAX_TAGS: usize = 8;
        let (tags, whole) = (snapshot.tags(), snapshot.bytes_in_use);
        let text =
            |tag: &TagTotal| format!("{}: {}", Escaped(&tag.name), EstimatedBytes(tag.live_bytes.at_most(whole)));
        let shown: Vec<String> = tags.iter().take(MAX_TAGS).map(text).collect();
        if !shown.is_empty() {
            writeln!(self, "  by tag: {}{}", shown.join(", "), if tags.len() > MAX_TAGS { ", ..." } else { "" });
        }
    }

    /// Adds notes on what heaptally had no room to track, if anything.
    pub fn dropped(&mut self, overhead: Overhead) {
        if overhead.dropped_blocks + overhead.dropped_stacks > 0 {
            let (blocks, stacks) = (Count(overhead.dropped_blocks, "block"), Count(overhead.dropped_stacks, "stack"));
            writeln!(self, "note: heaptally had no room to track {blocks} and {stacks}; figures by site are too low");
        }
        for (count, what) in [(overhead.dropped_tags, "tag"), (overhead.dropped_labels, "tensor label")] {
            if count > 0 {
                writeln!(self, "note: heaptally had no room for {}", Count(count, what));
            }
        }
    }

    /// Adds a note on how to get line numbers, if the sites lack them.
    pub fn missing_lines(&mut self, sites: &[Site]) {
        if lack_line_numbers(sites) {
            let cure = match sites.iter().filter_map(Site::location).find_map(|frame| frame.0.symbol.missing) {
                Some(Missing::File) => {
                    "the program's file is gone or was rebuilt. `heaptally` takes a copy with --binary"
                }
                Some(Missing::SplitDebugInfo) => {
                    "the debug information is split. Put the `.dwp` file beside the program"
                }
                None => r#"set `debug = "line-tables-only"`, and no `strip`, under `[profile.release]` in Cargo.toml"#,
            };
            writeln!(self, "note: no line numbers; {cure}");
        }
    }
}
