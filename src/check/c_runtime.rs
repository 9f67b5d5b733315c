//! Tells the blocks that the C library keeps for itself from those that it has handed to the program.
//!
//! glibc makes buffers for streams, locales, time zones and threads on first use, and never frees them. A test that
//! runs once cannot tell those from leaks by repeating.

use std::collections::HashSet;
use std::ops::Range;

use crate::engine::{self, RecursionGuard, Source, this_thread};
use crate::model::Buffer;
use crate::sys;

const LOADER: &str = "ld-linux";
const RUNTIME: [&str; 3] = ["libc.", "libnss_", LOADER];
const WORD: usize = size_of::<usize>();
/// How far into a node of the C library's lists its link can be.
const NODE_BYTES: usize = 4 * WORD;

/// The `buffers` without the C library's own. Those are the blocks that the loader or a library's constructor allocated,
/// and those that the C library allocated and still points to.
pub(super) fn without_own_blocks(_: &RecursionGuard, mut buffers: Vec<Buffer>) -> Vec<Buffer> {
    buffers.retain(|it| it.source() == Source::Rust || !it.frames().iter().any(|frame| frame.is_in_library(&[LOADER])));
    let is_from_runtime = |it: &Buffer| {
        it.source() == Source::C && it.frames().first().is_some_and(|frame| frame.is_in_library(&RUNTIME))
    };
    let (mut unreached, mut others): (Vec<Buffer>, Vec<Buffer>) = buffers.into_iter().partition(is_from_runtime);
    let mut ranges = if unreached.is_empty() { Vec::new() } else { variables() };
    let mut seen_nodes = HashSet::new();
    while !ranges.is_empty() {
        let mut words = Vec::new();
        let _ =
            engine::for_each_word(ranges.len(), |at| ranges[at].clone(), 1..usize::MAX, |_, _, word| words.push(word));
        words.sort_unstable();
        // glibc points to the headers of free chunks, which overlap the last word of the block before.
        let is_reached = |block: &mut Buffer| {
            let Range { start, end } = range(block);
            words.get(words.partition_point(|&word| word < start)).is_some_and(|&word| word < end - WORD)
        };
        ranges = unreached.extract_if(.., is_reached).map(|block| range(&block)).collect();
        // A list of the C library's can pass through a node that it allocated for heaptally.
        let ours = words.into_iter().filter(|&word| engine::is_internal(word) && seen_nodes.insert(word));
        ranges.extend(ours.map(|node| node..node + NODE_BYTES));
    }
    others.append(&mut unreached);
    others
}

fn range(block: &Buffer) -> Range<usize> {
    block.address as usize..(block.address + block.size) as usize
}

/// The C library's statics, and what it keeps for this thread.
fn variables() -> Vec<Range<usize>> {
    let is_runtime =
        |path: &str| RUNTIME.iter().any(|name| path.rsplit('/').next().is_some_and(|it| it.starts_with(name)));
    let modules = engine::without_fork(sys::module_data).into_iter().filter(|module| is_runtime(&module.path));
    let control_block = this_thread::addresses().control_block;
    let of_thread = std::iter::once(control_block..control_block + sys::CONTROL_BLOCK_BYTES);
    modules.flat_map(|module| module.writable.into_iter().chain(module.thread_locals)).chain(of_thread).collect()
}
