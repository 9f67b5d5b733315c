//! Gives the verdict on a recording.

use std::collections::HashSet;
use std::io;

use super::files::{Point, Reason};
use super::load::load_in_turn;
use super::read::{Recording, SnapshotFile};
use super::shutdown::last_before_shutdown;
use crate::analysis::{Judge, Outcome, Schedule, Total, Verdict};
use crate::engine::guarded;
use crate::model::Snapshot;
use crate::symbols::SymbolStore;

/// The least fall at the end that can be a shutdown: of the heap, and of the resident size.
const MIN_HEAP_FALL: u64 = 32 << 10;
const MIN_RESIDENT_FALL: u64 = 2 << 20;

/// The search for suspects in earlier snapshots only lowers the bar for a line that was found before. With more stacks than
/// this it takes long, and is left to the last.
const MANY_STACKS: usize = 20_000;

/// What a recording's snapshots and totals show together.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Trend {
    /// Whether memory kept growing, and where. It is reached as the [`Logger`](crate::Logger)'s is.
    pub verdict: Verdict,
    /// A snapshot from the middle of the run, and the last one before the program began to exit.
    pub second_half: Option<(Snapshot, Snapshot)>,
    /// The recording's last snapshot, if it is from after the program began to exit.
    pub after_shutdown: Option<Snapshot>,
    /// For each snapshot that could not be read, why not.
    pub skipped: Vec<String>,
}

impl Recording {
    /// Reads the snapshots one by one, and judges their growth.
    pub fn trend(&self, symbols: &mut SymbolStore) -> Trend {
        self.trend_with(symbols, &mut |_, _| {})
    }

    /// As [`trend`](Self::trend), and shows `visit` each of the [`snapshots`](Self::snapshots) that can be read, which
    /// saves reading them again.
    pub fn trend_with(&self, symbols: &mut SymbolStore, visit: &mut dyn FnMut(&SnapshotFile, &Snapshot)) -> Trend {
        guarded(|guard| {
            // A point with a damaged time would hold up all the later ones.
            let is_in_order =
                |&(index, point): &(usize, &Point)| self.points.get(index + 1).is_none_or(|next| point.ms <= next.ms);
            let points: Vec<Point> =
                self.points.iter().enumerate().filter(is_in_order).map(|(_, point)| *point).collect();
            let shutdown = |size: &dyn Fn(&Point) -> u64, min_fall: u64| {
                let index = last_before_shutdown(&points, size, min_fall).filter(|_| self.has_exited())?;
                Some(self.nanos_of(&points[index]))
            };
            let heap_until = shutdown(&|point| point.live, MIN_HEAP_FALL);
            let outside_until = shutdown(&|point| point.resident.unwrap_or(0), MIN_RESIDENT_FALL);
            let until = heap_until.unwrap_or(u64::MAX);

            let mut judge = Judge::new(Schedule::Recording, self.header.limit_bytes);
            let mut points = points.iter().take_while(|point| self.nanos_of(point) <= until).peekable();
            let (mut middle, mut latest, mut at_exit, mut own) = (None, None::<Snapshot>, None, 0);
            let mut push = |snapshot: Snapshot| {
                // Points of the first release lack our own memory. It may have doubled since the snapshot.
                own = snapshot.overhead.own_bytes.saturating_add(snapshot.overhead.symbol_bytes).saturating_mul(2);
                while let Some(point) = points.next_if(|point| self.nanos_of(point) <= snapshot.time) {
                    judge.push_total(self.total(point, own));
                }
                if !judge.remember(guard, &snapshot) {
                    latest.as_ref().inspect(|before| judge.search(guard, before));
                } else if snapshot.allocated.len() <= MANY_STACKS {
                    judge.search(guard, &snapshot);
                }
                let before = latest.replace(snapshot);
                middle =
                    before.filter(|it| middle.is_none() || self.time_of(it) <= self.duration() / 2).or(middle.take());
            };
            let (mut last_time, mut skipped) = (0, Vec::new());
            let mut if_whole =
                |read: io::Result<Option<Snapshot>>| read.map_err(|error| skipped.push(error.to_string())).ok()?;
            load_in_turn(guard, &self.snapshots, symbols, &mut |file, read| {
                match if_whole(read).inspect(|snapshot| guard.suspend(|| visit(file, snapshot))) {
                    // A point follows its snapshot, and its time is cut to milliseconds.
                    Some(snapshot)
                        if snapshot.time <= until.saturating_add(1_000_000)
                            && (file.reason != Reason::Exit || heap_until.is_none()) =>
                    {
                        last_time = snapshot.time;
                        push(snapshot);
                    }
                    snapshot => at_exit = snapshot.or(at_exit.take()),
                }
            });
            // A heap that grew until shutdown had its peak just before.
            if heap_until.is_some()
                && let Some(peak) = if_whole(self.peak(symbols)).filter(|peak| peak.time > last_time)
            {
                push(peak);
            }
            latest.as_ref().inspect(|latest| judge.search(guard, latest));
            points.for_each(|point| judge.push_total(self.total(point, own)));

            let mut verdict = judge.verdict(guard, outside_until.unwrap_or(u64::MAX));
            latest.as_ref().inspect(|now| verdict.explain_free_pages(guard, now, &mut || self.peak(symbols).ok()?));
            if self.has_exited() {
                verdict.time_to_limit = None;
            }
            if let Some((latest, at_exit)) = latest.as_ref().zip(at_exit.as_ref())
                && verdict.outcome == Outcome::Growing
                && was_freed(&verdict, latest, at_exit)
            {
                verdict.outcome = Outcome::GrewUntilShutdown;
            }
            Trend { verdict, second_half: middle.zip(latest), after_shutdown: at_exit, skipped }
        })
    }

    fn nanos_of(&self, point: &Point) -> u64 {
        self.header.started_clock_ns.saturating_add(point.ms.saturating_mul(1_000_000))
    }

    fn total(&self, point: &Point, own: u64) -> Total {
        let Point { live, peak, committed: held, c_live, parts, .. } = *point;
        let resident = point.anonymous.or(point.resident);
        Total { nanos: self.nanos_of(point), live, peak, held, resident, own: point.own.unwrap_or(own), c_live, parts }
    }
}

/// Whether the shutdown freed nearly all of what grew: the suspects' lines, or else the whole heap.
fn was_freed(verdict: &Verdict, before: &Snapshot, at_exit: &Snapshot) -> bool {
    let lines: HashSet<String> =
        verdict.suspects.iter().flat_map(|it| it.parts()).map(|it| it.stack.line_key()).collect();
    let held = |snapshot: &Snapshot| -> f64 {
        let on_lines = snapshot.sites().iter().filter(|site| lines.contains(&site.stack.line_key()));
        if lines.is_empty() { snapshot.bytes_in_use as f64 } else { on_lines.map(|site| site.live.bytes.value).sum() }
    };
    held(at_exit) < held(before) / 10.0
}
