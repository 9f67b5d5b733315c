//! The backend for glibc's `malloc`.
//!
//! `mallinfo2` walks every free chunk under the allocator's locks, which can freeze the program for seconds. So the
//! periodic figures come from the kernel's list of mappings.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;

use super::{Backend, Held, glibc_mappings, malloc};
use crate::engine::{Lazy, TABLE, sampler};
use crate::sys;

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

/// The memory that glibc holds: its heaps, and the large blocks that it mapped one by one. Of those, only the counted
/// ones are known, since they are all tracked. `None` if a preloaded allocator has taken glibc's place.
fn ranges() -> Option<Vec<Range<usize>>> {
    if !is_in_use() {
        return None;
    }
    let (mappings, mut alone) = (sys::all_mappings(), Vec::new());
    let heaps = glibc_mappings(&mappings).into_iter().zip(mappings).filter(|(is_heap, _)| *is_heap);
    let heaps = Vec::from_iter(heaps.map(|(_, mapping)| mapping.range));
    let is_in_heap = |address: usize| {
        heaps.get(heaps.partition_point(|heap| heap.end <= address)).is_some_and(|heap| heap.contains(&address))
    };
    TABLE.for_each_live_where(
        |entry| entry.value.size >= sampler::LARGE,
        |entry| alone.extend((!is_in_heap(entry.address)).then_some(entry.address..entry.address + entry.value.size)),
    );
    (!heaps.is_empty()).then(|| [heaps, alone].concat())
}

/// Whether the `malloc` in use is glibc's, and not a preloaded or linked-in one.
fn is_in_use() -> bool {
    static KNOWN: Lazy<bool> = Lazy(OnceLock::new());
    let module = |name| sys::module_of(sys::optional_function(name));
    // In a static program, neither is found.
    malloc::is_counted() || *KNOWN.get(|_| module(c"malloc") == module(c"gnu_get_libc_version"))
}
