//! One scan, from reading the heap to its summary.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::blocks::Blocks;
use super::error::ScanError;
use super::found::{Doubt, Found, Retainers};
use super::graph::{Graph, NONE};
use super::places::Places;
use super::threads::Threads;
use super::{kinds, root_nodes, roots, summary, tracking};
use crate::engine::{self, RecursionGuard, guarded, quarantine};
use crate::sys::{self, Registers};
use crate::{allocator, capture, symbols};

/// Scans the heap, and says who keeps what alive. Other threads run on meanwhile.
///
/// ```
/// use std::sync::Mutex;
///
/// heaptally::install!();
///
/// static CACHE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
///
/// # #[cfg(not(target_os = "linux"))] fn main() {}
/// # #[cfg(target_os = "linux")]
/// # fn main() -> std::io::Result<()> {
/// heaptally::track_retainers();
/// CACHE.lock().unwrap().extend((0..100).map(|_| vec![0; 10_000]));
///
/// let held = heaptally::retainers()?;
/// assert_eq!(held.owners()[0].chain().holders()[0].name(), "static CACHE");
/// assert!(held.owners()[0].retained_bytes() >= 1_000_000);
/// println!("{held}");
/// # Ok(())
/// # }
/// ```
///
/// # Errors
/// If tracking is not on, or memory cannot be read safely: off Linux, or in a sandbox that forbids `process_vm_readv`.
// This is inlined so that the scanned part of the stack starts at the caller's own frame. A frame of ours would
// reuse the memory of functions that have returned, and its unwritten slots would still hold their pointers.
#[inline(always)]
pub fn retainers() -> io::Result<Retainers> {
    let caller = Registers::here();
    guarded(|guard| scan_from(guard, &caller))
}

/// As [`retainers`], without types and fields. The recorder uses this, so that a program need not link their reader.
#[cfg(feature = "record-lean")]
#[inline(always)]
pub(crate) fn untyped_retainers(guard: &RecursionGuard) -> io::Result<Retainers> {
    checked_scan(guard, &Registers::here(), |_, _, _, _| {})
}

/// Refines the kinds of the blocks, given the path of the module that contains heaptally.
type Refine = fn(&RecursionGuard, &str, &mut Blocks, &Places);

fn add_fields(_guard: &RecursionGuard, _path: &str, _blocks: &mut Blocks, _places: &Places) {
    #[cfg(all(target_os = "linux", not(miri)))]
    if let Some((fields, block_fields)) = super::typed::fields_of(_guard, _path, _blocks, _places) {
        _blocks.kinds = kinds::split(&_blocks.kinds, &mut _blocks.kind_of, &fields, &block_fields);
    }
}

/// Scans the heap. Of the calling thread's stack, only the part above `caller`'s stack pointer counts as a root.
#[inline(always)]
pub(crate) fn scan_from(guard: &RecursionGuard, caller: &Registers) -> io::Result<Retainers> {
    checked_scan(guard, caller, add_fields)
}

#[inline(never)]
fn checked_scan(guard: &RecursionGuard, caller: &Registers, refine: Refine) -> io::Result<Retainers> {
    allocator::require_installed()?;
    if !tracking::is_tracking() {
        return Err(ScanError::NotTracking.into());
    }
    let found = sys::read_words(std::ptr::from_ref(caller).addr(), &mut [0]).and_then(|_| scan(guard, caller, refine));
    symbols::release_debug_info(guard);
    Ok(Retainers(Arc::new(found.map_err(ScanError::Unreadable)?)))
}

fn scan(guard: &RecursionGuard, caller: &Registers, refine: Refine) -> io::Result<Found> {
    let modules = engine::without_fork(sys::module_data);
    let (threads, before) = (Threads::once_blocked()?, capture::stats());
    let (time, (mut blocks, sites)) = (sys::now(), Blocks::list(guard));
    let places = Places::of(guard, &modules, &threads, Some(caller))?;
    let roots = roots::find(&blocks, &places, &modules)?;
    let mut graph = Graph::with_capacity(blocks.len() + roots.len() + 100);
    let add_edge = |from, _, word| _ = blocks.find(word).map(|target| graph.add_edge(from, target));
    engine::for_each_word(blocks.len(), |index| blocks.range(index), blocks.span(), add_edge)?;
    graph.end_nodes(blocks.len());
    if graph.len().max(graph.edges()) >= NONE as usize / 2 {
        return Err(ScanError::TooLarge.into());
    }

    let was_still = threads.are_blocked() && Threads::now()? == threads && capture::stats() == before;
    let is_late = tracking::BEGAN_LATE.load(Relaxed) && before.blocks_in_use > blocks.len() as u64;
    let doubts = [
        is_late.then_some(Doubt::TrackingBeganLate),
        (!was_still).then_some(Doubt::ThreadsRan),
        (engine::DROPPED_BLOCKS.load(Relaxed) > 0).then_some(Doubt::BlocksDropped),
        (caller.stack_pointer == 0).then_some(Doubt::NoRegisters),
    ];
    let mut doubts: Vec<Doubt> = doubts.into_iter().flatten().collect();

    // Symbols are resolved only now, so that other threads had as little time as possible to change the heap.
    blocks.kinds = kinds::classify(sites, &mut blocks.kind_of);
    modules.iter().find(|module| module.is_ours).inspect(|ours| refine(guard, &ours.path, &mut blocks, &places));
    let root_nodes = root_nodes::add(&mut graph, roots, &blocks, doubts.is_empty());
    // Early reuse can give a block a false owner, but cannot make it look lost.
    doubts.extend(Some(quarantine::RELEASED_EARLY.load(Relaxed)).filter(|&count| count > 0).map(Doubt::ReusedEarly));
    Ok(Found { time, doubts, ..summary::summarise(guard, &graph, &root_nodes, &blocks) })
}
