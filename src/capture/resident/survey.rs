//! Counts the resident pages of each mapping, by what they are used for.

use std::ops::Range;

use super::stacks::Threads;
use crate::allocator::{self, Kind};
use crate::engine::{self, RecursionGuard, Source, TABLE, sampler};
use crate::model::{Part, sort_by_number};
use crate::sys::{self, Mapping, PageCount, Pages};

/// The start of one of glibc's blocks is looked for among the first 65,536 pages of a run of anonymous memory. A page that
/// must be read counts for many.
const MAX_PROBES: usize = 1 << 16;
const PROBES_A_READ: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    Part(Part),
    /// The small blocks and the free pages of Rust's allocator, if that is not glibc's.
    RustAllocator,
    /// The small blocks and the free pages of glibc's heaps.
    Glibc,
}

const ANONYMOUS: Use = Use::Part(Part::AnonymousMappings);

/// The pages of one mapping that have one use.
pub(super) struct Piece {
    pub(super) usage: Use,
    /// Its position in [`Survey::mappings`].
    pub(super) mapping: usize,
    pages: PageCount,
}

impl Piece {
    pub(super) fn bytes(&self) -> u64 {
        self.pages.bytes()
    }

    /// Whether most of it has no file on a disk behind it, so that the kernel cannot drop it.
    pub(super) fn is_memory_only(&self, mapping: &Mapping) -> bool {
        2 * self.pages.anonymous > self.bytes()
            || ["/memfd:", "/dev/shm/", "/SYSV"].iter().any(|it| mapping.name.starts_with(it))
    }
}

pub(super) struct Survey {
    pub(super) mappings: Vec<Mapping>,
    pub(super) pieces: Vec<Piece>,
    /// By source, the sizes of the large blocks. Their resident pages are among the pieces.
    pub(super) large_bytes: [u64; 2],
    pub(super) pages: Pages,
}

impl Survey {
    pub(super) fn take(guard: &RecursionGuard, kind: Kind, counts_c: bool, threads: &Threads) -> Option<Self> {
        let mut survey =
            Self { pages: Pages::open()?, mappings: sys::all_mappings(), pieces: Vec::new(), large_bytes: [0; 2] };
        let mut known = Vec::from_iter(engine::internal_ranges(guard).map(|range| (range, Part::Heaptally)));
        TABLE.for_each_live_where(
            |entry| entry.value.size >= sampler::LARGE,
            |engine::Entry { address, value: block, .. }| {
                survey.large_bytes[block.stack.source() as usize] += block.size as u64;
                let part = if block.stack.source() == Source::C { Part::CHeap } else { Part::RustHeap };
                known.push((address..address + block.size, part));
            },
        );
        sort_by_number(&mut known, |(range, _)| range.start as u64);
        for (index, usage) in uses(&survey.mappings, kind).into_iter().enumerate() {
            let Some(usage) = usage.map(|usage| survey.checked(index, usage)) else { continue };
            let Range { mut start, end } = survey.mappings[index].range;
            // The kernel joins a stack with the anonymous mapping above it, and glibc's large blocks with their neighbours.
            if let Some(top) = threads.top_of_stack(&survey.mappings, index).filter(|_| usage == ANONYMOUS) {
                survey.count(index, start..top, Use::Part(Part::ThreadStacks));
                start = top;
            }
            let unit = if usage == ANONYMOUS { sys::PAGE } else { 1 };
            let inside = known[known.partition_point(|(range, _)| range.end <= start)..].iter();
            for (range, part) in inside.take_while(|(range, _)| range.start < end) {
                let from = (range.start / unit * unit).max(start);
                survey.count_unknown(index, start..from, usage, counts_c);
                start = range.end.next_multiple_of(unit).clamp(from, end);
                survey.count(index, from..start, Use::Part(*part));
            }
            survey.count_unknown(index, start..end, usage, counts_c);
        }
        (!survey.pieces.is_empty()).then_some(survey)
    }

    /// Other mappings fill the gaps between glibc's heaps, and so come to lie as those do.
    fn checked(&mut self, index: usize, usage: Use) -> Use {
        let (Mapping { range, name, .. }, mut word) = (&self.mappings[index], [0; size_of::<usize>()]);
        if usage != Use::Glibc || name == "[heap]" {
            return usage;
        }
        let is_resident = self.pages.count(range.start..range.start + 1, range.end).bytes() > 0;
        let is_other = !is_resident
            || self.pages.read(range.start, &mut word) && !allocator::is_arena_pointer(usize::from_ne_bytes(word));
        if is_other { ANONYMOUS } else { usage }
    }

    /// Counts a range that has no tracked block. Unless C's blocks are tracked, it looks for those that have mappings
    /// of their own.
    fn count_unknown(&mut self, mapping: usize, range: Range<usize>, usage: Use, counts_c: bool) {
        let Range { mut start, end } = range;
        let (mut at, mut probes) = (start, if usage == ANONYMOUS && !counts_c { MAX_PROBES } else { 0 });
        while at < end && probes > 0 {
            let mut header = [0; 2 * size_of::<usize>()];
            let is_read = self.pages.count(at..at + 1, end).bytes() > 0 && self.pages.read(at, &mut header);
            // A block may have grown since the mappings were listed.
            match allocator::mapped_chunk_size(header)
                .filter(|&size| is_read && size / 2 <= end - at)
                .map(|it| it.min(end - at))
            {
                Some(size) => {
                    self.count(mapping, start..at, usage);
                    self.count(mapping, at..at + size, Use::Part(Part::CHeap));
                    (start, at) = (at + size, at + size);
                }
                None => {
                    (at, probes) =
                        (at + self.pages.page_size(), probes.saturating_sub(if is_read { PROBES_A_READ } else { 1 }))
                }
            }
        }
        self.count(mapping, start..end, usage);
    }

    fn count(&mut self, mapping: usize, range: Range<usize>, usage: Use) {
        let pages = self.pages.count(range, self.mappings[mapping].range.end);
        let mut earlier = self.pieces.iter_mut().rev().take_while(|piece| piece.mapping == mapping);
        match earlier.find(|piece| piece.usage == usage) {
            Some(Piece { pages: sum, .. }) => {
                sum.exclusive += pages.exclusive;
                sum.shared += pages.shared;
                sum.anonymous += pages.anonymous;
            }
            None if pages.bytes() == 0 => {}
            None => self.pieces.push(Piece { usage, mapping, pages }),
        }
    }

    /// Brings the sum between two readings of the kernel's figure. Returns the bytes that no piece accounts for.
    ///
    /// Anonymous memory that was only read shares the kernel's page of zeros, which is not part of the resident size.
    /// It looks like memory that is shared with a forked child, so an excess is taken from all shared pages alike.
    pub(super) fn fit(&mut self, least: u64, most: u64) -> u64 {
        let sum = |pieces: &[Piece]| pieces.iter().map(Piece::bytes).sum::<u64>();
        // Without `pagemap`, it is the files that are overcounted.
        for is_anonymous in [self.pages.has_pagemap(), !self.pages.has_pagemap()] {
            let excess = sum(&self.pieces).saturating_sub(most);
            let is_chosen = |piece: &&mut Piece| self.mappings[piece.mapping].name.starts_with('/') != is_anonymous;
            let mut doubtful = Vec::from_iter(self.pieces.iter_mut().filter(is_chosen).map(|it| &mut it.pages.shared));
            let whole: u64 = doubtful.iter().map(|bytes| **bytes).sum();
            let kept = whole.saturating_sub(excess) as f64 / whole.max(1) as f64;
            doubtful.iter_mut().for_each(|bytes| **bytes = (**bytes as f64 * kept) as u64);
        }
        least.saturating_sub(sum(&self.pieces))
    }
}

/// What each mapping is used for, apart from its stack and its large blocks. `None` if it adds nothing to resident size.
fn uses(mappings: &[Mapping], kind: Kind) -> Vec<Option<Use>> {
    let (of_rust, of_glibc) = (allocator::rust_mappings(mappings, kind), allocator::glibc_mappings(mappings));
    let programs =
        Vec::from_iter(mappings.iter().filter(|it| it.is_executable && !it.is_anonymous()).map(|it| &it.name));
    let usage = |(index, mapping): (usize, &Mapping)| match &*mapping.name {
        name if !mapping.is_readable || name.starts_with("/anon_hugepage") || name.starts_with("[v") => None,
        _ if of_glibc[index] => Some(Use::Glibc),
        _ if of_rust[index] => Some(Use::RustAllocator),
        "[stack]" => Some(Use::Part(Part::ThreadStacks)),
        name if !name.starts_with('/') || name.starts_with("/dev/zero") => Some(ANONYMOUS),
        _ => Some(Use::Part(if programs.contains(&&mapping.name) { Part::Code } else { Part::MappedFiles })),
    };
    mappings.iter().enumerate().map(usage).collect()
}
