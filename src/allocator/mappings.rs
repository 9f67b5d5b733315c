//! Tells which of the process's mappings are an allocator's.

use std::cell::Cell;
use std::ops::Range;

use super::detect::Kind;
use crate::engine::{Source, TABLE, early};
use crate::sys::{Mapping, PAGE};

/// The addresses that mimalloc asks the kernel for. Nothing else is placed there unless it asks too.
const MIMALLOC: Range<u64> = 2 << 40..30 << 40;

/// Each heap of a thread's arena in glibc reserves this much, at an address that is a multiple of it.
const ARENA_HEAP: usize = if usize::BITS < 64 { 1 << 20 } else { 64 << 20 };

/// For each mapping, whether it is of a Rust allocator other than the C library's. Such a mapping is at mimalloc's
/// addresses, or holds one of Rust's blocks.
pub(crate) fn rust_mappings(mappings: &[Mapping], kind: Kind) -> Vec<bool> {
    let is_plain = |mapping: &Mapping| mapping.is_writable && mapping.is_anonymous();
    let is_hinted =
        |it: &Mapping| kind == Kind::Mimalloc && is_plain(it) && MIMALLOC.contains(&(it.range.start as u64));
    let mut found = Vec::from_iter(mappings.iter().map(is_hinted));
    let marks = Cell::from_mut(&mut found[..]).as_slice_of_cells();
    let mark = |address: usize| {
        let index = mappings.partition_point(|mapping| mapping.range.end <= address);
        if mappings.get(index).is_some_and(|mapping| mapping.range.contains(&address) && is_plain(mapping)) {
            marks[index].set(true);
        }
    };
    if kind != Kind::Malloc {
        early::ranges().filter(|block| !block.is_empty()).for_each(|block| mark(block.start));
        TABLE.inspect_live(&|entry| _ = (entry.value.stack.source() == Source::Rust).then(|| mark(entry.address)));
    }
    found
}

/// For each mapping, whether it is glibc's main heap or is placed as the usable part of a thread arena's heap is.
pub(crate) fn glibc_mappings(mappings: &[Mapping]) -> Vec<bool> {
    let is_heap = |(index, mapping): (usize, &Mapping)| {
        // The rest of a heap's reservation follows it, with no access rights.
        let reserve = mappings.get(index + 1).filter(|next| next.range.start == mapping.range.end && !next.is_writable);
        let end = reserve.filter(|next| next.is_anonymous()).unwrap_or(mapping).range.end;
        let is_arena = mapping.is_anonymous() && (mapping.range.start | end).is_multiple_of(ARENA_HEAP);
        mapping.is_writable && (mapping.name == "[heap]" || is_arena && !MIMALLOC.contains(&(end as u64)))
    };
    mappings.iter().enumerate().map(is_heap).collect()
}

/// Whether a heap of a thread's arena can start with this word. It points to the arena, just past the header of its first heap.
pub(crate) fn is_arena_pointer(word: usize) -> bool {
    word > ARENA_HEAP && (1..=64).contains(&(word % ARENA_HEAP))
}

/// glibc gives a large block a mapping of its own. If a page that starts with this `header` can be the start of one,
/// returns its length. The first word is zero, and the second is the length with the flag 2.
pub(crate) fn mapped_chunk_size(header: [u8; 2 * size_of::<usize>()]) -> Option<usize> {
    let word = |bytes: Option<&[u8; size_of::<usize>()]>| bytes.copied().map(usize::from_ne_bytes);
    let (offset, size) = (word(header.first_chunk())?, word(header.last_chunk())?);
    (offset == 0 && size % PAGE == 2 && size > PAGE).then(|| size - 2)
}
