//! Where the process's first few blocks were.
//!
//! The runtime allocates before `main`, so even a program whose first line turns
//! tracking on has untracked blocks, which may come to hold pointers. A scan reads
//! these places in their stead. Every call takes the cold path until the list is full,
//! and none pays for it after that.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const MOST: usize = 64;

pub(super) static BLOCKS: [[AtomicUsize; 2]; MOST] = [const { [const { AtomicUsize::new(0) }; 2] }; MOST];
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Notes an untracked block, and returns whether there was room.
#[inline]
pub(super) fn note(address: usize, size: usize) -> bool {
    let place = (COUNT.load(Relaxed) < MOST).then(|| BLOCKS.get(COUNT.fetch_add(1, Relaxed))).flatten();
    if let Some([start, len]) = place {
        start.store(address, Relaxed);
        len.store(size, Relaxed);
    }
    place.is_some()
}

/// Forgets an untracked block that is freed, and returns whether the list is still being filled.
#[inline]
pub(super) fn forget(address: usize) -> bool {
    let noted = BLOCKS.get(..COUNT.load(Relaxed)).filter(|noted| noted.len() < MOST);
    for [_, len] in noted.into_iter().flatten().filter(|[start, _]| start.load(Relaxed) == address) {
        len.store(0, Relaxed);
    }
    noted.is_some()
}

/// One for each block that was noted: empty if it is known to be freed.
pub(crate) fn places() -> impl Iterator<Item = Range<usize>> {
    let noted = BLOCKS.iter().take(COUNT.load(Relaxed)).map(|place| place.each_ref().map(|word| word.load(Relaxed)));
    noted.map(|[start, len]| start..start + len)
}
