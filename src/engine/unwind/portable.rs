//! The platform's own unwinder, through the `backtrace` crate.

use super::Boundary;
use crate::engine::guard::guarded;
use crate::engine::stack_id::{MAX_FRAMES, PathHash};
use crate::engine::trail::Trail;

pub(crate) const STATIC_BYTES: usize = 0;
/// About how many of heaptally's own frames a captured stack starts with.
pub(crate) const OWN_FRAMES: usize = if cfg!(debug_assertions) { 16 } else { 8 };

pub(crate) fn prepare() {}

/// Has no use here, where C's calls are not counted.
pub(crate) struct Unasked;

impl Unasked {
    pub(crate) fn start() -> Self {
        Self
    }
}

/// heaptally's own frames stay in the stack, and are removed when its symbols are resolved.
pub(crate) struct Origin;

impl Origin {
    pub(crate) fn here(_: Boundary) -> Self {
        Self
    }

    pub(crate) fn has_room(&self) -> bool {
        true
    }

    /// The calling thread's return addresses, innermost first.
    pub(crate) fn walk<'a>(&self, addresses: &'a mut [u64; MAX_FRAMES]) -> Option<&'a [u64]> {
        let mut len = 0;
        trace(&mut |address| {
            addresses[len] = address;
            len += 1;
            len < MAX_FRAMES
        });
        Some(&addresses[..len])
    }

    /// As [`walk`](Self::walk), and with their hash. The trail only holds them.
    pub(in crate::engine) fn retrace<'a>(&self, trail: &'a mut Trail) -> Option<(PathHash, &'a [u64])> {
        let mut walk = trail.start_walk(|_, _| false);
        trace(&mut |address| walk.push(0, address).is_some());
        Some(walk.finish(false))
    }
}

/// Calls `push` with each return address, until it returns false.
fn trace(push: &mut dyn FnMut(u64) -> bool) {
    // 32-bit Windows unwinds through `dbghelp`, which needs a lock that the
    // thread may already hold. Miri reports stacks by itself.
    if !cfg!(any(all(windows, target_arch = "x86"), miri)) {
        let push = |frame: &backtrace::Frame| frame.ip().is_null() || push(frame.ip().addr() as u64);
        // SAFETY: the remaining backends, `_Unwind_Backtrace` and
        // `RtlVirtualUnwind`, are thread-safe without the crate's lock.
        guarded(|_| unsafe { backtrace::trace_unsynchronized(push) });
    }
}
