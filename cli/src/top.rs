//! `heaptally top`, and the summary that `run` ends with.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use heaptally::export::recording::{Recording, Trend};
use heaptally::text::{Bytes, Count, Elapsed, InC, Lines};
use heaptally::{Outcome, Part, Resident, Sampling, Site, Snapshot, Verdict};
use serde_json::{Value, json};

use crate::input::{Heap, Sources, as_process, read_answer};
use crate::moment::{Moment, MomentParser};
use crate::rank::Rank;
use crate::source::Excerpts;
use crate::{output, recording};

#[derive(Args)]
pub struct Arguments {
    /// A recording, a folder of recordings, a snapshot, a pprof heap profile, or the id of a running process
    #[arg(value_name = "PATH|PID")]
    path: PathBuf,
    /// Which moment of a recording, or a time such as `90s` [default: peak by `live` and `type`, and otherwise end]
    #[arg(long, value_name = "MOMENT|TIME", value_parser = MomentParser)]
    at: Option<Moment>,
    /// What to rank by
    #[arg(long, value_enum, default_value = "live")]
    by: Rank,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    excerpts: Excerpts,
    #[command(flatten)]
    sources: Sources,
    /// With a pid: go ahead though the process has a seccomp filter
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
pub struct Listing {
    /// How many lines to list
    #[arg(short = 'n', long, default_value_t = 10)]
    pub count: usize,
    /// List each whole stack by itself, and not the sum for a line
    #[arg(long)]
    pub stacks: bool,
    /// With `--stacks`, show the frames of the standard library and of async runtimes too
    #[arg(long, requires = "stacks")]
    pub all_frames: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Listing {
    pub fn group(&self, sites: &[Site]) -> Vec<Site> {
        if self.stacks { sites.to_vec() } else { Site::by_line(sites) }
    }

    fn ranked(&self, heap: &Heap, by: Rank) -> Vec<Site> {
        by.sort(if by == Rank::Type && !self.stacks {
            Site::by_type(heap.all_sites())
        } else {
            self.group(heap.all_sites())
        })
    }

    pub fn json(&self, sites: &[Site]) -> Value {
        let with_advice = |site: &Site| {
            let mut row = json!(site);
            row["advice"] = site.advice().into();
            row
        };
        sites.iter().take(self.count).map(with_advice).collect()
    }

    /// `figures` writes what comes before a site's stack.
    pub fn write(&self, out: &mut Lines, sites: &[Site], figures: impl Fn(&mut Lines, &Site)) {
        for site in sites.iter().take(self.count) {
            figures(out, site);
            if self.stacks {
                out.stack(site, self.all_frames);
            }
        }
        if let Some(more @ 1..) = sites.len().checked_sub(self.count) {
            writeln!(out, "  and {}", Count(more as u64, if self.stacks { "more stack" } else { "more line" }));
        }
        out.missing_lines(sites);
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { path, at, by, listing, excerpts, sources, force } = arguments;
    let symbols = &mut sources.symbols()?;
    if let Some(answer) = read_answer(path)? {
        return output::print_answer(&answer, listing.count, listing.json);
    }
    let input = sources.open_or_ask(path, *at, *force, symbols)?;
    let heap = input.at(at.unwrap_or(if by.is_live() { Moment::Peak } else { Moment::End }), symbols)?;
    if let Some(lack) = heap.lack_of_churn().filter(|_| by.needs_churn()) {
        bail!("{lack}");
    }
    let run = input.recording().map(|it| (it, recording::trend(it, symbols)));
    let pid = as_process(path).filter(|_| run.is_none());
    symbols.symbolizer.check()?;
    let run = run.as_ref().map(|(recording, trend)| (*recording, trend));
    let whole_life = match &heap {
        Heap::Snapshot(snapshot) if pid.is_some() => Some(snapshot.verdict()),
        _ => None,
    };
    if !listing.json {
        pid.zip(whole_life)
            .map(|(pid, verdict)| output::print(whole_life_summary(pid, &verdict, listing)))
            .transpose()?;
        return output::print(summary(&heap, run, *by, listing, excerpts));
    }
    let recording = run.map(|(recording, trend)| {
        let answers = recording::answers(recording);
        json!({
            "path": recording.path.to_string_lossy(),
            "program": recording.header.program,
            "pid": recording.header.pid,
            "seconds": recording.duration().as_secs_f64(),
            "exited": recording.has_exited(),
            "running": recording.is_running().map(|is_locked| is_locked && !recording.has_exited()),
            "peak_bytes": recording::peak_bytes(recording),
            "snapshots": recording.snapshots.len(),
            "growth_outside_heap": trend.verdict.outside_heap.map(|growth| growth.bytes_per_second),
            "verdict": trend.verdict,
            "retainers": Vec::from_iter(recording::titled_scans(recording).into_iter().map(|(_, scan)| scan)),
            "owners": answers.last(),
            "held_by": Vec::from_iter(trend.verdict.suspects.iter().map(|it| recording::holder_of(&answers, it))),
        })
    });
    let suspects = run
        .map(|(_, trend)| &trend.verdict)
        .or(whole_life.as_ref())
        .filter(|it| it.outcome != Outcome::TooEarly)
        .map(|it| &it.suspects);
    let sites = listing.json(&listing.ranked(&heap, *by));
    let (resident, live_bytes) = (resident(&heap, run), heap.live_bytes() as i64);
    let seconds = run.zip(heap.snapshot()).map(|((recording, _), snapshot)| recording.time_of(snapshot).as_secs_f64());
    output::print_json(
        "heaptally-top",
        json!({ "recording": recording, "suspects": suspects, "seconds": seconds, "live_bytes": live_bytes, "resident": resident, "sites": sites }),
    )
}

/// The verdict's parts of resident memory, unless the heap is of an earlier moment.
fn resident<'a>(heap: &'a Heap, run: Option<(&Recording, &'a Trend)>) -> Option<&'a Resident> {
    let is_earlier = |&(recording, trend): &(&Recording, &Trend)| {
        heap.snapshot().is_some_and(|it| {
            !it.is_peak() && Some(recording.time_of(it)) < recording::time_of_verdict(recording, trend)
        })
    };
    run.filter(|run| !is_earlier(run))
        .map_or(heap.snapshot().and_then(Snapshot::resident), |(_, trend)| trend.verdict.resident.as_ref())
}

fn whole_life_summary(pid: u32, verdict: &Verdict, listing: &Listing) -> String {
    let out = &mut Lines::default();
    writeln!(out, "Process {pid}, judged by the ages of its live blocks\n");
    if verdict.suspects.is_empty() {
        let more =
            format!("A single buffer that grows, or a queue, shows only in a recording: `heaptally attach {pid}`");
        writeln!(out, "No line's blocks keep piling up. {more}");
    } else {
        writeln!(out, "{verdict}");
        verdict.suspects.iter().take(listing.count).for_each(|suspect| writeln!(out, "  {suspect}"));
        writeln!(out, "To see who holds it: heaptally owners {pid}");
    }
    format!("{out}\n")
}

pub fn summary(
    heap: &Heap,
    run: Option<(&Recording, &Trend)>,
    by: Rank,
    listing: &Listing,
    excerpts: &Excerpts,
) -> String {
    let (out, mut when) = (&mut Lines::default(), String::new());
    let answers = run.map(|(recording, _)| recording::answers(recording)).unwrap_or_default();
    run.inspect(|(recording, _)| writeln!(out, "{}\n", recording::headline(recording)));
    // Who asks about churn or types gets that list alone.
    let judged = run.filter(|_| matches!(by, Rank::Live | Rank::Allocated));
    if let Some((recording, trend)) = judged {
        writeln!(out, "{}", trend.verdict);
        if !trend.verdict.suspects.is_empty() && trend.verdict.parts.iter().any(|it| it.part != Part::RustHeap) {
            writeln!(out, "The lines that grow:");
        }
        for suspect in trend.verdict.suspects.iter().take(listing.count) {
            writeln!(out, "  {suspect}");
            recording::holder_of(&answers, suspect).inspect(|holder| writeln!(out, "      held by {holder}"));
            excerpts.around(suspect.site(), 1, recording).inspect(|excerpt| excerpt.write(out));
        }
        if let Some(time) = recording::time_of_verdict(recording, trend).filter(|_| !trend.verdict.suspects.is_empty())
        {
            writeln!(out, "  Those sizes are from {} into the run", Elapsed(time));
        }
        let has_holders = !answers.is_empty() || recording.scans().next().is_some();
        if cfg!(target_os = "linux") && !has_holders && trend.verdict.suspects.iter().any(|it| !it.is_external()) {
            let is_running = recording.is_running() == Some(true) && !recording.has_exited();
            let how = if is_running { format!("owners {}", recording.header.pid) } else { "run --owners".to_owned() };
            writeln!(out, "To see who holds it: heaptally {how}");
        }
        writeln!(out);
    }
    resident(heap, run).filter(|_| by == Rank::Live).inspect(|resident| writeln!(out, "{resident:#}\n"));
    if let Heap::Snapshot(snapshot) = heap {
        when += &InC(snapshot).to_string();
        when += if snapshot.is_peak() { " at the peak" } else { "" };
        when.extend(run.map(|(recording, _)| format!(", {} into the run", Elapsed(recording.time_of(snapshot)))));
    }
    let sites = listing.ranked(heap, by);
    if by.is_live() {
        writeln!(out, "{} live{when}", Bytes(heap.live_bytes() as u64));
        if let Heap::Snapshot(snapshot) = heap {
            if let Some((recording, _)) = run.filter(|_| snapshot.is_peak()) {
                explain_peak(out, recording, snapshot);
            }
            out.tags(snapshot);
            out.dropped(snapshot.overhead());
        }
    } else {
        let until = run.zip(heap.snapshot()).filter(|(_, snapshot)| !snapshot.is_peak());
        let until =
            until.map(|((recording, _), it)| format!(", up to {} into the run", Elapsed(recording.time_of(it))));
        writeln!(out, "{}{}", by.total(heap), until.unwrap_or_default());
    }
    listing.write(out, &sites, |out, site| by.write_row(out, site, heap.allocated_bytes()));
    if !by.is_live() {
        heap.lack_of_churn().inspect(|lack| writeln!(out, "note: {lack}"));
    }
    // Below a few dozen samples, the lines say little about the small blocks.
    if let Heap::Snapshot(snapshot) = heap
        && let Sampling::Every(bytes) = snapshot.sampling()
        && by == Rank::Live
        && (1..20_u64.saturating_mul(bytes)).contains(&snapshot.bytes_in_use())
    {
        writeln!(out, "  a heap this small has few sampled blocks; `run --sample all` tracks every one");
    }
    let answer = judged.and_then(|(recording, _)| recording::titled_answer(recording, &answers));
    for (title, scan) in
        answer.into_iter().chain(judged.iter().flat_map(|(recording, _)| recording::titled_scans(recording)))
    {
        writeln!(out, "\n{title}\n{scan:.*}", listing.count);
    }
    out.to_string()
}

/// Says why the snapshot of the peak has less than the peak in the headline, if the difference would show.
fn explain_peak(out: &mut Lines, recording: &Recording, snapshot: &Snapshot) {
    let peak = recording::peak_bytes(recording);
    if (snapshot.bytes_in_use() as f64) < 0.95 * peak as f64 {
        let why =
            "each thread adds to the shared total in steps of 32 KiB, and the stored peak is updated only now and then";
        writeln!(out, "  this is the nearest moment on record to the peak of {}: {why}", Bytes(peak));
    }
}
