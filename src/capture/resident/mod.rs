//! Splits resident memory into its parts.
//!
//! `survey` counts the resident pages of each mapping, by what they are used for. This file then divides the
//! allocators' pages between live blocks and free pages, by the counters. `stacks` finds out whose each stack is.

mod stacks;
mod survey;

use std::sync::atomic::Ordering::Relaxed;

use indexmap::IndexMap;

use super::counters::stats;
use crate::allocator::{self, Kind};
use crate::engine::{DISCARDED_PEAK, Entry, LiveBlock, RecursionGuard, TABLE, guarded};
use crate::model::{Member, Part, PartSizes, Resident, Stats, sort_by_number};
use crate::sys;
use stacks::Threads;
use survey::{Piece, Survey, Use};

const MAX_MEMBERS: usize = 8;
const MAX_TRIES: usize = 3;
/// glibc seldom keeps the pages of a block of this size once it is freed.
const RETURNED_SIZE: usize = 1 << 20;
/// The most that glibc adds to a block.
const MAX_BLOCK_OVERHEAD: u64 = 32;

/// Splits the process's resident memory into parts. `None` off Linux, or if `/proc` cannot be read.
///
/// It reads the kernel's page tables in short steps, so other threads run on. That takes about 10 ms for each resident GiB.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// if let Some(resident) = heaptally::resident() {
///     for (name, bytes) in resident.parts() {
///         println!("{name}: {bytes}");
///     }
/// }
/// # }
/// ```
pub fn resident() -> Option<Resident> {
    guarded(|guard| resident_parts(guard, true))
}

/// As [`resident`]. Leaving out the members saves reading each thread's name.
pub(crate) fn resident_parts(guard: &RecursionGuard, with_members: bool) -> Option<Resident> {
    let kind = allocator::global_tally(guard).map_or(Kind::Malloc, |(setup, _)| setup.kind);
    let mut tries = 1..MAX_TRIES;
    let (survey, missed, stats, threads) = loop {
        let (before, stats, threads) = (sys::resident()?.total, stats(), Threads::now());
        let mut survey = Survey::take(guard, kind, stats.c.is_some(), &threads)?;
        let after = sys::resident()?.total;
        let missed = survey.fit(before.min(after), before.max(after));
        // Much is missed if a large mapping has moved meanwhile.
        if missed < after / 16 || tries.next().is_none() {
            break (survey, missed, stats, threads);
        }
    };

    let mut sizes = PartSizes::default();
    let [mut of_rust, mut of_glibc] = [0; 2];
    for piece in &survey.pieces {
        *match piece.usage {
            Use::Part(part) => &mut sizes[part as usize],
            Use::RustAllocator => &mut of_rust,
            Use::Glibc => &mut of_glibc,
        } += piece.bytes();
    }
    // Small blocks count as resident for as long as their allocator has pages for them.
    let mut take = |part: Part, from: &mut u64, bytes: u64| {
        sizes[part as usize] += bytes.min(*from);
        *from = from.saturating_sub(bytes);
    };
    let (rust, [large_rust, large_c]) = (stats.rust().net_bytes as u64, survey.large_bytes);
    take(
        Part::RustHeap,
        if kind == Kind::Malloc { &mut of_glibc } else { &mut of_rust },
        rust.saturating_sub(large_rust),
    );
    let small_c = match stats.c_bytes() {
        Some(bytes) => bytes.saturating_sub(large_c),
        // Only Rust's earlier blocks are known to have left free pages behind. The rest is taken for C's.
        None if kind == Kind::Malloc => of_glibc.saturating_sub(most_left_by_rust(&stats)),
        None => of_glibc,
    };
    take(Part::CHeap, &mut of_glibc, small_c);
    sizes[Part::FreePages as usize] = of_rust + of_glibc;
    sizes[Part::AnonymousMappings as usize] += missed;

    let mut resident = Resident {
        sizes,
        counts_c: stats.c.is_some(),
        is_split_guessed: kind == Kind::Malloc && stats.c.is_none(),
        ..Resident::default()
    };
    if with_members {
        let pools = [(if kind == Kind::Mimalloc { "mimalloc" } else { "the allocator" }, of_rust), ("glibc", of_glibc)];
        resident.members = members(&survey, threads, pools);
        resident.has_huge_pages = sys::gives_huge_pages(kind == Kind::Mimalloc && of_rust >= of_glibc);
    }
    Some(resident)
}

/// How much of glibc's heaps Rust's blocks can account for, beyond their own bytes: their overhead, and what they took at the peak.
fn most_left_by_rust(stats: &Stats) -> u64 {
    let returned =
        |entry: &Entry<LiveBlock>| if entry.value.size >= RETURNED_SIZE { entry.value.size as u64 } else { 0 };
    let (mut peak, mut live) = (stats.peak_bytes_in_use.max(DISCARDED_PEAK.load(Relaxed)), stats.bytes_in_use);
    TABLE.for_each_at_peak(|entry, _| peak = peak.saturating_sub(returned(&entry)));
    TABLE.for_each_live_where(|entry| returned(entry) > 0, |entry| live = live.saturating_sub(returned(&entry)));
    (peak + peak / 8).saturating_sub(live) + MAX_BLOCK_OVERHEAD * stats.blocks_in_use
}

/// `pools` has each allocator's name and free bytes.
fn members(survey: &Survey, mut threads: Threads, pools: [(&str, u64); 2]) -> Vec<(Part, Member)> {
    let mut by_name: IndexMap<String, (Part, Member)> = IndexMap::new();
    let mut add = |part: Part, name: String, has_ended: bool, bytes: u64, is_memory_only: bool| {
        let entry = by_name.entry(format!("{}{name}", part as u8));
        let (_, member) = entry.or_insert((part, Member { name, count: 0, ended: 0, bytes: 0, is_memory_only }));
        member.is_memory_only |= is_memory_only;
        (member.count, member.ended, member.bytes) =
            (member.count + 1, member.ended + u64::from(has_ended), member.bytes + bytes);
    };
    threads.find_the_rest();
    for piece @ &Piece { usage, mapping, .. } in &survey.pieces {
        let (Use::Part(part), mapping) = (usage, &survey.mappings[mapping]) else { continue };
        let (name, has_ended) = match part {
            Part::RustHeap | Part::CHeap | Part::Heaptally => continue,
            Part::ThreadStacks => threads.owner_of(mapping, &survey.pages),
            _ if mapping.name.is_empty() => (format!("{:#x}-{:#x}", mapping.range.start, mapping.range.end), false),
            _ => (mapping.name.clone(), false),
        };
        add(part, name, has_ended, piece.bytes(), part == Part::MappedFiles && piece.is_memory_only(mapping));
    }
    pools.into_iter().for_each(|(name, bytes)| add(Part::FreePages, name.to_owned(), false, bytes, false));
    let (mut members, mut counts) = (Vec::from_iter(by_name.into_values()), PartSizes::default());
    sort_by_number(&mut members, |(_, member)| u64::MAX - member.bytes);
    members.retain(|&(part, Member { bytes, .. })| {
        counts[part as usize] += 1;
        bytes > 0 && counts[part as usize] <= MAX_MEMBERS as u64
    });
    members
}
