//! Reports, sites and suspects as JSON. These are written and never read.

use std::time::Duration;

use serde_json::{Value, json};

use super::document::{DeviceDoc, OverheadDoc, StatsDoc, all_into};
use crate::snapshot::{AgeBin, Estimate, Frame, Listing, Report, Site, Suspect, TagTotal, TensorInfo};

fn estimate(estimate: Estimate) -> Value {
    json!({ "value": estimate.value, "std_error": estimate.std_error })
}

fn frame(frame: &Frame) -> Value {
    json!({
        "function": frame.function(),
        "file": frame.file(),
        "line": frame.line(),
        "module": frame.module(),
        "offset": frame.offset(),
    })
}

fn tensor(tensor: &TensorInfo) -> Value {
    json!({ "name": tensor.name(), "shape": tensor.shape(), "dtype": tensor.dtype(), "device": tensor.device() })
}

fn list<T>(items: &[T], each: impl Fn(&T) -> Value) -> Value {
    items.iter().map(each).collect()
}

/// A site, with its whole stack.
pub fn site_json(site: &Site) -> Value {
    json!({
        "live_bytes": estimate(site.live_bytes()),
        "live_blocks": estimate(site.live_blocks()),
        "allocated_bytes": estimate(site.allocated_bytes()),
        "allocated_blocks": estimate(site.allocated_blocks()),
        "oldest_seconds": site.oldest_age().map(|age| age.as_secs_f64()),
        "tensors": list(site.tensors(), tensor),
        "location": site.stack.headline().map(frame),
        "frames": list(site.frames(), frame),
    })
}

/// A suspect, with its site.
pub fn suspect_json(suspect: &Suspect) -> Value {
    json!({
        "bytes_per_second": estimate(suspect.bytes_per_second()),
        "external": suspect.is_external(),
        "site": site_json(suspect.site()),
    })
}

fn age_bin(bin: &AgeBin) -> Value {
    json!({
        "from_seconds": bin.ages.start.as_secs_f64(),
        "to_seconds": (bin.ages.end != Duration::MAX).then_some(bin.ages.end.as_secs_f64()),
        "buffers": bin.buffers,
        "blocks": estimate(bin.blocks),
        "bytes": estimate(bin.bytes),
    })
}

fn listing(listing: &Listing) -> Value {
    json!({ "ages": list(&listing.ages, age_bin), "details": list(&listing.details, site_json) })
}

pub(super) fn report_json(report: &Report) -> Value {
    let tag = |tag: &TagTotal| json!({ "name": tag.name, "live_bytes": estimate(tag.live_bytes), "live_blocks": estimate(tag.live_blocks) });
    let fragmentation = report
        .fragmentation()
        .map(|heap| json!({ "held_bytes": heap.held_bytes, "used_bytes": heap.used_bytes, "ratio": heap.ratio() }));
    json!({
        "unix_ms": crate::export::since_epoch(report.snapshot().date).as_millis() as u64,
        "elapsed_seconds": report.elapsed().as_secs_f64(),
        "stats": StatsDoc::from(report.stats()),
        "overhead": OverheadDoc::from(report.snapshot().overhead()),
        "fragmentation": fragmentation,
        "resident_bytes": report.resident_bytes(),
        "growth_outside_heap": report.growth_outside_heap(),
        "suspects": list(report.suspects(), suspect_json),
        "ages": list(report.ages(), age_bin),
        "details": list(report.details(), site_json),
        "tags": list(&report.tags(), tag),
        "devices": all_into::<_, DeviceDoc>(report.devices()),
        "external": listing(report.external()),
        "handles": listing(report.handles()),
    })
}
