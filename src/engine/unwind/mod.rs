//! Captures the calling thread's stack as raw return addresses.

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
#[path = "fast/mod.rs"]
mod method;
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), not(miri))))]
#[path = "portable.rs"]
mod method;

pub(super) use method::{OWN_FRAMES, Origin, STATIC_BYTES, Unasked, prepare};

/// The address of a local variable in heaptally's outermost frame. A captured stack leaves out the frames below it.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "the portable unwinder has no use for the address")]
pub(crate) struct Boundary(usize);

impl Boundary {
    #[inline(always)]
    pub(crate) fn at<T>(local: &T) -> Self {
        Self(std::ptr::from_ref(local).addr())
    }
}
