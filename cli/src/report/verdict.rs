//! The verdict at the top of the page: what grows, how fast, how much it held and when, at which line, and who holds it.

use heaptally::export::recording::{Owners, Recording, Trend};
use heaptally::text::{Holding, SiteLocation};
use heaptally::{Frame, FrameKind, Outcome, Part, Site, Source, Suspect};
use indexmap::IndexSet;
use serde_json::{Value, json};

use crate::line::Line;
use crate::recording;
use crate::source::Excerpts;

const MAX_SUSPECTS: usize = 10;
const MAX_PARTS: usize = 6;
/// How many lines of source are shown on each side of a suspect's.
const MARGIN: usize = 2;

pub fn of(recording: &Recording, trend: &Trend, answers: &[Owners], excerpts: &Excerpts) -> Value {
    let (verdict, text) = (&trend.verdict, trend.verdict.to_string());
    let state = match verdict.outcome {
        _ if verdict.has_growth() => "bad",
        Outcome::TooEarly => "unknown",
        _ => "good",
    };
    let with_context = |it: &Suspect| {
        let (mut suspect, excerpt) = (suspect(it), excerpts.around(it.site(), MARGIN, recording));
        suspect["holder"] = recording::holder_of(answers, it).into();
        suspect["source"] =
            excerpt.map(|it| json!({ "lines": it.lines, "culprit": it.culprit, "isNewer": it.is_newer })).into();
        suspect
    };
    json!({
        "state": state,
        "text": text.lines().next(),
        "notes": text.lines().skip(1).collect::<Value>(),
        "suspects": verdict.suspects.iter().take(MAX_SUSPECTS).map(with_context).collect::<Value>(),
    })
}

fn suspect(suspect: &Suspect) -> Value {
    let (site, rate, parts) = (suspect.site(), suspect.bytes_per_second(), suspect.parts());
    let Line { name, place } = Line::of(site);
    let part = |site: &Site| format!("{} {}", Holding(site), SiteLocation(site));
    let is_shown = |frame: &&Frame| frame.kind() != FrameKind::Runtime;
    let heap = if site.source() == Source::C { Part::CHeap } else { Part::RustHeap };
    json!({
        "rate": rate.value,
        "about": rate.std_error > 0.0,
        "name": name,
        "place": place,
        "lines": Vec::from_iter(IndexSet::<String>::from_iter(parts.iter().map(|it| Line::of(it).key().to_owned()))),
        "heap": (!suspect.is_external()).then_some(heap.name()),
        "type": parts.first().and_then(Site::type_name).filter(|_| site.tensors().is_empty() && !suspect.is_external()),
        "held": site.live_bytes().value,
        "holding": Holding(site).to_string(),
        "callee": site.c_function().map(Frame::to_string),
        "parts": parts.iter().take(if parts.len() > 1 { MAX_PARTS } else { 0 }).map(part).collect::<Value>(),
        "stack": site.frames().iter().filter(is_shown).map(Frame::to_string).collect::<Value>(),
    })
}
