//! The platform's own unwinder, through the `backtrace` crate.

use super::{Boundary, MAX_FRAMES};
use crate::engine::guard::guarded;
use crate::engine::stacks::{self, StackNode};

pub(crate) const STATIC_BYTES: usize = 0;

pub(crate) fn prepare() {}

/// Has no use here, where C's calls are not counted.
pub(crate) struct Unasked;

impl Unasked {
    pub(crate) fn start() -> Self {
        Self
    }
}

/// The calling thread's stack, or `None` if there is no memory to keep it. heaptally's own frames stay in the
/// stack, and are removed when its symbols are resolved.
pub(crate) fn capture(_boundary: Boundary) -> Option<&'static StackNode> {
    let (mut addresses, mut len) = ([0_u64; MAX_FRAMES], 0);
    // 32-bit Windows unwinds through `dbghelp`, which needs a lock that the
    // thread may already hold. Miri reports stacks by itself.
    if !cfg!(any(all(windows, target_arch = "x86"), miri)) {
        let push = |frame: &backtrace::Frame| {
            addresses[len] = frame.ip().addr() as u64;
            len += usize::from(addresses[len] != 0);
            len < MAX_FRAMES
        };
        // SAFETY: the remaining backends, `_Unwind_Backtrace` and
        // `RtlVirtualUnwind`, are thread-safe without the crate's lock.
        guarded(|_| unsafe { backtrace::trace_unsynchronized(push) });
    }
    stacks::intern(&addresses[..len], &[])
}
