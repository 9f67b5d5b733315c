//! What the page shows, as the `Page` type in `page/types.d.ts`.

use anyhow::Result;
use heaptally::export::recording::{Point, Recording};
use heaptally::export::{Profile, Sample, Symbols};
use heaptally::text::{ByteChange, Bytes, Elapsed, Holding, Lines, SiteLocation};
use heaptally::{DeviceTotal, Frame, FrameKind, Outcome, Sampling, Site, Snapshot, Source, Suspect};
use serde_json::{Value, json};

use super::flame::{Tree, name_and_place};
use super::tables;
use crate::input::Heap;
use crate::recording::{self, Moment};
use crate::symbols::Store;
use crate::top::Rank;

const MAX_SUSPECTS: usize = 10;

/// One flame graph and its table. `whole` is the exact total, which the estimates are scaled down to if they exceed it.
fn view(
    tree: &mut Tree,
    name: &str,
    note: String,
    profile: &Profile,
    lines: Option<Value>,
    by: Rank,
    whole: u64,
) -> Value {
    let bytes = |sample: &Sample| if by == Rank::Live { sample.live_bytes() } else { sample.allocated_bytes() };
    let is_estimate = profile.samples().iter().any(|sample| bytes(sample).std_error > 0.0);
    let sum: f64 = profile.samples().iter().map(|sample| bytes(sample).value).sum();
    let scale = if is_estimate && sum > whole as f64 { whole as f64 / sum } else { 1.0 };
    let sizes = tree.add(profile, |sample| scale * bytes(sample).value);
    json!({ "name": name, "note": note, "sizes": sizes, "lines": lines })
}

fn allocations_view(tree: &mut Tree, profile: &Profile, sites: &[Site], whole: u64) -> Value {
    let lines = tables::lines(sites, Rank::Allocated, whole);
    view(tree, "All allocations", "Every byte allocated, freed or not".into(), profile, lines, Rank::Allocated, whole)
}

pub fn of_recording(recording: &Recording, symbols: &mut Store) -> Result<Value> {
    // With very many stacks each view is large, so they are made one at a time, and what they need is then dropped.
    let (mut trend, mut tree) = (recording::trend(recording, symbols), Tree::default());
    let when = |snapshot: &Snapshot| Elapsed(recording.time_of(snapshot));
    let (mut end, mut outside) = (trend.after_shutdown.take(), None);
    let growth = trend.second_half.take().map(|(middle, latest)| {
        let diff = latest.diff(&middle);
        let (from, to, change) = (when(&middle), when(&latest), ByteChange(diff.net_bytes() as f64));
        let (note, whole) =
            (format!("What grew from {from} to {to}, while the heap changed by {change}"), latest.bytes_in_use());
        let lines = tables::lines(diff.sites(), Rank::Live, whole);
        drop(diff);
        outside = Some(Outside::of(&latest));
        let [before, after] = [&middle, &latest].map(|snapshot| snapshot.profile(Symbols::Resolve));
        end = end.take().or((!latest.is_peak()).then_some(latest));
        view(&mut tree, "Growth", note, &after.diff(&before), lines, Rank::Live, whole)
    });
    let live_view =
        |tree: &mut Tree, name: &str, snapshot: &Snapshot, profile: &Profile, sites: &[Site], ending: &str| {
            let whole = snapshot.bytes_in_use();
            let note = format!("{} live, {} into the run{ending}", Bytes(whole), when(snapshot));
            view(tree, name, note, profile, tables::lines(sites, Rank::Live, whole), Rank::Live, whole)
        };
    let end = end.map_or_else(|| recording::snapshot_at(recording, Moment::End, symbols), Ok)?;
    let peak = recording::peak_above(recording, Some(&end), symbols).unwrap_or_else(|| end.clone());
    let at_peak = live_view(&mut tree, "At peak", &peak, &peak.profile(Symbols::Resolve), peak.sites(), "");
    let ending = if recording.has_exited() { ", as the program exited" } else { ", in the last snapshot" };
    let profile = end.profile(Symbols::Resolve);
    let at_end = live_view(&mut tree, "At end", &end, &profile, end.all_sites(), ending);
    let allocations = allocations_view(&mut tree, &profile, end.all_sites(), end.stats().bytes_allocated);
    let views = Vec::from_iter([at_peak, at_end].into_iter().chain(growth).chain([allocations]));
    drop(profile);

    let mut page = details(&peak, outside.unwrap_or_else(|| Outside::of(&end)), &end);
    let state = if trend.verdict.has_growth() {
        "bad"
    } else if trend.verdict.outcome != Outcome::TooEarly {
        "good"
    } else {
        "unknown"
    };
    let column = |value: fn(&Point) -> Option<u64>| recording.points.iter().map(value).collect::<Vec<Option<u64>>>();
    let ended = recording::ending(recording);
    let date = humantime::format_rfc3339_seconds(end.date());
    page["title"] = recording.header.program.as_str().into();
    page["subtitle"] = format!(
        "Process {}, {} recorded up to {date}; it {ended}",
        recording.header.pid,
        Elapsed(recording.duration())
    )
    .into();
    page["facts"] =
        facts(recording::peak_bytes(recording), &end, recording.points.iter().filter_map(|point| point.resident).max());
    let (verdict, answers) = (trend.verdict.to_string(), recording::answers(recording));
    page["resident"] = trend.verdict.resident.as_ref().and_then(tables::resident).into();
    page["verdict"] = json!({
        "state": state,
        "text": verdict.lines().next(),
        "notes": verdict.lines().skip(1).collect::<Value>(),
        "suspects": trend.verdict.suspects.iter().take(MAX_SUSPECTS).map(|it| suspect(it, recording::holder_of(&answers, it))).collect::<Value>(),
    });
    page["series"] = json!({
        "ms": column(|point| Some(point.ms)),
        "live": column(|point| Some(point.live)),
        "committed": column(|point| point.committed),
        "resident": column(|point| point.resident),
        "limit": recording.header.limit_bytes,
        "peak": [recording.time_of(&peak).as_millis() as u64, peak.bytes_in_use()],
    });
    page["scans"] = json!(Vec::from_iter(
        recording::titled_answer(recording, &answers).into_iter().chain(recording::titled_scans(recording))
    ));
    (page["views"], page["tree"]) = (views.into(), tree.into_json());
    // The command is about to exit, and freeing very many stacks takes a while.
    std::mem::forget((peak, end));
    Ok(page)
}

pub fn of_heap(name: &str, heap: &Heap) -> Value {
    let (profile, mut tree, live) = (heap.profile(), Tree::default(), Bytes(heap.live_bytes() as u64));
    let mut page = match heap {
        Heap::Snapshot(snapshot) => {
            let mut page = details(snapshot, Outside::of(snapshot), snapshot);
            page["subtitle"] = format!("A snapshot of {}", humantime::format_rfc3339_seconds(snapshot.date())).into();
            page["facts"] = facts(snapshot.stats().peak_bytes_in_use, snapshot, None);
            page["resident"] = snapshot.resident().and_then(tables::resident).into();
            page
        }
        Heap::Profile(profile) => json!({
            "subtitle": "A pprof heap profile",
            "facts": [["Live", live.to_string()], ["Stacks", profile.sites().len().to_string()]],
            "histograms": [],
            "tables": tables::labels(profile).into_iter().flatten().collect::<Value>(),
            "notes": [],
        }),
    };
    page["title"] = name.into();
    page["verdict"] =
        json!({ "state": "unknown", "text": "One moment cannot show growth; a recording can", "suspects": [] });
    let lines = tables::lines(heap.all_sites(), Rank::Live, live.0);
    page["views"] = json!([
        view(&mut tree, "Live", format!("{live} live"), &profile, lines, Rank::Live, live.0),
        allocations_view(&mut tree, &profile, heap.all_sites(), heap.allocated_bytes()),
    ]);
    page["tree"] = tree.into_json();
    page
}

fn facts(peak_bytes: u64, end: &Snapshot, most_resident: Option<u64>) -> Value {
    let stats = end.stats();
    let facts = [
        ("Peak", Some(Bytes(peak_bytes).to_string())),
        ("Live at end", Some(Bytes(end.bytes_in_use()).to_string())),
        ("Of that in C", stats.of(Source::C).map(|c| Bytes(c.net_bytes.max(0) as u64).to_string())),
        ("Most resident", most_resident.map(|bytes| Bytes(bytes).to_string())),
        ("Allocated", Some(Bytes(stats.bytes_allocated).to_string())),
        ("Allocations", Some(stats.num_allocs.to_string())),
    ];
    facts.into_iter().filter_map(|(name, value)| Some(json!([name, value?]))).collect()
}

/// What the page shows of the buffers outside the heap.
struct Outside {
    table: Option<Value>,
    devices: Vec<DeviceTotal>,
}

impl Outside {
    fn of(snapshot: &Snapshot) -> Self {
        let devices = snapshot.devices().iter().filter(|total| total.external).cloned().collect();
        Self { table: tables::tensors("Buffers outside the heap", snapshot.external().iter()), devices }
    }
}

/// A peak snapshot has no external buffers, and only the last has the whole run's totals.
fn details(peak: &Snapshot, outside: Outside, end: &Snapshot) -> Value {
    let on_heap = peak.devices().iter().filter(|total| !total.external);
    let tables = [
        tables::tensors("Tensors", peak.buffers().iter()),
        outside.table,
        tables::devices(on_heap.chain(&outside.devices)),
        tables::tags(peak),
        tables::threads(end.threads()),
    ];
    let mut notes = Lines::default();
    match end.sampling() {
        Sampling::All => writeln!(notes, "Every block was tracked, so all figures are exact."),
        Sampling::Every(bytes) => writeln!(
            notes,
            "Totals are exact. Small blocks were sampled once in {}, so figures marked ~ are estimates, with their standard error.",
            Bytes(bytes)
        ),
        _ => writeln!(notes, "Totals are exact. Sampling was off, so lines account only for large blocks and tensors."),
    }
    if !std::ptr::eq(peak, end) {
        writeln!(notes, "Ages, tensors and tags are those at the peak.");
    }
    notes.dropped(end.overhead());
    notes.missing_lines(peak.sites());
    let histograms = [tables::ages(peak.buffers()), tables::lifetimes(end.lifetimes())];
    json!({
        "histograms": histograms.into_iter().flatten().collect::<Value>(),
        "tables": tables.into_iter().flatten().collect::<Value>(),
        "notes": notes.to_string().lines().collect::<Value>(),
    })
}

fn suspect(suspect: &Suspect, holder: Option<String>) -> Value {
    let (site, rate) = (suspect.site(), suspect.bytes_per_second());
    let (name, place) = site.headline().map(name_and_place).unwrap_or_default();
    let part = |site: &Site| format!("{} {}", Holding(site), SiteLocation(site));
    let is_shown = |frame: &&Frame| frame.kind() != FrameKind::Runtime;
    json!({
        "rate": rate.value,
        "about": rate.std_error > 0.0,
        "name": name,
        "place": place,
        "holding": Holding(site).to_string(),
        "callee": site.c_function().map(Frame::to_string),
        "holder": holder,
        "parts": suspect.parts().iter().take(if suspect.parts().len() > 1 { 6 } else { 0 }).map(part).collect::<Value>(),
        "stack": site.frames().iter().filter(is_shown).map(Frame::to_string).collect::<Value>(),
    })
}
