//! Remembers the addresses of the process's first few blocks, for the retainers scan.
//!
//! The runtime allocates before `main`. So even a program that calls `track_retainers` on its first line has some
//! untracked blocks, and those may later hold pointers. The scan reads these address ranges, so that what they
//! point to is not reported as lost. Every call takes the cold path until the list is full. After that the list
//! costs nothing.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::counts::Source;

const MAX_BLOCKS: usize = 64;
const MAX_C_CALLS: usize = 10_000;

pub(super) static BLOCKS: [[AtomicUsize; 2]; MAX_BLOCKS] = [const { [const { AtomicUsize::new(0) }; 2] }; MAX_BLOCKS];
static COUNT: AtomicUsize = AtomicUsize::new(0);
static C_CALLS: AtomicUsize = AtomicUsize::new(0);

/// Notes an untracked block if it is Rust's, and returns whether the list is still being filled.
#[inline]
pub(super) fn note(source: Source, address: usize, size: usize) -> bool {
    if source == Source::C {
        // A program that is mostly C might never fill the list.
        return COUNT.load(Relaxed) < MAX_BLOCKS && C_CALLS.fetch_add(1, Relaxed) < MAX_C_CALLS;
    }
    let entry = (COUNT.load(Relaxed) < MAX_BLOCKS).then(|| BLOCKS.get(COUNT.fetch_add(1, Relaxed))).flatten();
    if let Some([start, len]) = entry {
        start.store(address, Relaxed);
        len.store(size, Relaxed);
    }
    entry.is_some()
}

/// Forgets an untracked block that is freed, and returns whether the list is still being filled.
#[inline]
pub(super) fn forget(address: usize) -> bool {
    let noted = BLOCKS.get(..COUNT.load(Relaxed)).filter(|noted| noted.len() < MAX_BLOCKS);
    for [_, len] in noted.into_iter().flatten().filter(|[start, _]| start.load(Relaxed) == address) {
        len.store(0, Relaxed);
    }
    noted.is_some() && C_CALLS.load(Relaxed) < MAX_C_CALLS
}

/// The address range of each block in the list. The range of a block that is known to be freed is empty.
pub(crate) fn ranges() -> impl Iterator<Item = Range<usize>> {
    let noted = BLOCKS.iter().take(COUNT.load(Relaxed)).map(|entry| entry.each_ref().map(|word| word.load(Relaxed)));
    noted.map(|[start, len]| start..start + len)
}
