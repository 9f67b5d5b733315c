//! The platform's own unwinder, through the `backtrace` crate.

use super::Frames;
use crate::engine::own;

pub(crate) const STATIC_BYTES: usize = 0;

pub(crate) fn prepare() {}

/// heaptally's frames are kept here, and dropped by name when symbols are resolved.
pub(crate) fn walk(_boundary: usize, frames: &mut Frames) {
    // 32-bit Windows unwinds through `dbghelp`, which needs a lock that the
    // thread may already hold. Miri reports stacks by itself.
    if cfg!(any(all(windows, target_arch = "x86"), miri)) {
        return;
    }
    // SAFETY: the remaining backends, `_Unwind_Backtrace` and
    // `RtlVirtualUnwind`, are thread-safe without the crate's lock.
    own(|| unsafe { backtrace::trace_unsynchronized(|frame| frames.push(frame.ip().addr())) });
}
