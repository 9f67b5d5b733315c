//! One node of a timeline, and the ways in which a timeline can be misused.

use std::fmt;
use std::time::Duration;

use crate::scope::Usage;

/// One node of a [`Timeline`](super::Timeline).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Trace {
    /// Its number.
    pub index: usize,
    /// What it did.
    pub operation: String,
    /// When it started, from time zero.
    pub start: Duration,
    /// When it ended. For a node that is still open, when it was looked at.
    pub end: Duration,
    /// The nodes that it waited for.
    pub dependencies: Vec<usize>,
    /// The thread that started the node, as in [`ThreadStats::id`](crate::ThreadStats::id).
    pub thread_id: u64,
    /// What that thread allocated meanwhile. `None` if the node is open, or
    /// ended on another thread, or heaptally is not the global allocator.
    pub usage: Option<Usage>,
    /// The process's bytes in use at its start and at its end, if heaptally counts them.
    pub bytes_in_use: Option<[u64; 2]>,
}

impl Trace {
    /// How long it took.
    pub fn duration(&self) -> Duration {
        self.end.saturating_sub(self.start)
    }

    /// The heap at its start, plus the most that it added.
    pub fn peak_bytes_in_use(&self) -> Option<u64> {
        Some(self.bytes_in_use?[0] + self.usage?.peak_bytes)
    }
}

/// A call that a [`Timeline`](super::Timeline) refused. What it had recorded stays as it was.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimelineError {
    /// This node was ended, and is not open.
    NotOpen(usize),
    /// This index has been used since the timeline was started.
    Repeated(usize),
    /// The timeline has a million nodes.
    Full,
    /// Each of these nodes depends on the next, and the last on the first.
    Cycle(Vec<usize>),
}

impl fmt::Display for TimelineError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotOpen(index) => write!(f, "node {index} is not open"),
            Self::Repeated(index) => write!(f, "node {index} is already on the timeline"),
            Self::Full => write!(f, "the timeline is full at {MAX_NODES} nodes; `start` clears it"),
            Self::Cycle(nodes) => write!(f, "nodes {nodes:?} depend on each other in a cycle"),
        }
    }
}

/// A timeline that is never started again stops growing here.
pub(super) const MAX_NODES: usize = 1_000_000;

impl std::error::Error for TimelineError {}
