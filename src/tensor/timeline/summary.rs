//! A timeline at one moment, as data and as text.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::{CriticalPath, Trace};
use crate::text::{self, ByteChange, Bytes, Count, Escaped};

/// What a [`Timeline`](super::Timeline) has recorded. `Display` prints the totals and a line for each node.
#[derive(Clone, Debug)]
pub struct Summary {
    pub(super) traces: Vec<Trace>,
    pub(super) open: Vec<Trace>,
    pub(super) refused: u64,
    pub(crate) thread_names: BTreeMap<u64, Option<String>>,
}

impl Summary {
    /// The nodes that have ended, in the order that they did.
    pub fn traces(&self) -> &[Trace] {
        &self.traces
    }

    /// The nodes that were started and not ended. They are in no total.
    pub fn open(&self) -> &[Trace] {
        &self.open
    }

    /// How many calls were refused with a [`TimelineError`](super::TimelineError).
    pub fn refused(&self) -> u64 {
        self.refused
    }

    /// The time from the first start to the last end.
    pub fn total(&self) -> Duration {
        let (start, end) =
            (self.traces.iter().map(|trace| trace.start).min(), self.traces.iter().map(|trace| trace.end).max());
        end.unwrap_or_default().saturating_sub(start.unwrap_or_default())
    }

    /// The node in which the heap was highest. Of nested nodes, it is the innermost.
    pub fn peak_node(&self) -> Option<&Trace> {
        // An inner node ends first, and of equals `max_by_key` takes the last.
        let allocating = self.traces.iter().rev().filter(|trace| trace.usage.is_some_and(|usage| usage.peak_bytes > 0));
        allocating.max_by_key(|trace| trace.peak_bytes_in_use())
    }
}

struct Millis(Duration);

impl fmt::Display for Millis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}ms", self.0.as_secs_f64() * 1e3)
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (start, end, duration) = (Millis(self.start), Millis(self.end), Millis(self.duration()));
        write!(f, "Node {}: {start} - {end} ({duration}) - {}", self.index, Escaped(&self.operation))?;
        self.usage.map_or(Ok(()), |usage| {
            write!(f, ", peak +{}, net {}", Bytes(usage.peak_bytes), ByteChange(usage.net_bytes as f64))
        })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::show(f, |out, _| {
            writeln!(out, "{} in {}", Count(self.traces.len() as u64, "node"), Millis(self.total()));
            match CriticalPath::of(&self.traces).map(|path| (Millis(path.duration), path.nodes.len() as u64)) {
                Ok((time, nodes)) => writeln!(out, "critical path: {time} over {}", Count(nodes, "node")),
                Err(error) => writeln!(out, "no critical path: {error}"),
            }
            if let Some((node, bytes)) = self.peak_node().and_then(|node| Some((node, node.peak_bytes_in_use()?))) {
                writeln!(out, "peak: {} in node {}, {}", Bytes(bytes), node.index, Escaped(&node.operation));
            }
            self.traces.iter().for_each(|trace| writeln!(out, "{trace}"));
            self.open.iter().for_each(|trace| writeln!(out, "{trace}, still open"));
            if self.refused > 0 {
                writeln!(out, "{} refused", Count(self.refused, "call"));
            }
        })
    }
}
