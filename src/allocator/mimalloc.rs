//! The backend for mimalloc.
//!
//! Only its committed bytes are used. Its own count of bytes in use lags behind frees without bound, so live bytes
//! come from our counters.

use std::ffi::{CStr, c_char};
use std::ptr::null_mut;

use super::{Backend, Held, Kind, rust_mappings};
use crate::sys;

// The versions of the `mimalloc` crate bind these under different paths and features, but all of them link them in.
unsafe extern "C" {
    fn mi_process_info(
        elapsed: *mut usize,
        user: *mut usize,
        system: *mut usize,
        resident: *mut usize,
        peak_resident: *mut usize,
        committed: *mut usize,
        peak_committed: *mut usize,
        page_faults: *mut usize,
    );
    fn mi_stats_get_json(size: usize, buffer: *mut c_char) -> *mut c_char;
    safe fn mi_good_size(size: usize) -> usize;
    safe fn mi_collect(force: bool);
}

pub(super) struct Mimalloc;

impl Backend for Mimalloc {
    fn held(&self) -> Option<Held> {
        // Off Linux, `mi_process_info` reports the whole process, so the figure comes from mimalloc's
        // statistics.
        if cfg!(target_os = "linux") { Some(committed()) } else { committed_in_json() }.map(Held::new)
    }

    fn resident(&self) -> Option<u64> {
        let mappings = sys::all_mappings();
        let ours = rust_mappings(&mappings, Kind::Mimalloc).into_iter().zip(mappings).filter(|(is_ours, _)| *is_ours);
        ours.map(|(_, mapping)| sys::resident_within(mapping.range)).reduce(|sum, bytes| sum + bytes)
    }

    fn rounded_size(&self, size: usize) -> Option<usize> {
        Some(mi_good_size(size))
    }
}

/// Returns the free pages whose purge delay has passed. mimalloc does that only during later allocations, which an
/// idle program does not make.
pub(super) fn purge_expired() {
    mi_collect(false);
}

fn committed() -> u64 {
    let (skip, mut committed) = (null_mut(), 0_usize);
    // SAFETY: each pointer may be null, and the one that is not is to a local.
    unsafe { mi_process_info(skip, skip, skip, skip, skip, &mut committed, skip, skip) };
    committed as u64
}

fn committed_in_json() -> Option<u64> {
    let mut buffer = vec![0_u8; 64 << 10];
    // SAFETY: the function writes at most the given number of bytes into the buffer.
    unsafe { mi_stats_get_json(buffer.len(), buffer.as_mut_ptr().cast()) };
    let (_, rest) = CStr::from_bytes_until_nul(&buffer).ok()?.to_str().ok()?.split_once("\"committed\":")?;
    let (_, rest) = rest.split_once('}')?.0.split_once("\"current\":")?;
    rest.split(',').next()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn json_gives_the_committed_bytes() {
        use std::alloc::{GlobalAlloc, Layout};
        let layout = Layout::from_size_align(64 << 20, 8).unwrap();
        // SAFETY: the size is not zero.
        let block = unsafe { mimalloc::MiMalloc.alloc(layout) };
        let committed = super::committed_in_json().unwrap();
        // SAFETY: allocated above with this layout.
        unsafe { mimalloc::MiMalloc.dealloc(block, layout) };
        assert!((64 << 20..1 << 30).contains(&committed), "{committed}");
    }
}
