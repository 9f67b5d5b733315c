//! Picks a snapshot from a recording, by a word or by a time.

use std::ffi::OsStr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValue, StringValueParser, TypedValueParser};
use heaptally::Snapshot;
use heaptally::export::SymbolStore;
use heaptally::export::recording::{Point, Reason, Recording, SnapshotFile};
use heaptally::text::{Bytes, Elapsed};

use crate::output::note;
use crate::recording::if_whole;
use crate::symbols::Store;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Peak,
    End,
    First,
    Limit,
    Request,
    /// The snapshot that is nearest to this time since the start.
    Time(Duration),
}

const WORDS: [(&str, Moment, &str); 5] = [
    ("peak", Moment::Peak, "When the most bytes were live"),
    ("end", Moment::End, "The newest snapshot: the one at exit, unless the program was killed"),
    ("first", Moment::First, "The first snapshot"),
    ("limit", Moment::Limit, "The last time that it crossed its limit"),
    ("request", Moment::Request, "The last snapshot that a signal or `dump` asked for"),
];

fn parse(text: String) -> Result<Moment, &'static str> {
    let text = text.trim().to_lowercase();
    if let Some(&(_, moment, _)) = WORDS.iter().find(|(word, ..)| *word == text) {
        return Ok(moment);
    }
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(&text).ok());
    time.map(Moment::Time).ok_or("expected a time such as `90s` or `1.5min`, or peak, end, first, limit or request")
}

/// Parses a moment, and lists its words for `--help` and for shells.
#[derive(Clone)]
pub struct MomentParser;

impl TypedValueParser for MomentParser {
    type Value = Moment;

    fn parse_ref(&self, command: &clap::Command, arg: Option<&clap::Arg>, text: &OsStr) -> Result<Moment, clap::Error> {
        StringValueParser::new().try_map(parse).parse_ref(command, arg, text)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(WORDS.iter().map(|&(word, _, help)| PossibleValue::new(word).help(help))))
    }
}

impl Moment {
    pub fn of(self, recording: &Recording, symbols: &mut Store) -> Result<Snapshot> {
        let only = match self {
            Self::Limit => Some(Reason::Limit),
            Self::Request => Some(Reason::Request),
            _ => None,
        };
        let mut files: Vec<&SnapshotFile> =
            recording.snapshots.iter().filter(|file| only.is_none_or(|only| only == file.reason)).collect();
        match self {
            Self::First => {}
            Self::Time(time) => nearest_first(&mut files, recording, time)?,
            _ => files.reverse(),
        }
        let mut snapshot = files.iter().find_map(|file| if_whole(file.load(symbols)));
        if self == Self::Peak {
            snapshot = peak_above(recording, snapshot.as_ref(), symbols).or(snapshot);
        }
        if let (Self::Time(time), Some(snapshot)) = (self, &snapshot) {
            note_if_unlike(recording, time, snapshot);
        }
        let kind = only.map(|reason| format!("`{}` ", reason.name())).unwrap_or_default();
        snapshot.with_context(|| format!("{} has no {kind}snapshot that can be read", recording.path.display()))
    }
}

fn nearest_first(files: &mut [&SnapshotFile], recording: &Recording, time: Duration) -> Result<()> {
    // The length is printed rounded, and the user may type that.
    if time > recording.duration() + recording.duration() / 20 + Duration::from_millis(1) {
        bail!(
            "{} is after the end of {}, which is {} long",
            Elapsed(time),
            recording.path.display(),
            Elapsed(recording.duration())
        );
    }
    files.sort_by_cached_key(|file| {
        let from_whole_file = || Some(recording.time_of(&file.load(&mut SymbolStore::new(())).ok()??));
        recording.time_of_file(file).or_else(from_whole_file).map_or(Duration::MAX, |own| own.abs_diff(time))
    });
    Ok(())
}

/// Warns if the totals show that the nearest snapshot has missed what the heap was like at `time`.
fn note_if_unlike(recording: &Recording, time: Duration, snapshot: &Snapshot) {
    let (taken, held) = (recording.time_of(snapshot), snapshot.bytes_in_use());
    let distance = |point: &&Point| Duration::from_millis(point.ms).abs_diff(time);
    let nearer =
        recording.points.iter().min_by_key(distance).filter(|point| 2 * distance(point) < taken.abs_diff(time));
    if let Some(point) = nearer.filter(|point| point.live.abs_diff(held) > held.max(point.live) / 4) {
        let (time, then, taken, held) = (Elapsed(time), Bytes(point.live), Elapsed(taken), Bytes(held));
        note(format_args!("the heap had {then} at {time}, but the nearest snapshot, at {taken}, has {held}"));
    }
}

/// The stored peak, unless the `last` snapshot is higher. That happens if a program was killed while it grew.
pub fn peak_above(recording: &Recording, last: Option<&Snapshot>, symbols: &mut Store) -> Option<Snapshot> {
    if_whole(recording.peak(symbols)).filter(|peak| last.is_none_or(|last| last.bytes_in_use() <= peak.bytes_in_use()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_taken_as_people_type_them_and_as_we_print_them() {
        for text in ["90s", " 90 s ", "90", "1.5min", "1m30s", "1 min 30 sec", "90S", "90000ms", "90000000µs", "0.025h"]
        {
            assert_eq!(parse(text.into()), Ok(Moment::Time(Duration::from_secs(90))), "{text}");
        }
        assert_eq!(parse("Peak".into()), Ok(Moment::Peak));
        assert!(["", "-1", "soon", "nan", "1e400", "5 parsecs"].iter().all(|&text| parse(text.into()).is_err()));
    }
}
