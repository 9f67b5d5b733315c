//! Records the starts and ends of a timeline's nodes.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::trace::MAX_NODES;
use super::{CriticalPath, Summary, TimelineError, Trace};
use crate::engine::{GuardedMutex, guarded};
use crate::scope::Scope;
use crate::{allocator, capture, sys};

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
pub struct Timeline(Arc<GuardedMutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// Time zero, on the clock of `sys::now`.
    zero: u64,
    /// How many times `start` has been called. A `Node` from before the last call must not end a later node.
    epoch: u64,
    /// The open nodes. Each has a token that identifies its `Scope` in the starting thread's `SCOPES`.
    open: BTreeMap<usize, (Trace, Arc<()>)>,
    ended: Vec<Trace>,
    used: HashSet<usize>,
    next_index: usize,
    refused: u64,
    thread_names: BTreeMap<u64, Option<String>>,
    last_on_thread: HashMap<u64, usize>,
    /// The node that made each tensor, by a hash of the tensor's id.
    #[cfg(feature = "candle")]
    sources: HashMap<u64, usize>,
}

thread_local! {
    /// The scopes of the nodes that this thread started. A scope cannot leave its thread.
    static SCOPES: RefCell<Vec<(Weak<()>, Scope)>> = const { RefCell::new(Vec::new()) };
}

fn bytes_in_use() -> Option<u64> {
    allocator::is_installed().then(|| capture::stats().bytes_in_use)
}

impl State {
    fn new(epoch: u64) -> Self {
        Self { zero: sys::now(), epoch, ..Self::default() }
    }

    fn elapsed(&self) -> Duration {
        Duration::from_nanos(sys::now() - self.zero)
    }

    fn start_node(&mut self, index: usize, operation: &str, dependencies: &[usize]) -> Result<(), TimelineError> {
        if self.used.len() >= MAX_NODES {
            return Err(TimelineError::Full);
        }
        if !self.used.insert(index) {
            return Err(TimelineError::Repeated(index));
        }
        let (thread, token, start, bytes) = (sys::thread_id(), Arc::new(()), self.elapsed(), bytes_in_use());
        self.thread_names.entry(thread.into()).or_insert_with(|| sys::thread_name(thread));
        if bytes.is_some() {
            let _ = SCOPES.try_with(|scopes| {
                // Drop the scopes of nodes that another thread ended, or that `start` cleared.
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
        trace.end = self.elapsed();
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
        guarded(|_| Self(Arc::new(State::new(0).into())))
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
        self.0.with(|state, _| access(state))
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
        guarded(|_| CriticalPath::of(&self.traces()))
    }

    /// All that has been recorded so far.
    pub fn summary(&self) -> Summary {
        self.with(|state| {
            let still_open = |(trace, _): &(Trace, Arc<()>)| Trace { end: state.elapsed(), ..trace.clone() };
            let open = state.open.values().map(still_open).collect();
            let (traces, thread_names) = (state.ended.clone(), state.thread_names.clone());
            Summary { traces, open, refused: state.refused, thread_names }
        })
    }

    /// The node that made a tensor, or else the last that this thread ran.
    #[cfg(feature = "candle")]
    pub(in crate::tensor) fn source_of(&self, tensor: u64) -> Option<usize> {
        self.with(|state| {
            state.sources.get(&tensor).or_else(|| state.last_on_thread.get(&sys::thread_id().into())).copied()
        })
    }

    #[cfg(feature = "candle")]
    pub(in crate::tensor) fn set_source(&self, tensor: u64, node: &Node<'_>) {
        self.with(|state| (node.epoch == Some(state.epoch)).then(|| state.sources.insert(tensor, node.index)));
    }
}

/// An open node of a [`Timeline`], which ends when this is dropped.
#[derive(Debug)]
#[must_use = "the node ends when the guard is dropped"]
pub struct Node<'a> {
    timeline: &'a Timeline,
    index: usize,
    /// The timeline's epoch when the node started. `None` if the node has ended, or was refused.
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
