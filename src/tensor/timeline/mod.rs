//! When each operation ran, what it waited for, and what it allocated.

mod path;
mod summary;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

pub use path::CriticalPath;
pub use summary::Summary;

use crate::engine::own;
use crate::scope::{Scope, Usage};
use crate::sys::lock;
use crate::{snapshot, sys, tally};

/// A timeline that is never started again stops growing here.
const MOST_NODES: usize = 1_000_000;

/// Records the operations (*nodes*) of a computation, on any threads, with their times and memory.
///
/// Clones share one record. Its own memory is in no figure.
///
/// ```
/// use heaptally::tensor::Timeline;
///
/// heaptally::install!();
///
/// # fn main() {
/// let timeline = Timeline::new();
/// let load = timeline.node("load", &[]);
/// let input = std::hint::black_box(vec![0_f32; 1000]);
/// let load = load.end().unwrap();
/// {
///     let _square = timeline.node("square", &[load.index]);
///     std::hint::black_box(vec![0_f32; input.len() * input.len()]);
/// }
/// let summary = timeline.summary();
/// assert_eq!(summary.peak_node().unwrap().operation, "square");
/// println!("{summary}");
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Timeline(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    zero: Instant,
    /// Counts the calls to `start`.
    epoch: u64,
    /// Each with the token that keeps its scope open.
    open: BTreeMap<usize, (Trace, Arc<()>)>,
    ended: Vec<Trace>,
    used: HashSet<usize>,
    next_index: usize,
    refused: u64,
    thread_names: BTreeMap<u64, Option<String>>,
    last_on_thread: HashMap<u64, usize>,
    /// The node that made each tensor.
    #[cfg(feature = "candle")]
    sources: HashMap<u64, usize>,
}

/// One node of a [`Timeline`].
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
    /// The thread that started it.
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

/// A call that a [`Timeline`] refused. What it had recorded stays as it was.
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
            Self::Full => write!(f, "the timeline is full at {MOST_NODES} nodes; `start` clears it"),
            Self::Cycle(nodes) => write!(f, "nodes {nodes:?} depend on each other in a cycle"),
        }
    }
}

impl std::error::Error for TimelineError {}

thread_local! {
    /// The scopes of the nodes that this thread started. A scope cannot leave its thread.
    static SCOPES: RefCell<Vec<(Weak<()>, Scope)>> = const { RefCell::new(Vec::new()) };
}

fn bytes_in_use() -> Option<u64> {
    tally::is_installed().then(|| snapshot::stats().bytes_in_use)
}

impl State {
    fn new(epoch: u64) -> Self {
        Self {
            zero: Instant::now(),
            epoch,
            open: BTreeMap::new(),
            ended: Vec::new(),
            used: HashSet::new(),
            next_index: 0,
            refused: 0,
            thread_names: BTreeMap::new(),
            last_on_thread: HashMap::new(),
            #[cfg(feature = "candle")]
            sources: HashMap::new(),
        }
    }

    fn start_node(&mut self, index: usize, operation: &str, dependencies: &[usize]) -> Result<(), TimelineError> {
        if self.used.len() >= MOST_NODES {
            return Err(TimelineError::Full);
        }
        if !self.used.insert(index) {
            return Err(TimelineError::Repeated(index));
        }
        let (thread, token, start, bytes) = (sys::thread_id(), Arc::new(()), self.zero.elapsed(), bytes_in_use());
        self.thread_names.entry(thread.into()).or_insert_with(|| sys::thread_name(thread));
        if bytes.is_some() {
            let _ = SCOPES.try_with(|scopes| {
                // Those of nodes that ended elsewhere, or were cleared.
                scopes.borrow_mut().retain(|(token, _)| token.strong_count() > 0);
                scopes.borrow_mut().push((Arc::downgrade(&token), Scope::start()));
            });
        }
        let trace = Trace {
            index,
            operation: operation.to_owned(),
            start,
            end: start,
            dependencies: dependencies.to_vec(),
            thread_id: thread.into(),
            usage: None,
            bytes_in_use: bytes.map(|bytes| [bytes; 2]),
        };
        self.open.insert(index, (trace, token));
        Ok(())
    }

    fn end_node(&mut self, index: usize) -> Result<Trace, TimelineError> {
        let (mut trace, token) = self.open.remove(&index).ok_or(TimelineError::NotOpen(index))?;
        trace.end = self.zero.elapsed();
        trace.bytes_in_use = trace.bytes_in_use.zip(bytes_in_use()).map(|([start, _], end)| [start, end]);
        let finish = |scopes: &RefCell<Vec<(Weak<()>, Scope)>>| {
            let place = scopes.borrow().iter().rposition(|(other, _)| other.as_ptr() == Arc::as_ptr(&token))?;
            Some(scopes.borrow_mut().remove(place).1.finish())
        };
        trace.usage = SCOPES.try_with(finish).ok().flatten();
        self.last_on_thread.insert(trace.thread_id, index);
        self.ended.push(trace.clone());
        Ok(trace)
    }
}

impl Default for Timeline {
    fn default() -> Self {
        own(|| Self(Arc::new(Mutex::new(State::new(0)))))
    }
}

impl Timeline {
    /// An empty timeline, whose time zero is now.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes now time zero, and forgets all nodes, open ones included.
    pub fn start(&self) {
        self.with(|state| *state = State::new(state.epoch + 1));
    }

    fn with<R>(&self, access: impl FnOnce(&mut State) -> R) -> R {
        own(|| access(&mut lock(&self.0)))
    }

    /// As `with`, and counts a refusal for the summary.
    fn attempt<R>(&self, change: impl FnOnce(&mut State) -> Result<R, TimelineError>) -> Result<R, TimelineError> {
        self.with(|state| change(state).inspect_err(|_| state.refused += 1))
    }

    /// Starts a node with an index of your choosing, which waited for `dependencies`.
    ///
    /// # Errors
    /// If the index has been used, or the timeline is full.
    pub fn node_start(&self, index: usize, operation: &str, dependencies: &[usize]) -> Result<(), TimelineError> {
        self.attempt(|state| state.start_node(index, operation, dependencies))
    }

    /// Ends a node, on any thread.
    ///
    /// # Errors
    /// If it is not open.
    pub fn node_end(&self, index: usize) -> Result<Trace, TimelineError> {
        self.attempt(|state| state.end_node(index))
    }

    /// Starts a node with the next free index. It ends when the guard is dropped.
    pub fn node(&self, operation: &str, dependencies: &[usize]) -> Node<'_> {
        self.with(|state| {
            while state.used.contains(&state.next_index) {
                state.next_index += 1;
            }
            let index = state.next_index;
            let started = state.start_node(index, operation, dependencies).inspect_err(|_| state.refused += 1);
            Node { timeline: self, index, epoch: started.ok().map(|()| state.epoch) }
        })
    }

    /// The nodes that have ended, in the order that they did.
    pub fn traces(&self) -> Vec<Trace> {
        self.with(|state| state.ended.clone())
    }

    /// The chain of dependent nodes that took longest. Dependencies on nodes
    /// that have not ended, or do not exist, are left out.
    ///
    /// # Errors
    /// If the dependencies have a cycle.
    pub fn critical_path(&self) -> Result<CriticalPath, TimelineError> {
        own(|| CriticalPath::of(&self.traces()))
    }

    /// All that has been recorded so far.
    pub fn summary(&self) -> Summary {
        self.with(|state| {
            let still_open = |(trace, _): &(Trace, Arc<()>)| Trace { end: state.zero.elapsed(), ..trace.clone() };
            let open = state.open.values().map(still_open).collect();
            Summary {
                traces: state.ended.clone(),
                open,
                refused: state.refused,
                thread_names: state.thread_names.clone(),
            }
        })
    }

    /// The node that made a tensor, or else the last that this thread ran.
    #[cfg(feature = "candle")]
    pub(super) fn source_of(&self, tensor: u64) -> Option<usize> {
        self.with(|state| {
            state.sources.get(&tensor).or_else(|| state.last_on_thread.get(&sys::thread_id().into())).copied()
        })
    }

    #[cfg(feature = "candle")]
    pub(super) fn set_source(&self, tensor: u64, node: &Node<'_>) {
        self.with(|state| (node.epoch == Some(state.epoch)).then(|| state.sources.insert(tensor, node.index)));
    }
}

/// An open node of a [`Timeline`], which ends when this is dropped.
#[derive(Debug)]
#[must_use = "the node ends when the guard is dropped"]
pub struct Node<'a> {
    timeline: &'a Timeline,
    index: usize,
    /// `None` if it has ended, or was refused.
    epoch: Option<u64>,
}

impl Node<'_> {
    /// Its index, for other nodes to depend on.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Ends it now. `None` if the timeline was full, or has been started again.
    pub fn end(mut self) -> Option<Trace> {
        self.finish()
    }

    fn finish(&mut self) -> Option<Trace> {
        let epoch = self.epoch.take()?;
        self.timeline.with(|state| (state.epoch == epoch).then(|| state.end_node(self.index).ok())?)
    }
}

impl Drop for Node<'_> {
    fn drop(&mut self) {
        self.finish();
    }
}
