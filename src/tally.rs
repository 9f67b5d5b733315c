//! The allocator wrapper. The hot path is all here, inlined; the rest is in `engine::cold`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, io};

use crate::backend::{self, Backend};
use crate::engine::cold::{self, Boundary};
use crate::engine::quarantine::{self, Careful};
use crate::engine::{self, Event, FILTER};

/// What to tell a user whose program lacks the allocator.
pub(crate) const NOT_INSTALLED: &str =
    "heaptally is not the global allocator: add `heaptally::install!();` to the root file of this program or test";

const BYPASSED: &str = "heaptally: counting nothing, because a standard library that is linked with `-C prefer-dynamic` \
                        does not use the global allocator\n";

/// Makes heaptally the global allocator: over mimalloc, or over the system
/// allocator when feature `mimalloc` is off.
///
/// ```
/// heaptally::install!();
///
/// fn main() {
///     let before = heaptally::stats().bytes_in_use;
///     let data = std::hint::black_box(vec![0_u8; 1000]);
///     assert_eq!(heaptally::stats().bytes_in_use - before, 1000);
/// }
/// ```
#[macro_export]
macro_rules! install {
    () => {
        const _: () = {
            #[global_allocator]
            static HEAPTALLY: $crate::__private::Installed =
                $crate::__private::installed(::core::option_env!("CARGO_MANIFEST_DIR"), ::core::module_path!());
        };
    };
}

/// The allocator that [`install!`] installs.
#[cfg(all(feature = "mimalloc", not(miri)))]
pub type Installed = Tally<mimalloc::MiMalloc>;
/// The allocator that [`install!`] installs.
#[cfg(not(all(feature = "mimalloc", not(miri))))]
pub type Installed = Tally<System>;

/// Builds the allocator that [`install!`] installs.
#[track_caller]
pub const fn installed(package: Option<&'static str>, module: &'static str) -> Installed {
    #[cfg(all(feature = "mimalloc", not(miri)))]
    let mut tally = Tally::mimalloc();
    #[cfg(not(all(feature = "mimalloc", not(miri))))]
    let mut tally = Tally::system();
    tally.setup.package = package;
    tally.setup.module = Some(module);
    tally
}

/// A global allocator that counts and tracks what it passes on to `A`.
///
/// [`install!`] is the short way to use it. To choose the allocator:
///
/// ```
/// use std::alloc::System;
///
/// #[global_allocator]
/// static ALLOCATOR: heaptally::Tally<System> = heaptally::Tally::system();
/// # fn main() { assert!(heaptally::is_installed()); }
/// ```
///
/// All `Tally` values in a program count into the same figures.
pub struct Tally<A> {
    inner: A,
    setup: Setup,
}

/// What a `Tally` knows besides its allocator.
#[derive(Clone, Copy)]
pub(crate) struct Setup {
    pub(crate) backend: Option<&'static dyn Backend>,
    /// Whether the allocator is known to hand out ordinary memory, and none that is pinned for a device.
    is_ordinary: bool,
    /// Where it was declared: its source file, package folder and module.
    /// That crate is the user's, wherever its source lies.
    pub(crate) file: &'static str,
    pub(crate) package: Option<&'static str>,
    pub(crate) module: Option<&'static str>,
}

thread_local! {
    /// The setup, and its address, of the `Tally` that served this thread's last own allocation.
    static SEEN: Cell<Option<(Setup, usize)>> = const { Cell::new(None) };
}

/// The global allocator, if that is a `Tally`. Found by allocating.
fn global() -> Option<(Setup, usize)> {
    engine::own(|| drop(black_box(Box::new(0_u8))));
    SEEN.get()
}

/// Set before `main`, and never cleared. Every call then goes to the system allocator, uncounted.
static IS_BYPASSED: AtomicBool = AtomicBool::new(false);

/// Steps aside if the standard library's own code does not use the global allocator, as with `-C prefer-dynamic`.
/// Blocks pass freely between that code and the program's, so each would be freed by the wrong allocator.
pub(crate) fn step_aside_if_bypassed() {
    let is_seen = |allocate: fn()| {
        SEEN.set(None);
        engine::own(allocate);
        SEEN.get().is_some()
    };
    // Both of these are inlined into this crate.
    let here = || {
        // SAFETY: the size is not zero, and a block that is returned is freed once, with that layout.
        unsafe {
            let block = black_box(std::alloc::alloc(Layout::new::<u8>()));
            if !block.is_null() {
                std::alloc::dealloc(block, Layout::new::<u8>());
            }
        }
    };
    // What `format!` allocates with is compiled into the standard library.
    // Its block is kept, since it may not be ours to free.
    let in_std = || std::mem::forget(black_box(format!("{}", black_box(1))));
    if is_seen(here) && !is_seen(in_std) {
        // No thread has a slot yet, so all later calls are cold.
        IS_BYPASSED.store(true, Ordering::Relaxed);
        crate::sys::write_stderr(BYPASSED);
    }
}

pub(crate) fn setup() -> Option<Setup> {
    global().map(|(setup, _)| setup)
}

pub(crate) fn address() -> Option<usize> {
    global().map(|(_, address)| address)
}

/// Whether a [`Tally`] is the global allocator. If none is, nothing is counted.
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
    if !KNOWN.load(Ordering::Relaxed) && setup().is_some() {
        KNOWN.store(true, Ordering::Relaxed);
    }
    KNOWN.load(Ordering::Relaxed)
}

/// An error that names the line to add, unless a `Tally` is the global allocator.
pub(crate) fn require() -> io::Result<()> {
    if is_installed() { Ok(()) } else { Err(io::Error::other(NOT_INSTALLED)) }
}

impl<A> Tally<A> {
    /// Wraps any allocator. [`fragmentation`](crate::fragmentation) is `None`
    /// unless it is also given a [backend](Self::with_backend).
    #[track_caller]
    pub const fn new(inner: A) -> Self {
        Self {
            inner,
            setup: Setup {
                backend: None,
                is_ordinary: false,
                file: Location::caller().file(),
                package: None,
                module: None,
            },
        }
    }

    /// Sets what answers questions about the wrapped allocator's memory.
    #[must_use]
    pub const fn with_backend(mut self, backend: &'static dyn Backend) -> Self {
        self.setup.backend = Some(backend);
        self
    }

    /// The wrapped allocator.
    pub const fn inner(&self) -> &A {
        &self.inner
    }
}

impl Tally<System> {
    /// Wraps the system allocator.
    #[track_caller]
    pub const fn system() -> Self {
        let mut tally = Self::new(System);
        (tally.setup.backend, tally.setup.is_ordinary) = (backend::SYSTEM, true);
        tally
    }
}

#[cfg(feature = "mimalloc")]
impl Tally<mimalloc::MiMalloc> {
    /// Wraps mimalloc, as [`install!`] does.
    #[track_caller]
    pub const fn mimalloc() -> Self {
        let mut tally = Self::new(mimalloc::MiMalloc);
        (tally.setup.backend, tally.setup.is_ordinary) = (backend::MIMALLOC, true);
        tally
    }
}

impl<A> fmt::Debug for Tally<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tally").finish_non_exhaustive()
    }
}

impl<A: GlobalAlloc> Tally<A> {
    /// What stands in for `inner` while retainers are tracked. Every call is cold then.
    #[inline]
    fn careful(&self) -> Option<Careful<'_, A>> {
        // The setup's address differs even for a `Tally` that wraps another.
        let is_on = quarantine::is_on_for(std::ptr::from_ref(&self.setup).addr());
        // SAFETY: that is the `Tally` behind the global allocator, which stays in place: see SAFETY.md.
        is_on.then(|| unsafe { Careful::new(&self.inner, self.setup.is_ordinary) })
    }

    /// # Safety
    /// As `GlobalAlloc::alloc`.
    #[inline(always)]
    unsafe fn alloc_inner<const ZEROED: bool>(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's layout is passed on unchanged.
        unsafe { if ZEROED { self.inner.alloc_zeroed(layout) } else { self.inner.alloc(layout) } }
    }

    /// # Safety
    /// As `GlobalAlloc::alloc`.
    #[inline(always)]
    unsafe fn alloc_hot<const ZEROED: bool>(&self, layout: Layout) -> *mut u8 {
        if !engine::hot_slot().admits_alloc(layout.size()) {
            // SAFETY: the caller's promise.
            return unsafe { Self::alloc_cold::<ZEROED>(layout, self) };
        }
        // SAFETY: the caller's promise.
        let block = unsafe { self.alloc_inner::<ZEROED>(layout) };
        // Read again, which is cheaper than keeping it across the call.
        if !block.is_null() && engine::hot_slot().count_alloc(layout.size()) {
            return sample_or_flush(block, layout.size());
        }
        block
    }

    /// The cold functions take `self` last, which leaves the hot path's
    /// arguments in the registers that they came in.
    ///
    /// # Safety
    /// As `GlobalAlloc::alloc`.
    #[cold]
    #[inline(never)]
    unsafe fn alloc_cold<const ZEROED: bool>(layout: Layout, this: &Self) -> *mut u8 {
        if IS_BYPASSED.load(Ordering::Relaxed) {
            // SAFETY: the caller's promise.
            return unsafe { if ZEROED { System.alloc_zeroed(layout) } else { System.alloc(layout) } };
        }
        if cold::is_own() {
            SEEN.set(Some((this.setup, std::ptr::from_ref(&this.setup).addr())));
            return cold::alloc_own(layout, ZEROED);
        }
        // SAFETY: the caller's promise.
        let block = unsafe { this.careful().map_or_else(|| this.alloc_inner::<ZEROED>(layout), |it| it.alloc(layout)) };
        if !block.is_null() {
            cold::allocated(block, layout.size(), Event::Alloc(layout.size()), Boundary::at(&block));
        }
        block
    }

    /// # Safety
    /// As `GlobalAlloc::dealloc`.
    #[cold]
    #[inline(never)]
    unsafe fn dealloc_cold(block: *mut u8, layout: Layout, this: &Self) {
        // SAFETY: `this` hands out only blocks from `inner` and from the arena, or if bypassed from `System`.
        unsafe {
            match this.careful() {
                _ if IS_BYPASSED.load(Ordering::Relaxed) => System.dealloc(block, layout),
                Some(careful) => cold::free(&careful, block, layout),
                None => cold::free(&this.inner, block, layout),
            }
        }
    }

    /// # Safety
    /// As `GlobalAlloc::realloc`.
    #[cold]
    #[inline(never)]
    unsafe fn realloc_cold(block: *mut u8, layout: Layout, new_size: usize, this: &Self) -> *mut u8 {
        let marker = 0_u8;
        // SAFETY: `this` hands out only blocks from `inner` and from the arena, or if bypassed from `System`.
        unsafe {
            match this.careful() {
                _ if IS_BYPASSED.load(Ordering::Relaxed) => System.realloc(block, layout, new_size),
                Some(careful) if !engine::is_own_block(block.addr()) => {
                    careful.end_round();
                    cold::realloc(&careful, block, layout, new_size, Boundary::at(&marker))
                }
                _ => cold::realloc(&this.inner, block, layout, new_size, Boundary::at(&marker)),
            }
        }
    }
}

#[cold]
#[inline(never)]
fn sample_or_flush(block: *mut u8, size: usize) -> *mut u8 {
    cold::allocated(block, size, Event::Counted(size), Boundary::at(&block));
    // Hides that the argument comes back, or callers would keep a copy of it
    // across this call, in a register that the hot path has to save.
    black_box(block)
}

// SAFETY: every block comes from `inner` or from the arena with the caller's
// layout, and goes back to where its address says it came from. Nothing here
// unwinds. SAFETY.md has the full argument.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Tally<A> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.alloc_hot::<false>(layout) }
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.alloc_hot::<true>(layout) }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if FILTER.is_clear(block.addr()) && engine::hot_slot().try_count_free(layout.size()) {
            // SAFETY: the filter marks all of the arena, so the block is `inner`'s.
            unsafe { self.inner.dealloc(block, layout) }
        } else {
            // SAFETY: the caller's promise.
            unsafe { Self::dealloc_cold(block, layout, self) }
        }
    }

    #[inline(always)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let slot = engine::hot_slot();
        if !(FILTER.is_clear(block.addr()) && slot.admits_realloc(layout.size(), new_size)) {
            // SAFETY: the caller's promise.
            return unsafe { Self::realloc_cold(block, layout, new_size, self) };
        }
        // SAFETY: the filter marks all of the arena, so the block is `inner`'s.
        let moved = unsafe { self.inner.realloc(block, layout, new_size) };
        if !moved.is_null() && slot.count_realloc(layout.size(), new_size) {
            return sample_or_flush(moved, new_size);
        }
        moved
    }
}
