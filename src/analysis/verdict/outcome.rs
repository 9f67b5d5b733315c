//! A verdict, as data. `text::verdict` prints it.

use std::time::Duration;

use super::suspect::Suspect;
use crate::model::{Member, Part, Resident, Site};

/// What the heap has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It is still growing.
    Growing,
    /// It grew until the program freed it on its way out.
    GrewUntilShutdown,
    /// It grew, and then stayed at about that size.
    LevelledOff,
    /// It grew, and most of that was freed.
    Freed,
    /// It has stayed at about one size, or goes up and down.
    Steady,
    /// There is too little evidence yet. This is not an all-clear.
    #[default]
    TooEarly,
}

/// The growth of one of the process's exact totals.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Growth {
    /// How fast it grows.
    pub bytes_per_second: f64,
    /// When it began, as the time since the logger or the recording started.
    pub since: Duration,
}

/// A part of resident memory that keeps growing, or that stands far above the heap.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PartVerdict {
    /// Which part it is.
    pub part: Part,
    /// Its size at the last reading.
    pub bytes: u64,
    /// `None` if it is only large.
    pub growth: Option<Growth>,
    /// Its member that grows fastest, or else its largest.
    pub member: Option<Member>,
    /// For free pages: the line that has freed most since the peak, with what it freed.
    pub burst: Option<Site>,
    /// For free pages: the line of the small blocks from the time of that burst that are still live, if any is tracked.
    pub survivors: Option<Site>,
}

/// Whether memory keeps growing, and which code is responsible. `Display` prints it in a few sentences, without
/// the suspects. docs/verdicts.md explains the method.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Verdict {
    /// What the heap has done.
    pub outcome: Outcome,
    /// The code that keeps growing, fastest first. The heap can grow with no suspect, if too few of its blocks are
    /// tracked.
    pub suspects: Vec<Suspect>,
    /// The growth of the heap as a whole. A suspect can grow without it, under larger swings or in rare steps.
    pub heap: Option<Growth>,
    /// The growth of resident memory that the counters do not see, without the pages of files that the kernel can drop. `parts` tells where it is.
    pub outside_heap: Option<Growth>,
    /// The parts of resident memory that grow, fastest first, and then those that are only large.
    pub parts: Vec<PartVerdict>,
    /// Resident memory at the last reading, which for a recording is the last before the program began to exit.
    pub resident: Option<Resident>,
    /// What the allocator holds and is not resident, if that is large.
    pub(crate) idle_addresses: Option<u64>,
    /// The memory limit in bytes and the time until it is reached, if a limit is known and memory still grows.
    pub time_to_limit: Option<(u64, Duration)>,
    /// For a heap that levelled off or was freed, its highest size and when it got there.
    pub(crate) high: (u64, Duration),
}

impl Verdict {
    /// The share of the heap's growth that the suspects account for, from 0 to 1.
    pub fn explained_share(&self) -> Option<f64> {
        let on_heap = self.suspects.iter().filter(|suspect| !suspect.is_external());
        let explained = on_heap.fold(0.0, |sum, suspect| sum + suspect.bytes_per_second().value);
        Some((explained / self.heap?.bytes_per_second).clamp(0.0, 1.0))
    }

    /// Whether anything keeps growing or grew until shutdown, in the heap or outside it. The pages of
    /// files do not count if the kernel can drop them.
    pub fn has_growth(&self) -> bool {
        matches!(self.outcome, Outcome::Growing | Outcome::GrewUntilShutdown) || self.outside_heap.is_some()
    }
}
