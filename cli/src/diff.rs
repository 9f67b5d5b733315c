//! `heaptally diff`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use heaptally::Snapshot;
use heaptally::export::recording::{Owners, Recording};
use heaptally::text::{ByteChange, Bytes, Elapsed, Lines};
use serde_json::json;

use crate::input::{Heap, Input, Sources, as_process, read_answer};
use crate::moment::{Moment, MomentParser};
use crate::output::{self, note};
use crate::recording;
use crate::symbols::Store;
use crate::top::Listing;

#[derive(Args)]
pub struct Arguments {
    /// The earlier recording, snapshot, pprof heap profile, answer of `owners --json`, or process id
    a: PathBuf,
    /// The later one. It may be of another run or build: stacks are matched by function and line. Without it, two moments
    /// of A are compared
    b: Option<PathBuf>,
    /// Which moment of both recordings, or a time such as `90s` [default: peak]
    #[arg(long, value_name = "MOMENT|TIME", value_parser = MomentParser)]
    at: Option<Moment>,
    /// Which moment of A [default without B: first]
    #[arg(long, value_name = "MOMENT|TIME", value_parser = MomentParser)]
    from: Option<Moment>,
    /// Which moment of B, or else the later moment of A [default without B: the last before the program began to exit]
    #[arg(long, value_name = "MOMENT|TIME", value_parser = MomentParser)]
    to: Option<Moment>,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    sources: Sources,
    /// With a pid: go ahead though the process has a seccomp filter
    #[arg(long)]
    force: bool,
}

pub fn run(Arguments { a, b, at, from, to, listing, sources, force }: &Arguments) -> Result<()> {
    let symbols = &mut sources.symbols()?;
    match (read_answer(a)?, b.as_deref().map(read_answer).transpose()?.flatten()) {
        (Some(earlier), Some(later)) => return of_answers(&earlier, &later, listing),
        (None, None) => {}
        _ => bail!("an answer of `heaptally owners` can be compared only with another"),
    }
    let (from, to) = match b {
        Some(_) => (from.or(*at), to.or(*at)),
        None if at.is_some() => bail!("to compare two moments of one recording, give them with --from and --to"),
        None => (from.or(Some(Moment::First)), *to),
    };
    if b.as_ref() == Some(a) && as_process(a).is_some() && from.or(to).is_none() {
        note(
            "both sides are of now. To see a change, compare the process with the file of an earlier `heaptally snapshot`",
        );
    }
    let first = sources.open_or_ask(a, from, *force, symbols)?;
    let second = b.as_ref().map(|b| sources.open_or_ask(b, to, *force, symbols)).transpose()?;
    if second.is_none() && first.recording().is_none() {
        bail!("{} is of one moment. Give a second one to compare it with, or a recording", a.display());
    }
    let sides = [&first, second.as_ref().unwrap_or(&first)];
    let earlier = first.at(from.unwrap_or(Moment::Peak), symbols)?;
    let later = match first.recording().filter(|_| second.is_none() && to.is_none()) {
        Some(recording) => last_before_shutdown(recording, symbols)?.into(),
        None => sides[1].at(to.unwrap_or(Moment::Peak), symbols)?,
    };
    let time = |input: &Input, heap: &Heap| Some(input.recording()?.time_of(heap.snapshot()?));
    let times = [time(sides[0], &earlier), time(sides[1], &later)];
    if let (None, [Some(from), Some(to)]) = (&second, times)
        && from == to
    {
        note(format_args!(
            "the nearest snapshot to both moments is the one at {}. A shorter `run --period` takes more",
            Elapsed(to)
        ));
    }
    if second.is_none() && times[0] > times[1] {
        note("--from is later than --to, so what grew shows as having shrunk");
    }
    let newest_answer = |input: &Input| recording::answers(input.recording()?).pop();
    let owners = second.as_ref().and_then(|second| Some(newest_answer(second)?.diff(&newest_answer(&first)?)));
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
        let [seconds_a, seconds_b] = times.map(|time| time.map(|it| it.as_secs_f64()));
        let diff = json!({
            "live_bytes_a": a, "live_bytes_b": b, "net_bytes": net, "seconds_a": seconds_a, "seconds_b": seconds_b,
            "sites": listing.json(&sites), "owners": owners,
        });
        return output::print_json("heaptally-diff", diff);
    }
    let mut out = Lines::default();
    let [from_time, to_time] = [(times[0], from), (times[1], to.or(from))]
        .map(|(time, asked)| asked.and(time).map(|it| format!(" at {}", Elapsed(it))).unwrap_or_default());
    let (change, before, after) = (ByteChange(after - before), Bytes(before as u64), Bytes(after as u64));
    writeln!(out, "{change} live: from {before}{from_time} to {after}{to_time}");
    listing.write(&mut out, &sites, Lines::changed_site);
    owners.inspect(|owners| writeln!(out, "\nBy owner, in the newest answer of each\n{owners:.*}", listing.count));
    output::print(out)
}

/// By its end a program has freed what it leaked, which would hide the leak.
fn last_before_shutdown(recording: &Recording, symbols: &mut Store) -> Result<Snapshot> {
    let judged = recording.has_exited().then(|| recording::trend(recording, symbols).second_half).flatten();
    judged.map_or_else(|| Moment::End.of(recording, symbols), |(_, latest)| Ok(latest))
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
