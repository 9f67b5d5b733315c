//! What the page shows, as the `Page` type in `page/types.d.ts`.

use std::time::Duration;

use anyhow::Result;
use heaptally::export::recording::{Point, Reason, Recording};
use heaptally::text::{Bytes, Elapsed, Lines};
use heaptally::{Buffer, DeviceTotal, Part, Sampling, Snapshot, Source};
use serde_json::{Value, json};

use super::measures::Measures;
use super::{tables, verdict};
use crate::input::Heap;
use crate::moment::Moment;
use crate::source::Excerpts;
use crate::symbols::Store;
use crate::{progress, recording};

fn ms(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

pub fn of_recording(recording: &Recording, excerpts: &Excerpts, symbols: &mut Store) -> Result<Value> {
    let (mut measures, ms_of) = (Measures::default(), |snapshot: &Snapshot| ms(recording.time_of(snapshot)));
    let mut trend = recording::trend_with(recording, symbols, &mut |file, snapshot| {
        measures.add_snapshot(ms_of(snapshot), file.reason.name(), snapshot);
    });
    progress::say("making the page");
    let answers = recording::answers(recording);
    let verdict = verdict::of(recording, &trend, &answers, excerpts);
    let (growth, mut end, mut outside) = (trend.second_half.take(), trend.after_shutdown.take(), None);
    let growth = growth.map(|(middle, latest)| {
        let times = [ms_of(&middle), ms_of(&latest)];
        outside = [&latest, &middle].into_iter().find(|it| !it.is_peak()).map(Outside::of);
        end = end.take().or((!latest.is_peak()).then_some(latest));
        std::mem::forget(middle);
        times
    });
    let end = end.map_or_else(|| Moment::End.of(recording, symbols), Ok)?;
    let stored_peak = recording::if_whole(recording.peak(symbols));
    stored_peak.as_ref().inspect(|peak| measures.add_snapshot(ms_of(peak), "peak", peak));
    let outside = outside.unwrap_or_else(|| Outside::of(&end));
    let peak = stored_peak.as_ref().filter(|peak| peak.bytes_in_use() >= end.bytes_in_use()).unwrap_or(&end);

    measures.add_external(&outside.buffers);
    let mut page = details(peak, outside, &end);
    let (ended, date) = (recording::ending(recording), humantime::format_rfc3339_seconds(end.date()));
    let (pid, duration) = (recording.header.pid, Elapsed(recording.duration()));
    page["title"] = recording.header.program.as_str().into();
    page["subtitle"] = format!("Process {pid}, {duration} recorded up to {date}; it {ended}").into();
    page["facts"] =
        facts(recording::peak_bytes(recording), &end, recording.points.iter().filter_map(|point| point.resident).max());
    page["resident"] = trend.verdict.resident.as_ref().and_then(tables::resident).into();
    (page["verdict"], page["series"], page["growth"]) = (verdict, series(recording), json!(growth));
    page["scans"] = json!(Vec::from_iter(
        recording::titled_answer(recording, &answers).into_iter().chain(recording::titled_scans(recording))
    ));
    let heap = Heap::from(end);
    let lacks_parts = page["series"]["parts"].is_null().then_some("this recording lacks the parts of resident memory");
    page["lacks"] = heap.lack_of_churn().into_iter().chain(lacks_parts).collect();
    page["heap"] = measures.finish(&heap);
    // The command is about to exit, and freeing very many stacks takes a while.
    std::mem::forget((stored_peak, heap));
    Ok(page)
}

fn series(recording: &Recording) -> Value {
    let column = |value: &dyn Fn(&Point) -> Option<u64>| Vec::from_iter(recording.points.iter().map(value));
    let has_parts = recording.points.iter().any(|point| point.resident_in(Part::ALL[0]).is_some());
    let parts = Part::ALL.iter().map(|&part| (part.name(), column(&|point| point.resident_in(part))));
    json!({
        "ms": column(&|point| Some(point.ms)),
        "live": column(&|point| Some(point.live)),
        "committed": column(&|point| point.committed),
        "resident": column(&|point| point.resident),
        "parts": has_parts.then(|| Vec::from_iter(parts)),
        "limit": recording.header.limit_bytes,
    })
}

pub fn of_heap(name: &str, heap: &Heap) -> Value {
    let mut measures = Measures::default();
    let mut page = match heap {
        Heap::Snapshot(snapshot) => {
            measures.add_snapshot(0.0, Reason::Periodic.name(), snapshot);
            measures.add_external(snapshot.external());
            let mut page = details(snapshot, Outside::of(snapshot), snapshot);
            page["subtitle"] = format!("A snapshot of {}", humantime::format_rfc3339_seconds(snapshot.date())).into();
            page["facts"] = facts(snapshot.stats().peak_bytes_in_use, snapshot, None);
            page["resident"] = snapshot.resident().and_then(tables::resident).into();
            page
        }
        Heap::Profile(profile) => {
            measures.add_profile(heap.live_bytes() as u64, profile);
            json!({
                "subtitle": "A pprof heap profile",
                "facts": [["Live", Bytes(heap.live_bytes() as u64).to_string()], ["Stacks", profile.sites().len().to_string()]],
                "histograms": [],
                "tables": tables::labels(profile).into_iter().flatten().collect::<Value>(),
                "notes": [],
            })
        }
    };
    (page["title"], page["lacks"]) = (name.into(), heap.lack_of_churn().into_iter().collect());
    page["verdict"] =
        json!({ "state": "unknown", "text": "One moment cannot show growth; a recording can", "suspects": [] });
    page["heap"] = measures.finish(heap);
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
    buffers: Vec<Buffer>,
    devices: Vec<DeviceTotal>,
}

impl Outside {
    fn of(snapshot: &Snapshot) -> Self {
        let devices = snapshot.devices().iter().filter(|total| total.external).cloned().collect();
        Self { buffers: snapshot.external().to_vec(), devices }
    }
}

/// A peak snapshot has no external buffers, and only the last has the whole run's totals.
fn details(peak: &Snapshot, outside: Outside, end: &Snapshot) -> Value {
    let on_heap = peak.devices().iter().filter(|total| !total.external);
    let tables = [
        tables::tensors("Tensors", peak.buffers().iter()),
        tables::tensors("Buffers outside the heap", outside.buffers.iter()),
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
