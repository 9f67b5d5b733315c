//! How snapshots, profiles, diffs and sites print.

use std::fmt;

use super::{ByteChange, Bytes, Count, Elapsed, EstimatedBytes, Holding, InC, Lines, SiteLocation, show};
use crate::allocator::SetupError;
use crate::analysis::Diff;
use crate::engine::Amount;
use crate::model::{Profile, Site, Snapshot};

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(f, |out, max_rows| {
            if !self.installed {
                return writeln!(out, "{}", SetupError::NotInstalled);
            }
            let (in_use, peak) = (Bytes(self.bytes_in_use), Bytes(self.stats.peak_bytes_in_use));
            let in_c = InC(self);
            if self.at_peak {
                writeln!(out, "{in_use} live{in_c}, {:.1}% of the peak of {peak}", 100.0 * self.share_of_peak());
            } else {
                writeln!(out, "{in_use} live in {}{in_c}, peak {peak}", Count(self.stats.blocks_in_use, "block"));
            }
            out.tags(self);
            out.sites(self.sites(), max_rows, Lines::site);
            if self.sites().is_empty() && self.bytes_in_use > 0 {
                writeln!(out, "  no live block is tracked; `HEAPTALLY_SAMPLE=all` tracks every one");
            }
            out.dropped(self.overhead);
            out.missing_lines(self.sites());
        })
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(f, |out, max_rows| {
            let live: Vec<Site> = self.sites().iter().filter(|site| !site.live.is_zero()).cloned().collect();
            let total: Amount = live.iter().map(|site| site.live).sum();
            let (bytes, sign) = (total.bytes.estimate(), if total.bytes.value < 0.0 { "-" } else { "" });
            writeln!(out, "{sign}{} live at {}", EstimatedBytes(bytes), Count(live.len() as u64, "site"));
            out.sites(&live, max_rows, Lines::site);
        })
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(f, |out, max_rows| {
            writeln!(out, "{} in {}", ByteChange(self.net_bytes() as f64), Elapsed(self.elapsed()));
            out.sites(self.sites(), max_rows, Lines::changed_site);
            out.missing_lines(self.sites());
        })
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole_stack = f.alternate();
        show(f, |out, _| {
            writeln!(out, "{}", Holding(self));
            if whole_stack {
                self.frames().iter().for_each(|frame| writeln!(out, "    at {frame}"));
            } else {
                writeln!(out, "    {}", SiteLocation(self));
            }
        })
    }
}
