//! The backend for glibc's `malloc`.

use std::ffi::c_void;

use super::{Backend, Held};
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
}
