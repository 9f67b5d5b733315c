//! A [`Report`] as text.

use std::fmt;
use std::time::Duration;

use super::{Bytes, Count, Elapsed, Escaped, EstimatedBytes, InC, Lines, SiteLocation, TensorLabels, show};
use crate::allocator::SetupError;
use crate::analysis::{AgeBin, Report};
use crate::model::Site;

/// More suspects than this are counted, not listed.
const MAX_SUSPECTS: usize = 5;

/// How many of the user's frames a detailed site shows.
const MAX_CALLERS: usize = 3;

impl fmt::Display for Report {
    /// `{report:#}` gives each detailed site's whole stack.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole_stacks = f.alternate();
        show(f, |out, _| {
            if !self.snapshot().installed {
                return writeln!(out, "{}", SetupError::NotInstalled);
            }
            self.totals(out);
            self.write_growth(out);
            self.ages_and_devices(out);
            out.tags(self.snapshot());
            self.details().iter().for_each(|site| detail(out, site, whole_stacks));
            ages(out, &self.external().ages, "external buffer", u64::MAX);
            self.external().details.iter().for_each(|site| detail(out, site, whole_stacks));
            self.handle_lines(out);
            out.dropped(self.snapshot().overhead);
            if self.explains_lines {
                out.missing_lines(self.details());
            }
        })
    }
}

impl Report {
    fn totals(&self, out: &mut Lines) {
        let (stats, overhead) = (self.stats(), self.snapshot().overhead);
        let (live, blocks) = (Bytes(stats.bytes_in_use), Count(stats.blocks_in_use, "block"));
        let (elapsed, peak) = (Elapsed(self.elapsed()), Bytes(stats.peak_bytes_in_use));
        writeln!(out, "heaptally at {elapsed}: {live} live in {blocks}{}, peak {peak}", InC(self.snapshot()));
        if let Some(resident) = self.resident() {
            return writeln!(out, "  {resident}");
        }
        write!(out, "  ");
        self.resident_bytes().inspect(|&bytes| write!(out, "resident {}, ", Bytes(bytes)));
        if let Some(heap) = self.fragmentation() {
            write!(out, "allocator holds {} ({:.0}% unused), ", Bytes(heap.held_bytes), 100.0 * heap.ratio());
        }
        writeln!(out, "heaptally {} + {} of symbols", Bytes(overhead.own_bytes), Bytes(overhead.symbol_bytes));
    }

    fn write_growth(&self, out: &mut Lines) {
        self.verdict().to_string().lines().for_each(|line| writeln!(out, "  {line}"));
        for suspect in self.suspects().iter().take(MAX_SUSPECTS) {
            writeln!(out, "  suspect: {suspect}");
        }
        if let Some(more @ 1..) = self.suspects().len().checked_sub(MAX_SUSPECTS) {
            writeln!(out, "  and {}", Count(more as u64, "slower one"));
        }
    }

    fn ages_and_devices(&self, out: &mut Lines) {
        ages(out, self.ages(), "tracked buffer", self.stats().bytes_in_use);
        for total in self.devices() {
            let (device, bytes) = (Escaped(&total.device), Bytes(total.bytes));
            let buffers = Count(total.buffers, if total.peak_bytes.is_some() { "buffer" } else { "tensor" });
            match total.peak_bytes.map(Bytes) {
                Some(peak) => writeln!(out, "  on {device}, outside the heap: {bytes} in {buffers}, peak {peak}"),
                None => writeln!(out, "  on {device}: {bytes} in {buffers}"),
            }
        }
    }

    fn handle_lines(&self, out: &mut Lines) {
        ages(out, &self.handles().ages, "handle", u64::MAX);
        for site in &self.handles().details {
            let oldest = Elapsed(site.oldest_age().unwrap_or_default());
            let handles = Count(site.live_blocks().value as u64, "handle");
            writeln!(out, "  {handles}{}, oldest {oldest}\n      {}", TensorLabels(site), SiteLocation(site));
        }
    }
}

fn ages(out: &mut Lines, bins: &[AgeBin], what: &'static str, whole: u64) {
    let text = |bin: &AgeBin| {
        let edge = if bin.ages.end == Duration::MAX {
            format!("≥{}", Elapsed(bin.ages.start))
        } else {
            format!("<{}", Elapsed(bin.ages.end))
        };
        if bin.bytes.value > 0.0 {
            format!("{edge}: {} ({})", EstimatedBytes(bin.bytes.at_most(whole)), bin.buffers)
        } else {
            format!("{edge}: {}", bin.buffers)
        }
    };
    let used: Vec<String> = bins.iter().filter(|bin| bin.buffers > 0).map(text).collect();
    if !used.is_empty() {
        writeln!(out, "  {} by age: {}", Count(bins.iter().map(|bin| bin.buffers).sum(), what), used.join(", "));
    }
}

fn detail(out: &mut Lines, site: &Site, whole_stack: bool) {
    out.site(site);
    if whole_stack {
        site.frames().iter().for_each(|frame| writeln!(out, "        {frame}"));
    } else {
        site.stack.callers().take(MAX_CALLERS - 1).for_each(|frame| writeln!(out, "      from {frame}"));
    }
}
