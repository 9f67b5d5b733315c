//! Finds what kept growing during a recording.

use std::io;

use super::files::Reason;
use super::read::Recording;
use crate::analysis::{History, Suspect};
use crate::engine::guarded;
use crate::model::Snapshot;
use crate::symbols::SymbolStore;

/// What a recording's periodic snapshots show together.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Trend {
    /// The lines that keep growing, fastest first. They are found as the [`Logger`](crate::Logger) finds them.
    pub suspects: Vec<Suspect>,
    /// Whether there were enough snapshots to name a suspect. If not, no suspects does not mean no leak.
    pub is_judged: bool,
    /// A snapshot from the middle of the run, and the last one before the program began to exit.
    pub second_half: Option<(Snapshot, Snapshot)>,
    /// In bytes per second, how fast resident size keeps growing beyond what the Rust heap explains.
    pub growth_outside_heap: Option<f64>,
}

impl Recording {
    /// Reads the periodic snapshots one by one, and judges their growth.
    pub fn trend(&self, symbols: &mut SymbolStore) -> io::Result<Trend> {
        const MIN_SNAPSHOTS: usize = 5;
        let (mut history, mut count, mut middle, mut latest) = (History::default(), 0, None, None::<Snapshot>);
        let mut periodic = self.snapshots.iter().filter(|file| file.reason == Reason::Periodic).peekable();
        guarded(|guard| {
            while let Some(file) = periodic.next() {
                let Some(snapshot) = file.load(symbols)? else { continue };
                // A program that is shutting down frees what it leaked too, so a last fall is ignored.
                let has_fallen = latest.as_ref().is_some_and(|before| snapshot.bytes_in_use < before.bytes_in_use);
                if periodic.peek().is_none() && self.has_exited() && has_fallen {
                    break;
                }
                history.push(guard, &snapshot);
                count += 1;
                let before = latest.replace(snapshot);
                middle = before.filter(|it| middle.is_none() || self.time_of(it) <= self.duration() / 2).or(middle);
            }
            Ok(Trend {
                suspects: latest.as_ref().map(|latest| history.suspects(guard, latest)).unwrap_or_default(),
                is_judged: count >= MIN_SNAPSHOTS,
                second_half: middle.zip(latest),
                growth_outside_heap: self.growth_outside_heap(),
            })
        })
    }

    /// The rate at which resident size less twice the heap's peak grew, if it did in each of the last three
    /// quarters of the run.
    fn growth_outside_heap(&self) -> Option<f64> {
        /// Resident size moves in steps of whole arenas, so smaller changes mean nothing.
        const MIN_STEP: f64 = 4.0 * 1024.0 * 1024.0;
        let end = self.points.last()?.ms;
        let unexplained = |quarter: u64| {
            let point = self.points.iter().find(|point| point.ms >= end / 4 * quarter)?;
            Some(point.resident? as f64 - 2.0 * point.peak as f64)
        };
        let levels = [unexplained(1)?, unexplained(2)?, unexplained(3)?, unexplained(4)?];
        let keeps_growing = levels.windows(2).all(|pair| pair[1] - pair[0] >= MIN_STEP);
        keeps_growing.then(|| (levels[3] - levels[0]) / (0.75 * end as f64 / 1e3))
    }
}
