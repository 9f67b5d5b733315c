//! The macro that defines the symbols of the `malloc` family.
//!
//! They are weak, so that another allocator that is linked into the program wins, and causes no link error. Stable
//! Rust can define a weak symbol only in assembly, so each is a jump to its function. A mark precedes it.

use std::ffi::c_void;
use std::ptr::NonNull;

use crate::sys;

/// The bytes before each symbol.
const MARK: [u8; 16] = *b"heaptally's jump";

/// Whether a function is one of those that the macro defines.
pub(super) fn is_ours(function: NonNull<c_void>) -> bool {
    let mark = function.as_ptr().cast::<[u8; 16]>().wrapping_sub(1);
    // SAFETY: the kernel has said that both halves can be read, and nothing writes to code.
    [0, 8].iter().all(|offset| sys::is_readable(mark.addr() + offset)) && unsafe { mark.read() } == MARK
}

/// Defines the symbols. `install!(malloc)` expands to this.
#[doc(hidden)]
#[macro_export]
macro_rules! __define_malloc {
    () => {
        mod __heaptally_malloc {
            use $crate::__private::malloc::{calls, register_atfork};
            $crate::__define_malloc! {
                malloc calls::malloc<()>,
                calloc calls::calloc<()>,
                realloc calls::realloc<()>,
                free calls::free<()>,
                aligned_alloc calls::aligned_alloc<()>,
                memalign calls::memalign<()>,
                posix_memalign calls::posix_memalign<()>,
                valloc calls::valloc<()>,
                pvalloc calls::pvalloc<()>,
                malloc_usable_size calls::malloc_usable_size<()>,
                __register_atfork register_atfork<()>,
            }
        }
    };
    ($($name:ident $function:path,)+) => {$(
        #[cfg(target_arch = "x86_64")]
        $crate::__define_malloc!(@ $name "jmp {}" $function);
        // The hint lets an indirect call land here where branch targets are checked.
        #[cfg(target_arch = "aarch64")]
        $crate::__define_malloc!(@ $name "hint #34; b {}" $function);
    )+};
    (@ $name:ident $jump:literal $function:path) => {
        ::core::arch::global_asm!(
            ::core::concat!(".pushsection .text.heaptally_", ::core::stringify!($name), ",\"ax\",%progbits"),
            ".p2align 4",
            ".ascii \"heaptally's jump\"",
            ::core::concat!(".weak ", ::core::stringify!($name)),
            ::core::concat!(".type ", ::core::stringify!($name), ",%function"),
            ::core::concat!(::core::stringify!($name), ":"),
            ".cfi_startproc",
            $jump,
            ".cfi_endproc",
            ::core::concat!(".size ", ::core::stringify!($name), ", . - ", ::core::stringify!($name)),
            ".popsection",
            sym $function,
        );
    };
}
