//! Finds out whether a `Tally` is the global allocator, and how it was set up.
//!
//! Rust offers no way to ask for the global allocator. So we allocate inside a recursion guard: a `Tally` that
//! serves such a call leaves its `Setup` in a thread-local.

use std::alloc::Layout;
use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Backend;
use crate::engine::{RecursionGuard, guarded};
use crate::error::error_type;

error_type! {
    SetupError {
        NotInstalled => Unsupported,
            "heaptally is not the global allocator: add `heaptally::install!();` to the root file of this program or test";
    }
}

/// Which allocator a `Tally` wraps.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    #[cfg_attr(not(feature = "mimalloc"), allow(dead_code))]
    Mimalloc,
    /// The C library's.
    Malloc,
    /// Its memory may not be ordinary, but pinned for a device.
    Other,
}

/// What a `Tally` knows besides its allocator.
#[derive(Clone, Copy)]
pub(crate) struct Setup {
    pub(crate) backend: Option<&'static dyn Backend>,
    pub(crate) kind: Kind,
    /// Set only where C's allocations may be counted.
    pub(crate) cpp_name: Option<crate::sys::symbol_table::CppName>,
    /// Runs before `main`.
    pub(crate) at_start: fn(),
    /// Makes the allocator give back the memory that it has kept for long enough.
    pub(crate) purge: fn(),
    /// Returns the function that lists the allocator's blocks, if it has one.
    #[cfg_attr(not(all(target_os = "linux", feature = "record-lean")), allow(dead_code))]
    pub(crate) block_lister: fn() -> Option<crate::sys::BlockLister>,
    /// Never called. The compiler may give a constant the address of a static that has the same bytes, and this
    /// field makes the bytes differ between `Tally`s of different allocators.
    pub(super) _type_name: fn() -> &'static str,
    /// The source file that declared the `Tally`. That crate counts as the user's code, wherever its source lies.
    pub(crate) file: &'static str,
    /// The folder of the package that declared it.
    pub(crate) package: Option<&'static str>,
    /// The path of the module that declared it.
    pub(crate) module: Option<&'static str>,
}

thread_local! {
    /// The setup of the `Tally` that served this thread's last internal allocation, and that setup's address.
    pub(super) static SEEN: Cell<Option<(Setup, usize)>> = const { Cell::new(None) };
}

/// The setup of the global allocator and the address that identifies it, if that allocator is a `Tally`.
pub(crate) fn global_tally(_: &RecursionGuard) -> Option<(Setup, usize)> {
    drop(black_box(Box::new(0_u8)));
    SEEN.get()
}

/// Set before `main` if the standard library bypasses the global allocator, and never cleared. Every call then
/// goes to the system allocator, uncounted.
pub(super) static IS_BYPASSED: AtomicBool = AtomicBool::new(false);

/// Turns counting off if the standard library's own code does not use the global allocator, as with `-C
/// prefer-dynamic`. Blocks pass freely between that code and the program's, so they would be freed by the wrong
/// allocator.
pub(crate) fn step_aside_if_bypassed(_: &RecursionGuard) {
    let is_seen = |allocate: fn()| {
        SEEN.set(None);
        allocate();
        SEEN.get().is_some()
    };
    // `alloc` and `dealloc` are inlined into this crate, so they reach the global allocator in any build.
    let here = || {
        // SAFETY: the size is not zero, and a block that is returned is freed once, with that layout.
        unsafe {
            let block = black_box(std::alloc::alloc(Layout::new::<u8>()));
            if !block.is_null() {
                std::alloc::dealloc(block, Layout::new::<u8>());
            }
        }
    };
    // `format!` allocates in code that is compiled into the standard library. Its block is never freed, since it
    // may not be ours.
    let in_std = || std::mem::forget(black_box(format!("{}", black_box(1))));
    if is_seen(here) && !is_seen(in_std) {
        // No thread has a slot yet, so every later call takes the cold path, which reads this flag.
        IS_BYPASSED.store(true, Ordering::Relaxed);
        crate::sys::write_stderr(BYPASSED);
    }
}

/// Whether a [`Tally`](crate::Tally) is the global allocator. If none is, nothing is counted.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// assert!(heaptally::is_installed());
/// # }
/// ```
pub fn is_installed() -> bool {
    static KNOWN: AtomicBool = AtomicBool::new(false);
    if !KNOWN.load(Ordering::Relaxed) && guarded(global_tally).is_some() {
        KNOWN.store(true, Ordering::Relaxed);
    }
    KNOWN.load(Ordering::Relaxed)
}

/// Fails with the line to add, unless a `Tally` is the global allocator.
pub(crate) fn require_installed() -> Result<(), SetupError> {
    if is_installed() { Ok(()) } else { Err(SetupError::NotInstalled) }
}

const BYPASSED: &str = "heaptally: counting nothing, because a standard library that is linked with `-C prefer-dynamic` \
                        does not use the global allocator\n";
