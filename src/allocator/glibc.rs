//! The backend for glibc's `malloc`.
//!
//! `mallinfo2` walks every free chunk under the allocator's locks, which can freeze the program for seconds. So the
//! periodic figures come from the kernel's list of mappings.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;

use super::{Backend, Held};
use crate::engine::{Lazy, TABLE, sampler};
use crate::sys::{self, Mapping};

/// Each heap of a thread's arena reserves this much, at an address that is a multiple of it.
const ARENA_HEAP: usize = if usize::BITS < 64 { 1 << 20 } else { 64 << 20 };

pub(super) struct Glibc;

impl Backend for Glibc {
    fn held(&self) -> Option<Held> {
        type Info = unsafe extern "C" fn() -> libc::mallinfo2;
        // Looked up at run time, so that programs still link with glibc before 2.33.
        let function = sys::optional_function(c"mallinfo2")?;
        // SAFETY: this is the function's type, and it has no preconditions.
        let info = unsafe { std::mem::transmute::<*mut c_void, Info>(function.as_ptr())() };
        // If glibc holds no memory at all, a preloaded allocator has taken its place.
        let held = (info.arena + info.hblkhd) as u64;
        (held > 0).then(|| Held::new(held).in_use((info.uordblks + info.hblkhd) as u64))
    }

    fn held_without_stalling(&self) -> Option<Held> {
        Some(Held::new(ranges()?.iter().map(|range| range.len() as u64).sum()))
    }

    fn resident(&self) -> Option<u64> {
        Some(ranges()?.into_iter().map(sys::resident_within).sum())
    }
}

/// The memory that glibc holds: its heaps, and the large blocks that it mapped one by one. Of those, only Rust's
/// are known, since they are all tracked. `None` if a preloaded allocator has taken glibc's place.
fn ranges() -> Option<Vec<Range<usize>>> {
    static IS_IN_USE: Lazy<bool> = Lazy(OnceLock::new());
    if !IS_IN_USE.get(|_| sys::is_malloc_glibcs()) {
        return None;
    }
    let (heaps, mut alone) = (heaps(&sys::all_mappings()), Vec::new());
    let is_in_heap = |address: usize| {
        heaps.get(heaps.partition_point(|heap| heap.end <= address)).is_some_and(|heap| heap.contains(&address))
    };
    TABLE.for_each_live_where(
        |entry| entry.value.size >= sampler::LARGE,
        |entry| alone.extend((!is_in_heap(entry.address)).then_some(entry.address..entry.address + entry.value.size)),
    );
    (!heaps.is_empty()).then(|| [heaps, alone].concat())
}

/// The main heap, and the usable part of each thread arena's heap.
fn heaps(mappings: &[Mapping]) -> Vec<Range<usize>> {
    let is_heap = |&(index, mapping): &(usize, &Mapping)| {
        // The rest of a heap's reservation follows it, with no access rights.
        let reserve = mappings.get(index + 1).filter(|next| next.range.start == mapping.range.end && !next.is_writable);
        let end = reserve.filter(|next| next.is_anonymous()).unwrap_or(mapping).range.end;
        let is_arena = mapping.is_anonymous() && (mapping.range.start | end).is_multiple_of(ARENA_HEAP);
        mapping.is_writable && (mapping.name == "[heap]" || is_arena)
    };
    mappings.iter().enumerate().filter(is_heap).map(|(_, mapping)| mapping.range.clone()).collect()
}
