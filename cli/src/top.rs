//! `heaptally top`, and the summary that `run` ends with.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use heaptally::__command::text::{About, Blocks, Bytes, Count, Lines, Time, Where};
use heaptally::__command::{self as internal, site_json, suspect_json};
use heaptally::{Sampling, Site};
use serde_json::{Value, json};

use crate::input::{Heap, Input, Moment, Sources};
use crate::output;
use crate::recording::{Recording, Trend};

#[derive(Args)]
pub struct Arguments {
    /// A recording, a folder of recordings, a snapshot or a pprof heap profile
    path: PathBuf,
    /// Which moment of a recording [default: peak, or end with `--by allocated`]
    #[arg(long, value_enum)]
    at: Option<Moment>,
    /// What to rank by
    #[arg(long, value_enum, default_value = "live")]
    by: Rank,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    sources: Sources,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Rank {
    /// The bytes held at that moment
    Live,
    /// The bytes allocated until then, freed or not
    Allocated,
}

#[derive(Args)]
pub struct Listing {
    /// How many lines to list
    #[arg(short = 'n', long, default_value_t = 10)]
    pub count: usize,
    /// List each whole stack by itself, and not the sum for a line
    #[arg(long)]
    pub stacks: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Listing {
    pub fn group(&self, sites: &[Site]) -> Vec<Site> {
        if self.stacks { sites.to_vec() } else { internal::by_line(sites) }
    }

    pub fn json(&self, sites: &[Site]) -> Value {
        sites.iter().take(self.count).map(site_json).collect()
    }

    /// `figures` writes what comes before a site's stack.
    pub fn write(&self, out: &mut Lines, sites: &[Site], figures: impl Fn(&mut Lines, &Site)) {
        for site in sites.iter().take(self.count) {
            figures(out, site);
            site.frames().iter().filter(|_| self.stacks).for_each(|frame| out.line(format_args!("        {frame}")));
        }
        if let Some(more @ 1..) = sites.len().checked_sub(self.count) {
            out.line(format_args!(
                "  and {}",
                Count(more as u64, if self.stacks { "more stack" } else { "more line" })
            ));
        }
        out.missing_lines(sites);
    }
}

/// The sites that have any bytes of that kind, most first.
pub fn ranked(mut sites: Vec<Site>, by: Rank) -> Vec<Site> {
    let bytes = |site: &Site| if by == Rank::Live { site.live_bytes().value } else { site.allocated_bytes().value };
    sites.retain(|site| bytes(site) >= 0.5);
    sites.sort_by(|a, b| bytes(b).total_cmp(&bytes(a)));
    sites
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { path, at, by, listing, sources } = arguments;
    let at = at.unwrap_or(if *by == Rank::Live { Moment::Peak } else { Moment::End });
    let symbolizer = &mut sources.symbolizer()?;
    let (heap, run) = match sources.open(path, symbolizer)? {
        Input::Recording(it) => (it.at(at, symbolizer)?.into(), Some((it.trend(symbolizer)?, it))),
        Input::Heap(heap) => (heap, None),
    };
    symbolizer.check()?;
    let run = run.as_ref().map(|(trend, recording)| (recording, trend));
    if !listing.json {
        return output::print(summary(&heap, run, *by, listing));
    }
    let recording = run.map(|(recording, trend)| {
        json!({
            "path": recording.path.to_string_lossy(),
            "program": recording.header.program,
            "pid": recording.header.pid,
            "seconds": recording.duration().as_secs_f64(),
            "exited": recording.has_exited(),
            "peak_bytes": recording.peak_bytes(),
            "snapshots": recording.snapshots.len(),
            "growth_outside_heap": trend.growth_outside_heap,
        "retainers": recording.scans.iter().map(|(_, scan)| scan).collect::<Vec<_>>(),
        })
    });
    let suspects =
        run.filter(|(_, trend)| trend.is_judged).map(|(_, it)| Value::from_iter(it.suspects.iter().map(suspect_json)));
    let sites = listing.json(&ranked(listing.group(heap.all_sites()), *by));
    let live_bytes = heap.live_bytes() as i64;
    output::print_json(
        "heaptally-top",
        json!({ "recording": recording, "suspects": suspects, "live_bytes": live_bytes, "sites": sites }),
    )
}

pub fn summary(heap: &Heap, run: Option<(&Recording, &Trend)>, by: Rank, listing: &Listing) -> String {
    let (out, mut when) = (&mut Lines::default(), String::new());
    if let Some((recording, trend)) = run {
        out.line(format_args!("{}\n\n{}", recording.headline(), trend.verdict()));
        trend.suspects.iter().take(listing.count).for_each(|suspect| out.line(format_args!("  {suspect}")));
        trend.outside_heap_note().inspect(|note| out.line(format_args!("{note}")));
        out.line(format_args!(""));
    }
    if let Heap::Snapshot(snapshot) = heap {
        when += if internal::is_peak(snapshot) { " at the peak" } else { "" };
        when.extend(run.map(|(recording, _)| format!(", {} into the run", Time(recording.time_of(snapshot)))));
    }
    let sites = ranked(listing.group(heap.all_sites()), by);
    if by == Rank::Live {
        out.line(format_args!("{} live{when}", Bytes(heap.live_bytes() as u64)));
        if let Heap::Snapshot(snapshot) = heap {
            out.tags(&snapshot.tags());
            out.dropped(snapshot.overhead());
        }
        listing.write(out, &sites, |out, site| out.sites(std::slice::from_ref(site), 1, false));
    } else {
        let total = match heap {
            Heap::Snapshot(snapshot) => snapshot.stats().bytes_allocated,
            Heap::Profile(_) => sites.iter().map(|site| site.allocated_bytes().value).sum::<f64>() as u64,
        };
        out.line(format_args!("{} allocated in all", Bytes(total)));
        listing.write(out, &sites, |out, site| {
            let blocks = Blocks(site.allocated_blocks().value.round() as u64);
            out.line(format_args!("  {} in {blocks}\n      {}", About(site.allocated_bytes()), Where(site)));
        });
    }
    // Below a few dozen samples, the lines say little about the small blocks.
    if let Heap::Snapshot(snapshot) = heap
        && let Sampling::Every(bytes) = snapshot.sampling()
        && by == Rank::Live
        && (1..20_u64.saturating_mul(bytes)).contains(&snapshot.bytes_in_use())
    {
        out.line(format_args!("  a heap this small has few sampled blocks; `run --sample all` tracks every one"));
    }
    for (title, scan) in run.iter().flat_map(|(recording, _)| &recording.scans) {
        out.line(format_args!("\n{title}"));
        scan.outline.write(out, listing.count);
    }
    std::mem::take(&mut out.0)
}
