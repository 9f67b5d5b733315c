//! The backend for mimalloc.
//!
//! Only its committed bytes are used. Its own count of bytes in use lags
//! behind frees without bound, so live bytes come from our counters.

use std::ptr::null_mut;

use super::{Backend, Held};

pub(super) struct Mimalloc;

impl Backend for Mimalloc {
    fn held(&self) -> Option<Held> {
        // Off Linux, `mi_process_info` reports the whole process, so the figure comes from mimalloc's
        // statistics.
        if cfg!(target_os = "linux") { Some(committed()) } else { committed_in_json() }.map(Held::new)
    }

    fn rounded_size(&self, size: usize) -> Option<usize> {
        Some(::mimalloc::good_size(size))
    }
}

fn committed() -> u64 {
    let (skip, mut committed) = (null_mut(), 0_usize);
    // SAFETY: each pointer may be null, and the one that is not is to a local.
    unsafe { ::mimalloc::sys::mi_process_info(skip, skip, skip, skip, skip, &mut committed, skip, skip) };
    committed as u64
}

fn committed_in_json() -> Option<u64> {
    let json = ::mimalloc::stats_json()?;
    let (_, rest) = json.split_once("\"committed\":")?;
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
