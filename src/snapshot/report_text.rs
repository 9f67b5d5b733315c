//! A [`Report`] as text.

use std::fmt;
use std::time::Duration;

use super::text::{self, About, Blocks, Bytes, Count, Lines, Plain, Signed, Time};
use super::{AgeBin, Report, Site};

/// More suspects than this are counted, not listed.
const MOST_SUSPECTS: usize = 5;

/// How many of the user's frames a detailed site shows.
const MOST_CALLERS: usize = 3;

impl fmt::Display for Report {
    /// `{report:#}` gives each detailed site's whole stack.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole_stacks = f.alternate();
        text::show(f, |out, _| {
            if !self.snapshot.installed {
                return out.line(format_args!("{}", crate::tally::NOT_INSTALLED));
            }
            self.totals(out);
            self.growth(out);
            self.ages_and_devices(out);
            out.tags(&self.snapshot.tags());
            self.details.iter().for_each(|site| detail(out, site, whole_stacks));
            ages(out, &self.external.ages, "external buffer");
            self.external.details.iter().for_each(|site| detail(out, site, whole_stacks));
            self.handle_lines(out);
            out.dropped(self.snapshot.overhead);
            if self.explains_lines {
                out.missing_lines(self.snapshot.sites());
            }
        })
    }
}

impl Report {
    fn totals(&self, out: &mut Lines) {
        let (stats, overhead) = (self.stats(), self.snapshot.overhead);
        out.line(format_args!(
            "heaptally at {}: {} live in {}, peak {}",
            Time(self.elapsed),
            Bytes(stats.bytes_in_use),
            Blocks(stats.blocks_in_use),
            Bytes(stats.peak_bytes_in_use),
        ));
        let held = self
            .fragmentation
            .map(|heap| format!("allocator holds {} ({:.0}% unused), ", Bytes(heap.held_bytes), 100.0 * heap.ratio()));
        let resident = self.resident_bytes.map(|bytes| format!("resident {}, ", Bytes(bytes)));
        out.line(format_args!(
            "  {}{}heaptally {} + {} of symbols",
            held.unwrap_or_default(),
            resident.unwrap_or_default(),
            Bytes(overhead.own_bytes),
            Bytes(overhead.symbol_bytes),
        ));
    }

    fn growth(&self, out: &mut Lines) {
        for suspect in self.suspects.iter().take(MOST_SUSPECTS) {
            out.line(format_args!("  suspect: {suspect}"));
        }
        if let Some(more @ 1..) = self.suspects.len().checked_sub(MOST_SUSPECTS) {
            out.line(format_args!("  and {}", Count(more as u64, "slower one")));
        }
        if let Some(rate) = self.growth_outside_heap {
            out.line(format_args!(
                "  resident size grows by {}/s outside the Rust heap: a leak in C code, or memory that the allocator holds",
                Signed(rate),
            ));
        }
    }

    fn ages_and_devices(&self, out: &mut Lines) {
        ages(out, &self.ages, "tracked buffer");
        for total in self.devices() {
            let (device, bytes) = (Plain(&total.device), Bytes(total.bytes));
            match total.peak_bytes.map(Bytes) {
                Some(peak) => out.line(format_args!(
                    "  on {device}, outside the heap: {bytes} in {}, peak {peak}",
                    Count(total.buffers, "buffer")
                )),
                None => out.line(format_args!("  on {device}: {bytes} in {}", Count(total.buffers, "tensor"))),
            }
        }
    }

    fn handle_lines(&self, out: &mut Lines) {
        ages(out, &self.handles.ages, "handle");
        for site in &self.handles.details {
            let oldest = Time(site.oldest_age().unwrap_or_default());
            out.line(format_args!(
                "  {}{}, oldest {oldest}",
                Count(site.live_blocks().value as u64, "handle"),
                text::Tensors(site)
            ));
            out.line(format_args!("      {}", text::Where(site)));
        }
    }
}

fn ages(out: &mut Lines, bins: &[AgeBin], what: &'static str) {
    let text = |bin: &AgeBin| {
        let edge = if bin.ages.end == Duration::MAX {
            format!("≥{}", Time(bin.ages.start))
        } else {
            format!("<{}", Time(bin.ages.end))
        };
        if bin.bytes.value > 0.0 {
            format!("{edge}: {} ({})", About(bin.bytes), bin.buffers)
        } else {
            format!("{edge}: {}", bin.buffers)
        }
    };
    let used: Vec<String> = bins.iter().filter(|bin| bin.buffers > 0).map(text).collect();
    if !used.is_empty() {
        out.line(format_args!(
            "  {} by age: {}",
            Count(bins.iter().map(|bin| bin.buffers).sum(), what),
            used.join(", ")
        ));
    }
}

fn detail(out: &mut Lines, site: &Site, whole_stack: bool) {
    out.sites(std::slice::from_ref(site), 1, false);
    if whole_stack {
        site.frames().iter().for_each(|frame| out.line(format_args!("        {frame}")));
    } else {
        site.stack.callers().take(MOST_CALLERS - 1).for_each(|frame| out.line(format_args!("      from {frame}")));
    }
}
