//! `heaptally diff`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use heaptally::export::recording::Owners;
use heaptally::text::{ByteChange, Bytes, Lines};
use serde_json::json;

use crate::input::{Heap, Input, Sources, read_answer};
use crate::output;
use crate::recording::{self, Moment};
use crate::top::Listing;

#[derive(Args)]
pub struct Arguments {
    /// The earlier recording, snapshot, pprof heap profile, or answer of `owners --json`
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
    match (read_answer(a)?, read_answer(b)?) {
        (Some(earlier), Some(later)) => return of_answers(&earlier, &later, listing),
        (None, None) => {}
        _ => bail!("an answer of `heaptally owners` can be compared only with another"),
    }
    let inputs = [sources.open(a, symbols)?, sources.open(b, symbols)?];
    let [earlier_answer, later_answer] = inputs.each_ref().map(|input| match input {
        Input::Recording(recording) => recording::answers(recording).pop(),
        Input::Heap(_) => None,
    });
    let owners = earlier_answer.zip(later_answer).map(|(earlier, later)| later.diff(&earlier));
    let [earlier, later] = inputs;
    let (earlier, later) = (earlier.at(*at, symbols)?, later.at(*at, symbols)?);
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
        let diff = json!({ "live_bytes_a": a, "live_bytes_b": b, "net_bytes": net, "sites": listing.json(&sites), "owners": owners });
        return output::print_json("heaptally-diff", diff);
    }
    let mut out = Lines::default();
    writeln!(out, "{} live: from {} to {}", ByteChange(after - before), Bytes(before as u64), Bytes(after as u64));
    listing.write(&mut out, &sites, Lines::changed_site);
    owners.inspect(|owners| writeln!(out, "\nBy owner, in the newest answer of each\n{owners:.*}", listing.count));
    output::print(out)
}

fn of_answers(earlier: &Owners, later: &Owners, listing: &Listing) -> Result<()> {
    let (a, b, owners) = (earlier.bytes(), later.bytes(), later.diff(earlier));
    let net = b.wrapping_sub(a) as i64;
    if listing.json {
        let diff = json!({ "live_bytes_a": a, "live_bytes_b": b, "net_bytes": net, "sites": [], "owners": owners });
        return output::print_json("heaptally-diff", diff);
    }
    output::print(format_args!(
        "{} live: from {} to {}\n{owners:.*}",
        ByteChange(net as f64),
        Bytes(a),
        Bytes(b),
        listing.count
    ))
}
