//! `heaptally diff`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use heaptally::text::{ByteChange, Bytes, Lines};
use serde_json::json;

use crate::input::{Heap, Sources};
use crate::output;
use crate::recording::Moment;
use crate::top::Listing;

#[derive(Args)]
pub struct Arguments {
    /// The earlier recording, snapshot or pprof heap profile
    a: PathBuf,
    /// The later one. It may be of another run or build: stacks are matched by function and line
    b: PathBuf,
    /// Which moment of a recording
    #[arg(long, value_enum, default_value = "peak")]
    at: Moment,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    sources: Sources,
}

pub fn run(Arguments { a, b, at, listing, sources }: &Arguments) -> Result<()> {
    let symbols = &mut sources.symbols()?;
    let earlier = sources.open(a, symbols)?.at(*at, symbols)?;
    let later = sources.open(b, symbols)?.at(*at, symbols)?;
    symbols.symbolizer.check()?;
    let mut sites = match (&earlier, &later) {
        (Heap::Snapshot(earlier), Heap::Snapshot(later)) => listing.group(later.diff(earlier).sites()),
        _ => listing.group(later.profile().diff(&earlier.profile()).sites()),
    };
    sites.retain(|site| site.live_bytes().value.abs() >= 0.5);
    sites.sort_by(|a, b| b.live_bytes().value.abs().total_cmp(&a.live_bytes().value.abs()));
    let (before, after) = (earlier.live_bytes(), later.live_bytes());
    if listing.json {
        let [a, b, net] = [before, after, after - before].map(|bytes| bytes as i64);
        let diff = json!({ "live_bytes_a": a, "live_bytes_b": b, "net_bytes": net, "sites": listing.json(&sites) });
        return output::print_json("heaptally-diff", diff);
    }
    let mut out = Lines::default();
    writeln!(out, "{} live: from {} to {}", ByteChange(after - before), Bytes(before as u64), Bytes(after as u64));
    listing.write(&mut out, &sites, Lines::changed_site);
    output::print(out)
}
