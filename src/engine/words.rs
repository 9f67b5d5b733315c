//! Reads the aligned words of many ranges of memory, with few system calls.
//!
//! This code runs inside the allocator and must not unwind.

use std::io;
use std::ops::Range;

use allocator_api2::vec::Vec;

use super::arena::Arena;
use crate::sys::{self, PAGE};

const WORD: usize = size_of::<usize>();
const BUFFER_BYTES: usize = 256 << 10;

/// Reads `count` address ranges, and calls `visit` for each word whose value lies in `wanted`. `visit` gets the
/// range's index, the word's address and its value. Neighbouring ranges in rising order are read with one system
/// call. Unmapped pages are skipped.
pub(crate) fn for_each_word(
    count: usize,
    range: impl Fn(usize) -> Range<usize>,
    wanted: Range<usize>,
    mut visit: impl FnMut(usize, usize, usize),
) -> io::Result<()> {
    let mut buffer = Vec::new_in(Arena);
    let mut loaded = 0..0;
    for index in 0..count {
        let Range { start, end } = range(index);
        let (mut at, end) = (start.next_multiple_of(WORD), end / WORD * WORD);
        while at < end {
            if !loaded.contains(&at) {
                let (mut read_to, mut next) = (end, index + 1);
                while next < count && read_to - at < BUFFER_BYTES && range(next).start.wrapping_sub(read_to) < PAGE {
                    (read_to, next) = (range(next).end, next + 1);
                }
                let len = (read_to - at).min(BUFFER_BYTES) / WORD;
                buffer.try_reserve(len.saturating_sub(buffer.len())).map_err(|_| io::ErrorKind::OutOfMemory)?;
                buffer.resize(len.max(buffer.len()), 0);
                loaded = at..at + WORD * sys::read_words(at, &mut buffer[..len])?;
                if loaded.is_empty() {
                    at = (at + 1).next_multiple_of(PAGE);
                    continue;
                }
            }
            let stop = end.min(loaded.end);
            let words = &buffer[(at - loaded.start) / WORD..(stop - loaded.start) / WORD];
            for &word in words {
                if word >= wanted.start && word < wanted.end {
                    visit(index, at, word);
                }
                at += WORD;
            }
        }
    }
    Ok(())
}
