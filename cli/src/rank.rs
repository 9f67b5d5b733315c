//! The figures that sites can be ranked by, and a site's row for each.

use clap::ValueEnum;
use heaptally::text::{Bytes, Count, Escaped, EstimatedBytes, EstimatedCount, EstimatedTime, Lines, SiteLocation};
use heaptally::{Estimate, Site};

use crate::input::Heap;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Rank {
    /// The bytes held at that moment
    Live,
    /// The bytes allocated until then, freed or not
    Allocated,
    /// The number of allocations until then. A `realloc` counts as one
    #[value(alias = "allocs")]
    Allocations,
    /// The blocks that their thread freed or reallocated in its very next call to the allocator
    Temporaries,
    /// The calls to `realloc`
    Reallocs,
    /// The bytes held at that moment, summed by type and not by line
    Type,
}

/// Such as `~4100 ±35% allocations`.
fn counted(count: Estimate, one: &str, several: &str) -> String {
    format!("{} {}", EstimatedCount(count), if count.value.round() == 1.0 { one } else { several })
}

impl Rank {
    pub fn is_live(self) -> bool {
        matches!(self, Self::Live | Self::Type)
    }

    pub fn needs_churn(self) -> bool {
        matches!(self, Self::Temporaries | Self::Reallocs)
    }

    pub fn figure(self, site: &Site) -> Estimate {
        match self {
            Self::Live | Self::Type => site.live_bytes(),
            Self::Allocated => site.allocated_bytes(),
            Self::Allocations => site.allocated_blocks(),
            Self::Temporaries => site.temporaries().unwrap_or_default(),
            Self::Reallocs => site.reallocs().unwrap_or_default(),
        }
    }

    /// The sites that have any of this figure, most first.
    pub fn sort(self, mut sites: Vec<Site>) -> Vec<Site> {
        sites.retain(|site| self.figure(site).value >= 0.5);
        sites.sort_by(|a, b| self.figure(b).value.total_cmp(&self.figure(a).value));
        sites
    }

    /// The whole heap's figure, for a rank that is not live. It is exact where a counter has it.
    pub fn total(self, heap: &Heap) -> String {
        let sum = |rank: Self| {
            let (mut sum, figures) = (Estimate::default(), heap.all_sites().iter().map(|site| rank.figure(site)));
            figures
                .for_each(|it| (sum.value, sum.std_error) = (sum.value + it.value, sum.std_error.hypot(it.std_error)));
            sum
        };
        let stats = heap.snapshot().map(|snapshot| snapshot.stats());
        let calls = stats.map_or_else(|| sum(Self::Allocations).value as u64, |stats| stats.num_allocs);
        let allocations = Count(calls, "allocation");
        match self {
            Self::Temporaries => {
                format!("{} among {allocations}", counted(sum(self).at_most(calls), "temporary", "temporaries"))
            }
            Self::Reallocs => {
                format!("{} among {allocations}", Count(stats.map_or(0, |it| it.num_reallocs), "realloc"))
            }
            Self::Allocations => format!("{allocations} in all"),
            _ => format!("{} allocated in all", Bytes(heap.allocated_bytes())),
        }
    }

    /// `allocated` is the exact total of bytes, which no site is printed as exceeding.
    pub fn write_row(self, out: &mut Lines, site: &Site, allocated: u64) {
        let allocations = counted(site.allocated_blocks(), "allocation", "allocations");
        let bytes = EstimatedBytes(site.allocated_bytes().at_most(allocated));
        let figures = match self {
            Self::Live => return out.site(site),
            Self::Type => {
                let (name, bytes) = (site.type_name(), heaptally::text::Holding(site));
                let name = Escaped(name.as_deref().unwrap_or("(unknown type)"));
                return writeln!(out, "  {bytes}  {name}\n      the largest part {}", SiteLocation(site));
            }
            Self::Allocated => {
                let about = if site.allocated_blocks().std_error > 0.0 { "~" } else { "" };
                format!("{bytes} in {about}{}", Count(site.allocated_blocks().value.round() as u64, "block"))
            }
            Self::Allocations => format!("{allocations}, {bytes}"),
            Self::Temporaries => format!("{} of {allocations}", counted(self.figure(site), "temporary", "temporaries")),
            Self::Reallocs => {
                let copied = EstimatedBytes(site.copied_bytes().unwrap_or_default());
                format!("{}, which copied {copied}", counted(self.figure(site), "realloc", "reallocs"))
            }
        };
        let life = site.mean_lifetime().map(|life| format!(", mean life {}", EstimatedTime(life)));
        writeln!(out, "  {figures}{}\n      {}", life.unwrap_or_default(), SiteLocation(site));
        site.advice().inspect(|advice| writeln!(out, "      try: {advice}"));
    }
}
