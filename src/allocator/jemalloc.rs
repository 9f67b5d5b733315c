//! The backend for jemalloc.

use std::ffi::CStr;
use std::ptr::null_mut;

use tikv_jemalloc_sys::{mallctl, nallocx};

use super::{Backend, Held};

/// The [`Backend`] for the jemalloc of the crate `tikv-jemallocator`.
///
/// ```ignore
/// use heaptally::{JemallocBackend, Tally};
/// use tikv_jemallocator::Jemalloc;
///
/// #[global_allocator]
/// static ALLOCATOR: Tally<Jemalloc> = Tally::new(Jemalloc).with_backend(&JemallocBackend);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct JemallocBackend;

impl Backend for JemallocBackend {
    fn held(&self) -> Option<Held> {
        statistic(c"stats.mapped").map(Held::new)
    }

    /// This is an upper bound, since jemalloc also counts the pages of a block that were never written.
    fn resident(&self) -> Option<u64> {
        statistic(c"stats.resident")
    }

    fn rounded_size(&self, size: usize) -> Option<usize> {
        // SAFETY: the function only computes a number, for any size but zero.
        Some(unsafe { nallocx(size.max(1), 0) })
    }
}

/// Reads a fresh statistic of type `size_t`.
fn statistic(name: &CStr) -> Option<u64> {
    let (mut epoch, mut value, mut len) = (1_u64, 0_usize, size_of::<usize>());
    // SAFETY: each pointer is null or to a local of the length that is given with it. jemalloc checks that length.
    let failed = unsafe {
        // jemalloc caches its statistics until the epoch is written.
        mallctl(c"epoch".as_ptr(), null_mut(), null_mut(), (&raw mut epoch).cast(), size_of::<u64>())
            | mallctl(name.as_ptr(), (&raw mut value).cast(), &mut len, null_mut(), 0)
    };
    (failed == 0).then_some(value as u64)
}
