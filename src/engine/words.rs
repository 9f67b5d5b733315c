//! Reads the aligned words of many ranges of memory, with few system calls.
//!
//! This code runs inside the allocator and must not unwind.

use std::io;
use std::ops::Range;

use allocator_api2::vec::Vec;

use super::arena::Arena;
use crate::sys::{self, PAGE};

const WORD: usize = size_of::<usize>();
const WINDOW_BYTES: usize = 256 << 10;

/// Calls `visit` with a range's index, and the address and value of each word in it that is within
/// `wanted`. Ranges that rise and lie close are read together. What is not mapped is skipped.
pub(crate) fn each_word(
    count: usize,
    range: impl Fn(usize) -> Range<usize>,
    wanted: Range<usize>,
    mut visit: impl FnMut(usize, usize, usize),
) -> io::Result<()> {
    let mut window = Vec::new_in(Arena);
    let mut held = 0..0;
    for index in 0..count {
        let Range { start, end } = range(index);
        let (mut at, end) = (start.next_multiple_of(WORD), end / WORD * WORD);
        while at < end {
            if !held.contains(&at) {
                let (mut reach, mut next) = (end, index + 1);
                while next < count && reach - at < WINDOW_BYTES && range(next).start.wrapping_sub(reach) < PAGE {
                    (reach, next) = (range(next).end, next + 1);
                }
                let len = (reach - at).min(WINDOW_BYTES) / WORD;
                window.try_reserve(len.saturating_sub(window.len())).map_err(|_| io::ErrorKind::OutOfMemory)?;
                window.resize(len.max(window.len()), 0);
                held = at..at + WORD * sys::read_words(at, &mut window[..len])?;
                if held.is_empty() {
                    at = (at + 1).next_multiple_of(PAGE);
                    continue;
                }
            }
            let stop = end.min(held.end);
            let words = &window[(at - held.start) / WORD..(stop - held.start) / WORD];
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
