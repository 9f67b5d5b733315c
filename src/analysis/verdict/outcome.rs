//! A verdict, as data. `text::verdict` prints it.

use std::time::Duration;

use super::suspect::Suspect;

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

/// Whether memory keeps growing, and which code is responsible. `Display` prints it in a sentence or two, without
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
    /// The growth of resident memory beyond what the Rust heap and heaptally hold. That is a leak in C code, threads
    /// that pile up, or memory that the allocator holds on to.
    pub outside_heap: Option<Growth>,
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

    /// Whether anything keeps growing or grew until shutdown, in the heap or outside it.
    pub fn has_growth(&self) -> bool {
        matches!(self.outcome, Outcome::Growing | Outcome::GrewUntilShutdown) || self.outside_heap.is_some()
    }
}
