//! Captures the calling thread's stack as raw return addresses.

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
#[path = "."]
mod method {
    mod cache;
    mod rule;
    mod walk;
    pub(crate) use cache::STATIC_BYTES;
    pub(crate) use walk::{prepare, walk};
}

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), not(miri))))]
#[path = "portable.rs"]
mod method;

use std::mem::MaybeUninit;

use super::cold::Boundary;
pub(super) use method::{STATIC_BYTES, prepare};

/// Deeper stacks keep their innermost frames.
const MOST_FRAMES: usize = 128;

/// Room for a stack. It is not cleared first, which would cost as much as the walk.
pub(crate) struct Frames {
    addresses: [MaybeUninit<u64>; MOST_FRAMES],
    len: usize,
}

impl Frames {
    /// Adds a frame, and returns whether there is room for another.
    #[inline]
    fn push(&mut self, address: usize) -> bool {
        if let Some(place) = self.addresses.get_mut(self.len) {
            place.write(address as u64);
            self.len += 1;
        }
        self.len < MOST_FRAMES
    }
}

/// Shows `consume` the stack above `boundary`, innermost frame first.
/// Call it with no engine lock held.
#[inline]
pub(super) fn with_stack<R>(boundary: Boundary, consume: impl FnOnce(&[u64]) -> R) -> R {
    let mut frames = Frames { addresses: [MaybeUninit::uninit(); MOST_FRAMES], len: 0 };
    method::walk(boundary.0, &mut frames);
    // SAFETY: `push` has written the first `len` addresses.
    consume(unsafe { std::slice::from_raw_parts(frames.addresses.as_ptr().cast(), frames.len) })
}
