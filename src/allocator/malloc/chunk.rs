//! Reads the header that glibc puts before each block.
//!
//! The word before a block has the size of its *chunk*, which is the block and that word, and three flags. A chunk with a
//! mapping of its own has a second word of overhead. Any other is followed by the next chunk's header, whose lowest flag
//! says that this one is in use.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::sys;

const WORD: usize = size_of::<usize>();
const PREVIOUS_IN_USE: usize = 1;
const IS_MAPPED: usize = 2;
const FLAGS: usize = 7;

/// On AArch64, a header may have another memory tag than its block.
pub(super) const IS_HEADER_READABLE: bool = cfg!(target_arch = "x86_64");

/// As `malloc_usable_size`, without a call.
///
/// # Safety
/// `block` is a live one of glibc's, and [`IS_HEADER_READABLE`] holds.
#[inline(always)]
pub(super) unsafe fn size_from_header(block: *mut u8) -> usize {
    // SAFETY: as the caller promises.
    usable_size(unsafe { header(block) })
}

/// As [`size_from_header`] in fewer instructions, unless the block has a mapping of its own.
///
/// # Safety
/// As that function.
#[inline(always)]
pub(super) unsafe fn size_unless_mapped(block: *mut u8) -> Option<usize> {
    // SAFETY: as the caller promises.
    Some(unsafe { header(block) }).filter(|header| header & IS_MAPPED == 0).map(usable_size)
}

/// # Safety
/// As [`size_from_header`].
#[inline(always)]
unsafe fn header(block: *mut u8) -> usize {
    // SAFETY: the header is mapped and aligned. The load is atomic, since a neighbour's free may change a flag.
    unsafe { AtomicUsize::from_ptr(block.cast::<usize>().sub(1)) }.load(Ordering::Relaxed)
}

/// The usable size of the block after this header.
#[inline(always)]
fn usable_size(header: usize) -> usize {
    (header & !FLAGS).wrapping_sub(if header & IS_MAPPED == 0 { WORD } else { 2 * WORD })
}

/// The usable size of the block at `address`, if there seems to be one that was asked for with a size of about `bytes`. Any
/// address may be given, since the kernel does the reading.
pub(crate) fn block_size_at(address: usize, bytes: usize) -> Option<usize> {
    /// glibc rounds up, and keeps a remainder that is too small to split off. libtorch and ONNX Runtime round up too.
    const MAX_SLACK: usize = 256;
    let word_at = |address: usize| {
        let mut word = [0];
        (sys::read_words(address, &mut word).ok()? == 1).then_some(word[0])
    };
    let header = word_at(address.checked_sub(WORD).filter(|_| address.is_multiple_of(2 * WORD))?)?;
    let size =
        Some(usable_size(header)).filter(|size| size.checked_sub(bytes).is_some_and(|slack| slack <= MAX_SLACK))?;
    let is_chunk = header & (WORD | IS_MAPPED) == 0 && word_at(address.checked_add(size)?)? & PREVIOUS_IN_USE != 0;
    is_chunk.then_some(size)
}
