//! The file that Valgrind's viewer `dh_view.html` opens: version 2 of DHAT's format.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use heaptally::export::recording::Recording;
use heaptally::{Frame, FrameKind, Site, Snapshot};
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use crate::input::Heap;
use crate::moment::peak_above;
use crate::output::note;
use crate::symbols::Store;

/// The viewer calls blocks short-lived if their mean life is at most this many microseconds.
const SHORT_LIFE: u64 = 10;

/// What DHAT calls a program point. Each pair is bytes and blocks.
#[derive(Default)]
struct Point {
    total: [f64; 2],
    at_peak: [f64; 2],
    at_end: [f64; 2],
    /// The sum of the lives of all blocks, live ones too.
    seconds: f64,
}

/// The viewer refuses a file in which two points have the same frames, so points are found by their frames' text.
#[derive(Default)]
struct Points {
    texts: IndexSet<String>,
    numbers: HashMap<Frame, usize>,
    points: IndexMap<Vec<usize>, Point>,
}

impl Points {
    fn of(&mut self, frames: &[Frame]) -> &mut Point {
        // The viewer groups by the innermost frames, so of the standard library's only the outermost stays: `Vec::push`.
        let inside = frames.iter().position(|frame| frame.kind() != FrameKind::Runtime).unwrap_or(0);
        let number = |frame: &Frame| {
            // Number 0 is the root's.
            *self.numbers.entry(frame.clone()).or_insert_with(|| 1 + self.texts.insert_full(frame.to_string()).0)
        };
        let key = frames[inside.saturating_sub(1)..].iter().map(number).collect();
        self.points.entry(key).or_default()
    }
}

fn add(sum: &mut [f64; 2], [bytes, blocks]: [heaptally::Estimate; 2]) {
    *sum = [sum[0] + bytes.value, sum[1] + blocks.value];
}

fn live(site: &Site) -> [heaptally::Estimate; 2] {
    [site.live_bytes(), site.live_blocks()]
}

/// `end` is the heap at the moment that the file ends with.
pub fn document(path: &Path, end: &Heap, recording: Option<&Recording>, symbols: &mut Store) -> Value {
    let mut points = Points::default();
    for site in end.all_sites() {
        let (point, freed) = (points.of(site.frames()), site.allocated_blocks().value - site.live_blocks().value);
        add(&mut point.total, [site.allocated_bytes(), site.allocated_blocks()]);
        add(&mut point.at_end, live(site));
        point.seconds += site.mean_lifetime().map_or(0.0, |mean| mean.value * freed.max(0.0));
    }
    end.lack_of_churn().inspect(|lack| note(format_args!("{lack}. The viewer will show only totals")));
    let last = end.snapshot().filter(|snapshot| snapshot.has_churn());
    let peak = last.and_then(|last| peak_above(recording?, Some(last), symbols).filter(|it| it.date() <= last.date()));
    if let Some(last) = last {
        if peak.is_none() && last.share_of_peak() < 0.95 {
            note("the peak up to that moment is not on record, so t-gmax repeats t-end");
        }
        last.buffers().iter().for_each(|it| points.of(it.frames()).seconds += it.age().as_secs_f64() * it.weight());
        peak.as_ref().unwrap_or(last).sites().iter().for_each(|it| add(&mut points.of(it.frames()).at_peak, live(it)));
    }

    let micros = |snapshot: Option<&Snapshot>| {
        // Without a recording, the run is known to be as old as its oldest block.
        let oldest = |snapshot: &Snapshot| snapshot.buffers().iter().map(|buffer| buffer.age()).max();
        let time = snapshot.and_then(|it| recording.map(|recording| recording.time_of(it)).or_else(|| oldest(it)));
        time.unwrap_or(Duration::ZERO).as_micros().max(1) as u64
    };
    let point = |(frames, Point { total, at_peak, at_end, seconds }): (&Vec<usize>, &Point)| {
        // A point's own maximum is not recorded. It held at least this much.
        let one_block = [total[0] / total[1].max(1.0), total[1].min(1.0)];
        let most = [*at_peak, *at_end].into_iter().fold(one_block, |most, it| if it[0] > most[0] { it } else { most });
        let [[tb, tbk], [mb, mbk], [gb, gbk], [eb, ebk]] =
            [total, &most, at_peak, at_end].map(|it| it.map(|it| it.round() as u64));
        let tl = (seconds * 1e6).round();
        json!({ "tb": tb, "tbk": tbk, "tl": tl, "mb": mb, "mbk": mbk, "gb": gb, "gbk": gbk, "eb": eb, "ebk": ebk, "fs": frames })
    };
    json!({
        "dhatFileVersion": 2,
        "mode": "rust-heap",
        "verb": "Allocated",
        "bklt": last.is_some(),
        "bkacc": false,
        "tu": "µs",
        "Mtu": "s",
        "tuth": SHORT_LIFE,
        "cmd": recording.map_or_else(|| path.to_string_lossy(), |it| it.header.program.as_str().into()),
        "pid": recording.map_or(0, |it| it.header.pid),
        "tg": micros(peak.as_ref().or(end.snapshot())),
        "te": micros(end.snapshot()),
        "pps": points.points.iter().map(point).collect::<Value>(),
        "ftbl": std::iter::once("[root]".to_owned()).chain(points.texts).collect::<Value>(),
    })
}
