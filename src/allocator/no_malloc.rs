//! Stands in for `malloc/` on the platforms where C's allocations cannot be counted.

pub use std::alloc::System as Uncounted;

/// Defines nothing.
#[doc(hidden)]
#[macro_export]
macro_rules! __define_malloc {
    () => {};
}

#[inline]
pub(super) fn at_start() {
    crate::sys::write_stderr(
        "heaptally: counting only Rust's allocations, because `install!(malloc)` needs Linux on x86-64 or AArch64, with \
         glibc linked dynamically\n",
    );
}

pub(crate) fn is_counted() -> bool {
    false
}

pub(crate) fn block_size_at(_address: usize, _bytes: usize) -> Option<usize> {
    None
}
