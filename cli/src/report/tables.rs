//! The report's tables. Their figures are written here, so that they read as they do in a terminal.

use std::collections::HashMap;

use heaptally::export::Profile;
use heaptally::text::{ByteChange, Bytes, Elapsed, EstimatedBytes, MemberName};
use heaptally::{Buffer, DeviceTotal, Histogram, Part, Resident, ThreadStats};
use serde_json::{Value, json};

const MAX_ROWS: usize = 200;

/// A row's size, for its bar, and its cells.
type Row = (f64, Vec<String>);

/// Columns after the first `text_columns` hold figures. `None` if there is no row.
fn table(title: &str, columns: &[&str], text_columns: usize, mut rows: Vec<Row>) -> Option<Value> {
    rows.iter_mut().flat_map(|row| &mut row.1).filter(|cell| cell.is_empty()).for_each(|cell| cell.push('–'));
    rows.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    let hidden = rows.split_off(rows.len().min(MAX_ROWS)).len();
    (!rows.is_empty())
        .then(|| json!({ "title": title, "columns": columns, "text": text_columns, "rows": rows, "hidden": hidden }))
}

/// Labelled buffers, by name and device.
pub fn tensors<'a>(title: &str, buffers: impl Iterator<Item = &'a Buffer>) -> Option<Value> {
    let mut groups: HashMap<(&str, &str), Vec<&Buffer>> = HashMap::new();
    for (buffer, tensor) in buffers.filter_map(|buffer| Some((buffer, buffer.tensor()?))) {
        groups.entry((tensor.name(), tensor.device())).or_default().push(buffer);
    }
    let row = |((name, device), buffers): ((&str, &str), Vec<&Buffer>)| {
        let (bytes, largest) = (buffers.iter().map(|buffer| buffer.size() as f64).sum::<f64>(), buffers[0].tensor()?);
        let varies = if buffers.iter().all(|buffer| buffer.tensor() == Some(largest)) { "" } else { " and others" };
        let shape = format!("{}{:?}{varies}", largest.dtype(), largest.shape());
        let oldest = Elapsed(buffers.iter().map(|buffer| buffer.age()).max()?).to_string();
        Some((
            bytes,
            vec![name.into(), device.into(), shape, Bytes(bytes as u64).to_string(), buffers.len().to_string(), oldest],
        ))
    };
    table(
        title,
        &["Name", "Device", "Shape", "Bytes", "Count", "Oldest"],
        3,
        groups.into_iter().filter_map(row).collect(),
    )
}

pub fn devices<'a>(totals: impl Iterator<Item = &'a DeviceTotal>) -> Option<Value> {
    let row = |total: &DeviceTotal| {
        let place = if total.external { "outside the heap" } else { "on the heap" };
        let peak = total.peak_bytes.map_or(format!("at least {}", Bytes(total.bytes)), |it| Bytes(it).to_string());
        let cells =
            vec![total.device.clone(), place.into(), Bytes(total.bytes).to_string(), total.buffers.to_string(), peak];
        (total.bytes as f64, cells)
    };
    table("Devices", &["Device", "Where", "Bytes", "Count", "Peak"], 2, totals.map(row).collect())
}

pub fn tags(snapshot: &heaptally::Snapshot) -> Option<Value> {
    let row = |tag: heaptally::TagTotal| {
        (
            tag.live_bytes.value,
            vec![tag.name.to_string(), EstimatedBytes(tag.live_bytes.at_most(snapshot.bytes_in_use())).to_string()],
        )
    };
    table("Tags", &["Tag", "Live"], 1, snapshot.tags().into_iter().map(row).collect())
}

/// A pprof file has only the names of tags and tensors.
pub fn labels(profile: &Profile) -> [Option<Value>; 2] {
    let (mut tensors, mut tags) = (HashMap::<&str, f64>::new(), HashMap::<&str, f64>::new());
    for sample in profile.samples() {
        for (sums, name) in [(&mut tensors, sample.tensor().map(|it| it.name())), (&mut tags, sample.tag())] {
            name.inspect(|&name| *sums.entry(name).or_default() += sample.live_bytes().value);
        }
    }
    let row = |(name, bytes): (&str, f64)| (bytes, vec![name.to_owned(), Bytes(bytes as u64).to_string()]);
    [("Tensors", tensors), ("Tags", tags)]
        .map(|(title, sums)| table(title, &["Name", "Live"], 1, sums.into_iter().map(row).collect()))
}

pub fn resident(resident: &Resident) -> Option<Value> {
    const MAX_MEMBERS: usize = 3;
    let row = |&part: &Part| {
        let member = |member| format!("{}: {}", MemberName(part, member), Bytes(member.bytes));
        let (bytes, members) =
            (resident.bytes(part), Vec::from_iter(resident.members(part).take(MAX_MEMBERS).map(member)));
        (bytes as f64, vec![part.name().to_owned(), members.join("; "), Bytes(bytes).to_string()])
    };
    let title = format!("Resident memory: {}", Bytes(resident.total()));
    table(&title, &["Part", "Largest members", "Bytes"], 2, Part::ALL.iter().map(row).collect())
}

pub fn threads(threads: &[ThreadStats]) -> Option<Value> {
    let row = |thread: &ThreadStats| {
        let who = thread.id.map_or_else(|| format!("{} exited", thread.threads), |id| id.to_string());
        let figures = [
            Bytes(thread.bytes_allocated).to_string(),
            thread.num_allocs.to_string(),
            ByteChange(thread.net_bytes as f64).to_string(),
        ];
        (
            thread.bytes_allocated as f64,
            [thread.name.as_deref().unwrap_or("(no name)").to_owned(), who].into_iter().chain(figures).collect(),
        )
    };
    let rows = threads.iter().filter(|thread| thread.num_allocs > 0 || thread.num_frees > 0).map(row).collect();
    table("Threads", &["Name", "Id", "Allocated", "Allocations", "Net"], 2, rows)
}

/// Sums weighted times into bins whose edges are round. `None` if there is none.
fn time_bins(title: &str, unit: &str, times: impl Iterator<Item = (u64, f64)>) -> Option<Value> {
    const SECONDS: [f64; 12] = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0, 60.0, 600.0, 3600.0, 86_400.0];
    let mut bins = [0.0; SECONDS.len() + 1];
    for (nanoseconds, weight) in times {
        bins[SECONDS.partition_point(|&edge| edge <= nanoseconds as f64 / 1e9)] += weight;
    }
    let (first, last) = (bins.iter().position(|&sum| sum > 0.0)?, bins.iter().rposition(|&sum| sum > 0.0)?);
    let edge = |index: usize| Elapsed(std::time::Duration::from_secs_f64(SECONDS[index]));
    let label = |index: usize| {
        if index < SECONDS.len() { format!("< {}", edge(index)) } else { format!("≥ {}", edge(index - 1)) }
    };
    let bins: Vec<(String, f64)> = (first..=last).map(|index| (label(index), bins[index])).collect();
    Some(json!({ "title": title, "unit": unit, "bins": bins }))
}

pub fn ages(buffers: &[Buffer]) -> Option<Value> {
    let bytes = |buffer: &Buffer| (buffer.age().as_nanos() as u64, buffer.size() as f64 * buffer.weight());
    time_bins("Live bytes by age", "bytes", buffers.iter().map(bytes))
}

pub fn lifetimes(lifetimes: &Histogram) -> Option<Value> {
    time_bins("Freed blocks by lifetime", "blocks", lifetimes.buckets().map(|(range, blocks)| (*range.start(), blocks)))
}
