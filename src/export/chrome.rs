//! A timeline in Chrome's trace format, which Perfetto opens.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};

use crate::tensor::{Summary, Timeline, Trace};

impl Timeline {
    /// Writes the nodes as Chrome trace JSON, with the heap's bytes in use as a
    /// counter track. Open it in Perfetto.
    ///
    /// # Errors
    /// Those of `writer`.
    pub fn write_chrome_trace(&self, writer: impl Write) -> io::Result<()> {
        let trace = || json!({ "displayTimeUnit": "ms", "traceEvents": events(&self.summary()) });
        super::emit(writer, |out, _| Ok(serde_json::to_writer(out, &trace())?))
    }
}

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

fn events(summary: &Summary) -> Vec<Value> {
    let ended = summary.traces().iter().map(|trace| (trace, false));
    let mut nodes: Vec<(&Trace, bool)> = ended.chain(summary.open().iter().map(|trace| (trace, true))).collect();
    nodes.sort_by_key(|(trace, _)| (trace.start, Reverse(trace.end)));

    // The slices of a track must nest. A node that overlaps another goes to a
    // further track of its thread. Each track has the ends of its open slices.
    let mut tracks: BTreeMap<u64, Vec<(usize, Vec<Duration>)>> = BTreeMap::new();
    let (mut events, mut track_count) = (Vec::new(), 0);
    for (trace, is_open) in nodes {
        let tracks = tracks.entry(trace.thread_id).or_default();
        tracks.iter_mut().for_each(|(_, ends)| ends.retain(|&end| end > trace.start));
        let fits = tracks.iter().position(|(_, ends)| ends.last().is_none_or(|&end| trace.end <= end));
        let place = fits.unwrap_or_else(|| {
            track_count += 1;
            let name = summary.thread_names.get(&trace.thread_id).cloned().flatten();
            let args = json!({ "name": name.unwrap_or_else(|| format!("thread {}", trace.thread_id)) });
            events.push(json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": track_count + 1, "args": args }));
            tracks.push((track_count + 1, Vec::new()));
            tracks.len() - 1
        });
        tracks[place].1.push(trace.end);

        let mut args = json!({ "index": trace.index, "dependencies": trace.dependencies, "open": is_open });
        if let Some(usage) = trace.usage {
            args["allocations"] = usage.num_allocs.into();
            args["bytes_allocated"] = usage.bytes_allocated.into();
            args["peak_bytes"] = usage.peak_bytes.into();
            args["net_bytes"] = usage.net_bytes.into();
        }
        let (start, duration) = (micros(trace.start), micros(trace.duration()));
        events.push(json!({ "ph": "X", "name": trace.operation, "pid": 1, "tid": tracks[place].0, "ts": start, "dur": duration, "args": args }));
        let readings = [trace.start, trace.end].into_iter().zip(trace.bytes_in_use.into_iter().flatten());
        for (time, bytes) in readings.take(if is_open { 1 } else { 2 }) {
            events.push(json!({ "ph": "C", "name": "heap", "pid": 1, "ts": micros(time), "args": { "bytes": bytes } }));
        }
    }
    events
}
