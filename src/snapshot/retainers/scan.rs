//! Turns tracking on, and reads the heap into a graph.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::graph::{Graph, NONE, Node};
use super::roots::{self, Threads};
use super::{Found, Retainers, anchor, kinds, summary};
use crate::engine::{self, StackNode, own, quarantine};
use crate::snapshot::text::Count;
use crate::snapshot::{self, Stack, TensorInfo};
use crate::sys::{self, Caller};
use crate::tally;

const NOT_TRACKING: &str = "retainers are not tracked: call `heaptally::track_retainers()` before the blocks of \
                            interest are allocated, or set HEAPTALLY_RETAINERS=1";

static TRACKING: AtomicBool = AtomicBool::new(false);
/// Whether there may be blocks from before tracking whose place is not known.
static IS_LATE: AtomicBool = AtomicBool::new(false);

pub(crate) fn is_tracking() -> bool {
    TRACKING.load(Ordering::Relaxed)
}

/// Use it inside `own`.
pub(super) fn start_tracking() {
    let Some(allocator) = tally::address() else { return };
    engine::without_fork(|| {
        if is_tracking() {
            return;
        }
        if let Some(ours) = sys::data_of_modules().iter().find(|module| module.is_ours) {
            let (anchor, locals) = (engine::anchors_here().thread_local, ours.thread_locals.clone());
            let thread_locals =
                locals.filter(|it| it.contains(&anchor)).map_or((0, 0), |it| (anchor - it.start, it.len()));
            quarantine::start(allocator, quarantine::Roots { statics: roots::statics_of(ours).leak(), thread_locals });
        }
        engine::force_all(true);
        let (stats, mut tracked) = (snapshot::stats(), 0);
        engine::each_live(|_| tracked += 1);
        IS_LATE.store(
            stats.num_allocs > engine::early::places().count() as u64 && stats.blocks_in_use > tracked,
            Ordering::Relaxed,
        );
        TRACKING.store(true, Ordering::Relaxed);
    });
}

const RUN: usize = 32;

/// The tracked blocks, in order of address.
pub(super) struct Blocks {
    starts: Vec<usize>,
    /// The first of each `RUN` starts, which stay in the cache when those do not.
    index: Vec<usize>,
    pub(super) sizes: Vec<usize>,
    pub(super) kinds: Vec<u32>,
}

type Origins = Vec<(Arc<Stack>, Option<TensorInfo>)>;

impl Blocks {
    /// Until symbols are resolved, a block's kind is its number among the origins.
    fn take() -> (Self, Origins) {
        let (mut origins, mut numbers) =
            (Origins::new(), HashMap::<(*const StackNode, Option<TensorInfo>), u32>::new());
        let mut all = Vec::with_capacity((snapshot::stats().blocks_in_use as usize).saturating_add(1000));
        engine::each_live(|engine::Entry { address, value: record, .. }| {
            let origin =
                numbers.entry((record.stack, record.label.map(TensorInfo))).or_insert_with_key(|(_, tensor)| {
                    origins.push((Arc::new(Stack::new(record.stack.addresses)), tensor.clone()));
                    origins.len() as u32 - 1
                });
            all.push((address, record.size, *origin));
        });
        all.sort_unstable_by_key(|&(address, ..)| address);
        let (starts, sizes, kinds): (Vec<usize>, _, _) = all.into_iter().collect();
        (Self { index: starts.iter().copied().step_by(RUN).collect(), starts, sizes, kinds }, origins)
    }

    pub(super) fn len(&self) -> usize {
        self.starts.len()
    }

    pub(super) fn range(&self, index: usize) -> Range<usize> {
        self.starts[index]..self.starts[index] + self.sizes[index]
    }

    pub(super) fn span(&self) -> Range<usize> {
        self.starts.first().map_or(0..0, |&start| start..self.range(self.len() - 1).end)
    }

    /// The block that `address` is in.
    pub(super) fn find(&self, address: usize) -> Option<Node> {
        let first = RUN * self.index.partition_point(|&start| start <= address).checked_sub(1)?;
        // Counted and not searched, so that the run's cache lines load together.
        let index = first + self.starts[first..].iter().take(RUN).filter(|&&start| start <= address).count() - 1;
        (address - self.starts[index] < self.sizes[index]).then_some(index as Node)
    }
}

/// Scans with the calling thread's stack from `caller` outwards.
#[inline(never)]
pub(crate) fn scan_from(caller: &Caller) -> io::Result<Retainers> {
    tally::require()?;
    if !is_tracking() {
        return Err(io::Error::other(NOT_TRACKING));
    }
    let unreadable = |error: io::Error| {
        io::Error::new(
            error.kind(),
            format!("cannot scan for retainers, since memory cannot be read through the kernel: {error}"),
        )
    };
    own(|| sys::read_words(std::ptr::from_ref(caller).addr(), &mut [0]).and_then(|_| scan(caller)).map_err(unreadable))
}

fn scan(caller: &Caller) -> io::Result<Retainers> {
    let modules = engine::without_fork(sys::data_of_modules);
    let (threads, before) = (Threads::when_settled()?, snapshot::stats());
    let (time, (mut blocks, origins)) = (sys::now(), Blocks::take());
    let roots = roots::find(&blocks, caller, &threads, &modules)?;
    let mut graph = Graph::with_capacity(blocks.len() + roots.len() + 100);
    engine::each_word(
        blocks.len(),
        |index| blocks.range(index),
        blocks.span(),
        |from, _, word| {
            if let Some(target) = blocks.find(word) {
                graph.add_edge(from, target);
            }
        },
    )?;
    graph.end_nodes(blocks.len());
    if graph.len().max(graph.edges()) >= NONE as usize / 2 {
        return Err(io::Error::other("the heap has more than two billion blocks or pointers"));
    }

    let was_still = threads.are_blocked() && Threads::now()? == threads && snapshot::stats() == before;
    let is_late = IS_LATE.load(Ordering::Relaxed) && before.blocks_in_use > blocks.len() as u64;
    let reasons = [
        (is_late, "tracking began late, so older blocks were not scanned; HEAPTALLY_RETAINERS=1 tracks from the start"),
        (!was_still, "other threads ran during the scan, and may have moved pointers"),
        (engine::dropped().0 > 0, "heaptally had no memory to track some blocks"),
        (caller.stack_pointer == 0, "registers cannot be read on this processor"),
    ];
    let mut doubts: Vec<String> =
        reasons.into_iter().filter(|(holds, _)| *holds).map(|(_, why)| why.to_owned()).collect();

    let (kinds, numbers) = kinds::sort(origins);
    blocks.kinds.iter_mut().for_each(|kind| *kind = numbers[*kind as usize]);
    let anchors = anchor::anchor(&mut graph, roots, &blocks, &kinds, doubts.is_empty());
    if let early @ 1.. = quarantine::released_early() {
        doubts.push(format!(
            "{} reused while stale pointers may remain, so sizes may be too low",
            Count(early, "freed block")
        ));
    }
    Ok(Retainers(Arc::new(Found { time, ..summary::summarise(&graph, &anchors, &blocks, &kinds, doubts) })))
}
