//! What the newest snapshots say about each line.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use heaptally::export::recording::Recording;
use heaptally::text::{ByteChange, Escaped, EstimatedBytes, Lines};
use heaptally::{Estimate, Site};

use crate::line::Line;
use crate::moment::Moment;
use crate::rank::Rank;
use crate::recording;
use crate::symbols::Store;

/// Rates are measured over about this long, or over half of a shorter run.
const WINDOW: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Analysis {
    /// The times of the two snapshots that the rates are between. The sizes are those of the second.
    pub times: [Duration; 2],
    pub verdict: String,
    pub has_growth: bool,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub line: Line,
    pub site: Site,
    pub live: Estimate,
    /// These three are per second, and take two snapshots. An earlier release's recording lacks the temporaries.
    pub growth: Option<Estimate>,
    pub allocations: Option<Estimate>,
    pub temporaries: Option<Estimate>,
    pub is_suspect: bool,
    holder: Option<String>,
}

/// The figure that the rows are sorted by.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Live,
    Growth,
    Allocations,
    Temporaries,
}

/// Reads a recording again when it has a new snapshot or answer, but in at most half of the time.
#[derive(Default)]
pub struct Analyser {
    /// The newest snapshot, and when a file was last added.
    seen: Option<(Option<PathBuf>, Option<SystemTime>)>,
    rests_until: Option<Instant>,
}

impl Analyser {
    pub fn if_changed(&mut self, recording: &Recording, symbols: &mut Store) -> Option<Result<Analysis>> {
        let started = Instant::now();
        if self.rests_until.is_some_and(|until| started < until) && super::goes_on(recording) {
            return None;
        }
        let modified = recording.path.metadata().and_then(|folder| folder.modified()).ok();
        let newest = Some((recording.snapshots.last().map(|it| it.path.clone()), modified));
        if std::mem::replace(&mut self.seen, newest) == self.seen {
            return None;
        }
        let analysis = Analysis::of(recording, symbols);
        self.rests_until = Some(Instant::now() + started.elapsed());
        // A recorder makes a deleted folder anew, and has no snapshot there for a moment.
        let is_lasting =
            || Recording::open(&recording.path).is_ok_and(|now| !now.snapshots.is_empty() || !super::goes_on(&now));
        (analysis.is_ok() || is_lasting()).then_some(analysis)
    }
}

impl Analysis {
    fn of(recording: &Recording, symbols: &mut Store) -> Result<Self> {
        let (mut trend, answers) = (recording::trend(recording, symbols), recording::answers(recording));
        let latest = trend.second_half.take().map_or_else(|| Moment::End.of(recording, symbols), |(_, it)| Ok(it))?;
        let to = recording.time_of(&latest);
        let wanted = to.saturating_sub(WINDOW.min(to / 2));
        let file = recording.snapshots.iter().rfind(|it| recording.time_of_file(it).is_some_and(|time| time <= wanted));
        let earlier = file.and_then(|file| recording::if_whole(file.load(symbols)));
        let earlier = earlier.map_or_else(|| Moment::First.of(recording, symbols), Ok)?;
        symbols.symbolizer.check()?;
        let from = recording.time_of(&earlier);

        let key = |site: &Site| Line::of(site).key().to_owned();
        let by_key = |sites: &[Site]| {
            HashMap::<String, Site>::from_iter(Site::by_line(sites).into_iter().map(|it| (key(&it), it)))
        };
        let (before, changes) = (by_key(earlier.all_sites()), by_key(latest.diff(&earlier).sites()));
        let suspects = Vec::from_iter(
            trend.verdict.suspects.iter().map(|it| (it, HashSet::<String>::from_iter(it.parts().iter().map(key)))),
        );
        let rate = |mut change: Estimate| {
            let seconds = to.checked_sub(from).filter(|span| !span.is_zero())?.as_secs_f64();
            (change.value, change.std_error) = (change.value / seconds, change.std_error / seconds);
            Some(change)
        };
        let row = |site: Site| {
            let line = Line::of(&site);
            let rate_of = |rank: Rank| {
                let (mut now, then) = (rank.figure(&site), before.get(line.key()).map(|it| rank.figure(it)));
                now.value = (now.value - then.map_or(0.0, |then| then.value)).max(0.0);
                rate(now)
            };
            let suspect = suspects.iter().find(|(_, lines)| lines.contains(line.key())).map(|(suspect, _)| *suspect);
            Row {
                live: site.live_bytes().at_most(latest.bytes_in_use()),
                growth: rate(changes.get(line.key()).map(Site::live_bytes).unwrap_or_default()),
                allocations: rate_of(Rank::Allocations),
                temporaries: rate_of(Rank::Temporaries).filter(|_| latest.has_churn()),
                is_suspect: suspect.is_some(),
                holder: suspect.and_then(|suspect| recording::holder_of(&answers, suspect)),
                line,
                site,
            }
        };
        let rows = Site::by_line(latest.all_sites()).into_iter().map(row).collect();
        Ok(Self { times: [from, to], verdict: trend.verdict.to_string(), has_growth: trend.verdict.has_growth(), rows })
    }

    pub fn sort(&mut self, order: Order) {
        let figure = |row: &Row| match order {
            Order::Live => Some(row.live),
            Order::Growth => row.growth,
            Order::Allocations => row.allocations,
            Order::Temporaries => row.temporaries,
        };
        self.rows.sort_by(|a, b| figure(b).unwrap_or_default().value.total_cmp(&figure(a).unwrap_or_default().value));
    }
}

impl Row {
    /// Its live bytes, growth, allocations and temporaries, and then its line.
    pub fn cells(&self) -> [String; 5] {
        let about = |figure: Estimate| if figure.std_error > 0.0 && figure.value != 0.0 { "~" } else { "" };
        let count = |figure: Estimate| format!("{}{:.0}/s", about(figure), figure.value);
        [
            EstimatedBytes(self.live).to_string(),
            self.growth.map_or("unknown".into(), |it| format!("{}{}/s", about(it), ByteChange(it.value))),
            self.allocations.map_or("unknown".into(), count),
            self.temporaries.map_or("unknown".into(), count),
            format!("{} {}", Escaped(&self.line.name), Escaped(&self.line.place)),
        ]
    }

    /// What is known of it beside the figures, and then its stack.
    pub fn details(&self) -> String {
        let mut out = Lines::default();
        self.holder.as_ref().inspect(|holder| writeln!(out, "Held by {holder}"));
        self.site.tensors().first().inspect(|tensor| writeln!(out, "Tensor {tensor}"));
        self.site.advice().inspect(|advice| writeln!(out, "Try: {advice}"));
        out.stack(&self.site, false);
        Vec::from_iter(out.to_string().lines().map(str::trim_start)).join("\n")
    }
}
