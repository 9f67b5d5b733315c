//! Reports, verdicts, sites and suspects as JSON. These are written and never read.

use std::io::{self, Write};
use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::document::{DeviceDoc, MemberDoc, OverheadDoc, StatsDoc, all_into};
use super::versioned::Versioned;
use crate::analysis::{AgeBin, Growth, Listing, Outcome, PartVerdict, Report, Suspect, Verdict};
use crate::engine::{Source, guarded};
use crate::export::emit;
use crate::model::{Estimate, Part, Resident, Site, TagTotal, TensorInfo};
use crate::symbols::Frame;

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

fn site_json(site: &Site) -> Value {
    json!({
        "live_bytes": estimate(site.live_bytes()),
        "live_blocks": estimate(site.live_blocks()),
        "allocated_bytes": estimate(site.allocated_bytes()),
        "allocated_blocks": estimate(site.allocated_blocks()),
        "temporaries": site.temporaries().map(estimate),
        "reallocs": site.reallocs().map(estimate),
        "copied_bytes": site.copied_bytes().map(estimate),
        "usual_size": site.usual_size(),
        "mean_lifetime_seconds": site.mean_lifetime().map(estimate),
        "type": site.type_name(),
        "oldest_seconds": site.oldest_age().map(|age| age.as_secs_f64()),
        "tensors": Value::from_iter(site.tensors().iter().map(tensor)),
        "location": site.stack.headline().map(frame),
        "source": if site.source() == Source::C { "C" } else { "Rust" },
        "c_function": site.c_function().map(frame),
        "frames": Value::from_iter(site.frames().iter().map(frame)),
    })
}

/// A suspect serialises as it appears in a `heaptally-report` document.
impl Serialize for Suspect {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (rate, external) = (self.bytes_per_second(), self.is_external());
        guarded(|_| json!({ "bytes_per_second": estimate(rate), "external": external, "site": self.site(), "parts": self.parts() }))
            .serialize(serializer)
    }
}

/// A verdict serialises as it appears in a `heaptally-report` document, where the suspects stand beside it.
impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let outcome = match self.outcome {
            Outcome::Growing => "growing",
            Outcome::GrewUntilShutdown => "grew_until_shutdown",
            Outcome::LevelledOff => "levelled_off",
            Outcome::Freed => "freed",
            Outcome::Steady => "steady",
            Outcome::TooEarly => "too_early",
        };
        let growth =
            |it: Growth| json!({ "bytes_per_second": it.bytes_per_second, "since_seconds": it.since.as_secs_f64() });
        let part = |it: &PartVerdict| {
            json!({
                "name": it.part.name(),
                "bytes": it.bytes,
                "growth": it.growth.map(growth),
                "member": it.member.clone().map(MemberDoc::from),
                "burst": it.burst,
                "survivors": it.survivors,
            })
        };
        let value = guarded(|_| {
            json!({
                "outcome": outcome,
                "heap": self.heap.map(growth),
                "explained_share": self.explained_share(),
                "outside_heap": self.outside_heap.map(growth),
                "resident": self.resident,
                "parts": Value::from_iter(self.parts.iter().map(part)),
                "seconds_to_limit": self.time_to_limit.map(|(_, time)| time.as_secs_f64()),
            })
        });
        value.serialize(serializer)
    }
}

/// Resident memory serialises as it appears in a verdict: a list of the parts, each with its members.
impl Serialize for Resident {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let part = |&part: &Part| {
            let members = Vec::from_iter(self.members(part).cloned().map(MemberDoc::from));
            json!({ "name": part.name(), "bytes": self.bytes(part), "members": members })
        };
        guarded(|_| Value::from_iter(Part::ALL.iter().map(part))).serialize(serializer)
    }
}

/// A site serialises as it appears in a `heaptally-report` document, with its whole stack.
impl Serialize for Site {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        guarded(|_| site_json(self)).serialize(serializer)
    }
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
    json!({ "ages": Value::from_iter(listing.ages.iter().map(age_bin)), "details": listing.details })
}

fn report_json(report: &Report) -> Value {
    let tag = |tag: &TagTotal| json!({ "name": tag.name, "live_bytes": estimate(tag.live_bytes), "live_blocks": estimate(tag.live_blocks) });
    let fragmentation = report.fragmentation().map(|heap| {
        json!({
            "held_bytes": heap.held_bytes,
            "held_resident_bytes": heap.held_resident_bytes,
            "used_bytes": heap.used_bytes,
            "ratio": heap.ratio(),
        })
    });
    json!({
        "unix_ms": crate::export::since_epoch(report.snapshot().date).as_millis() as u64,
        "elapsed_seconds": report.elapsed().as_secs_f64(),
        "stats": StatsDoc::from(report.stats()),
        "overhead": OverheadDoc::from(report.snapshot().overhead()),
        "fragmentation": fragmentation,
        "resident_bytes": report.resident_bytes(),
        "growth_outside_heap": report.growth_outside_heap(),
        "suspects": report.suspects(),
        "verdict": report.verdict(),
        "ages": Value::from_iter(report.ages().iter().map(age_bin)),
        "details": report.details(),
        "tags": Value::from_iter(report.tags().iter().map(tag)),
        "devices": all_into::<_, DeviceDoc>(report.devices()),
        "external": listing(report.external()),
        "handles": listing(report.handles()),
    })
}

impl Report {
    /// Writes the report as one line of JSON. Its snapshot is left out.
    ///
    /// ```
    /// # use std::time::Duration;
    /// heaptally::install!();
    ///
    /// # fn main() -> std::io::Result<()> {
    /// let logger = heaptally::Logger::every(Duration::from_secs(10));
    /// logger.start(|report| drop(report.write_json(std::io::stdout())))?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// Those of `writer`.
    pub fn write_json(&self, writer: impl Write) -> io::Result<()> {
        emit(writer, |out, _| Versioned::new("heaptally-report", report_json(self)).write(out))
    }
}
