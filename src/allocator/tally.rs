//! `Tally`, the global allocator.
//!
//! The hot path is all here, inlined: it updates the thread's counters, and calls the wrapped allocator.
//! A small block is counted first, and taken back if there is no memory for it. `sample_or_flush` and the `_cold` functions handle every other case, and report it to `engine::hooks`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fmt;
use std::hint::black_box;
use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;

use super::Backend;
use super::detect::{IS_BYPASSED, Kind, SEEN, Setup};
use crate::engine::Source::Rust;
use crate::engine::quarantine::{self, Quarantine};
use crate::engine::{self, Ahead, Boundary, FILTER, Internal, MAX_SMALL, hooks};

/// A global allocator that counts and tracks what it passes on to `A`.
///
/// [`install!`](crate::install) is the short way to use it. To choose the allocator:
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
    pub(super) setup: Setup,
}

impl<A> Tally<A> {
    /// Wraps any allocator. [`fragmentation`](crate::fragmentation) is `None`
    /// unless it is also given a [backend](Self::with_backend).
    #[track_caller]
    pub const fn new(inner: A) -> Self {
        let file = Location::caller().file();
        let (backend, package, module, _type_name) = (None, None, None, std::any::type_name::<A>);
        let (kind, purge, at_start, block_lister) =
            (Kind::Other, (|| {}) as fn(), (|| {}) as fn(), (|| None) as fn() -> _);
        Self {
            inner,
            setup: Setup {
                backend,
                kind,
                cpp_name: None,
                purge,
                at_start,
                block_lister,
                _type_name,
                file,
                package,
                module,
            },
        }
    }

    /// Sets the backend, which reports how much memory the wrapped allocator holds.
    #[must_use]
    pub const fn with_backend(mut self, backend: &'static dyn Backend) -> Self {
        self.setup.backend = Some(backend);
        self
    }

    /// Says that the wrapped allocator is the C library's.
    pub(super) const fn over_malloc(mut self) -> Self {
        self.setup.kind = Kind::Malloc;
        #[cfg(all(target_os = "linux", target_env = "gnu", not(miri)))]
        {
            self.setup.backend = Some(&super::glibc::Glibc);
        }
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
        Self::new(System).over_malloc()
    }
}

#[cfg(feature = "mimalloc")]
impl Tally<mimalloc::MiMalloc> {
    /// Wraps mimalloc, as [`install!`](crate::install) does.
    #[track_caller]
    pub const fn mimalloc() -> Self {
        let mut tally = Self::new(mimalloc::MiMalloc);
        tally.setup.kind = Kind::Mimalloc;
        #[cfg(not(miri))]
        {
            tally.setup.backend = Some(&super::mimalloc::Mimalloc);
            tally.setup.purge = super::mimalloc::purge_expired;
            #[cfg(all(target_os = "linux", feature = "record-lean"))]
            {
                tally.setup.block_lister = super::mimalloc_blocks::lister;
            }
        }
        tally
    }
}

impl<A> fmt::Debug for Tally<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tally").finish_non_exhaustive()
    }
}

impl<A: GlobalAlloc> Tally<A> {
    /// The wrapper to use in place of `inner` while retainers are tracked. Every call takes the cold path then.
    #[inline]
    fn quarantine(&self) -> Option<Quarantine<'_>> {
        // A `Tally` is identified by the address of its `setup` field, which differs even if it wraps another
        // `Tally`. Only a constant of the same type and contents can share it, and that is the same allocator.
        let is_on = quarantine::is_on_for(std::ptr::from_ref(&self.setup).addr());
        // SAFETY: `is_on` holds only for the `Tally` behind the global allocator. That is a static, so every
        // call passes the same `inner`.
        is_on.then(|| unsafe { Quarantine::new(&self.inner, self.setup.kind != Kind::Other) })
    }

    /// # Safety
    /// As `GlobalAlloc::alloc`.
    #[inline(always)]
    unsafe fn alloc_inner(&self, layout: Layout, is_zeroed: bool) -> *mut u8 {
        // SAFETY: the caller's layout is passed on unchanged.
        unsafe { if is_zeroed { self.inner.alloc_zeroed(layout) } else { self.inner.alloc(layout) } }
    }

    /// # Safety
    /// As `GlobalAlloc::alloc`.
    #[inline(always)]
    unsafe fn alloc_hot<const ZEROED: bool>(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller promises a layout of non-zero size, and it is passed on unchanged. Unless the slot refuses, the
        // size is small.
        unsafe {
            match engine::hot_slot().count_ahead(layout.size()) {
                Ahead::Counted => {
                    let block = self.alloc_small(layout, ZEROED);
                    if block.is_null() { take_back(layout.size()) } else { block }
                }
                Ahead::AboveHigh => Self::alloc_above_high::<ZEROED>(layout, self),
                Ahead::Sampled => Self::alloc_sampled(layout, ZEROED, self),
                Ahead::Refused => Self::alloc_and_count::<ZEROED>(layout, self),
            }
        }
    }

    /// # Safety
    /// As `GlobalAlloc::alloc`, and the size is at most `MAX_SMALL`.
    #[inline(always)]
    unsafe fn alloc_small(&self, layout: Layout, is_zeroed: bool) -> *mut u8 {
        // SAFETY: as the caller promises.
        unsafe {
            std::hint::assert_unchecked(layout.size() <= MAX_SMALL);
            self.alloc_inner(layout, is_zeroed)
        }
    }

    /// Allocates a block that is counted already, and that takes its thread's net bytes to a new high.
    ///
    /// # Safety
    /// As `alloc_small`.
    #[inline(never)]
    unsafe fn alloc_above_high<const ZEROED: bool>(layout: Layout, this: &Self) -> *mut u8 {
        // SAFETY: as the caller promises.
        match unsafe { this.alloc_small(layout, ZEROED) } {
            block if block.is_null() => take_back(layout.size()),
            block if engine::hot_slot().raise_high() => sample_or_flush(block, layout.size()),
            block => block,
        }
    }

    /// # Safety
    /// As `alloc_small`.
    #[cold]
    #[inline(never)]
    unsafe fn alloc_sampled(layout: Layout, is_zeroed: bool, this: &Self) -> *mut u8 {
        // SAFETY: as the caller promises.
        let block = unsafe { this.alloc_small(layout, is_zeroed) };
        if block.is_null() {
            return take_back(layout.size());
        }
        engine::hot_slot().raise_high();
        sample_or_flush(block, layout.size())
    }

    /// For a block that is too large to be counted ahead, or while the slot is forced onto the cold path.
    ///
    /// # Safety
    /// As `GlobalAlloc::alloc`.
    #[inline(never)]
    unsafe fn alloc_and_count<const ZEROED: bool>(layout: Layout, this: &Self) -> *mut u8 {
        if !engine::hot_slot().allows_alloc(Rust, layout.size()) {
            // SAFETY: the caller promises a layout of non-zero size, and it is passed on unchanged.
            return unsafe { Self::alloc_cold(layout, ZEROED, this) };
        }
        // SAFETY: the caller promises a layout of non-zero size, and it is passed on unchanged.
        let block = unsafe { this.alloc_inner(layout, ZEROED) };
        // Reading the thread-local again is cheaper than keeping it in a register across the call.
        if !block.is_null() && engine::hot_slot().count_alloc(Rust, layout.size()) {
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
    unsafe fn alloc_cold(layout: Layout, is_zeroed: bool, this: &Self) -> *mut u8 {
        if let Some(other) = uncounted_allocator(engine::is_guarded()) {
            // This is how `global_tally` learns which `Tally` is installed.
            SEEN.set((!IS_BYPASSED.load(Relaxed)).then(|| (this.setup, std::ptr::from_ref(&this.setup).addr())));
            // SAFETY: the caller promises a layout of non-zero size, and it is passed on unchanged.
            return unsafe { if is_zeroed { other.alloc_zeroed(layout) } else { other.alloc(layout) } };
        }
        // SAFETY: the caller promises a layout of non-zero size, and it is passed on unchanged.
        let block =
            unsafe { this.quarantine().map_or_else(|| this.alloc_inner(layout, is_zeroed), |it| it.alloc(layout)) };
        if !block.is_null() {
            hooks::on_alloc(Rust, block.addr(), layout.size(), /* is_counted */ false, Boundary::at(&block));
        }
        block
    }

    /// The hot path does not count the allocations that keep net bytes above the floor, so this checks now and then.
    ///
    /// # Safety
    /// As `GlobalAlloc::dealloc`, and the block is `inner`'s and not tracked.
    #[cold]
    #[inline(never)]
    unsafe fn dealloc_near_floor(block: *mut u8, layout: Layout, this: &Self) {
        // SAFETY: as the caller promises.
        unsafe {
            match engine::hot_slot().count_free_unless_due(Rust, layout.size()) {
                true => this.inner.dealloc(block, layout),
                false => Self::dealloc_cold(block, layout, this),
            }
        }
    }

    /// # Safety
    /// As `GlobalAlloc::dealloc`.
    #[cold]
    #[inline(never)]
    unsafe fn dealloc_cold(block: *mut u8, layout: Layout, this: &Self) {
        // SAFETY: the caller passes a live block of `this`, with its layout. If we are bypassed, it came from
        // `System`. Otherwise its address tells whether it came from the arena or from `inner`, and it goes back
        // there.
        unsafe {
            if let Some(other) = uncounted_allocator(engine::is_internal(block.addr())) {
                return other.dealloc(block, layout);
            }
            hooks::on_free(Rust, block.addr(), layout.size());
            match this.quarantine() {
                Some(quarantine) => quarantine.dealloc(block, layout),
                None => this.inner.dealloc(block, layout),
            }
        }
    }

    /// # Safety
    /// As `GlobalAlloc::realloc`.
    #[cold]
    #[inline(never)]
    unsafe fn realloc_cold(block: *mut u8, layout: Layout, new_size: usize, this: &Self) -> *mut u8 {
        // SAFETY: the caller passes a live block of `this`, with its layout. If we are bypassed, it came from
        // `System`. Otherwise its address tells whether it came from the arena or from `inner`, and it goes back
        // there.
        unsafe {
            if let Some(other) = uncounted_allocator(engine::is_internal(block.addr())) {
                return other.realloc(block, layout, new_size);
            }
            let quarantine = this.quarantine().inspect(Quarantine::sweep_if_due);
            let call = hooks::Realloc::begin(block.addr(), layout.size());
            let moved = match quarantine {
                Some(quarantine) => quarantine.realloc(block, layout, new_size),
                None => this.inner.realloc(block, layout, new_size),
            };
            call.end(Rust, moved.addr(), new_size, Boundary::at(&moved));
            moved
        }
    }
}

/// The allocator for a call that is not counted: `System` if the standard library bypasses us, and otherwise the
/// arena if the call `is_internal`.
#[inline]
fn uncounted_allocator(is_internal: bool) -> Option<&'static dyn GlobalAlloc> {
    if IS_BYPASSED.load(Relaxed) { Some(&System) } else { is_internal.then_some(&Internal) }
}

/// Takes a failed allocation out of the counters, and returns null.
#[cold]
#[inline(never)]
fn take_back(size: usize) -> *mut u8 {
    engine::hot_slot().take_back(size);
    black_box(std::ptr::null_mut())
}

/// The cold path for a block that is already counted. The block may be sampled, or the thread's counts may be due
/// to be added to the process-wide total.
#[cold]
#[inline(never)]
fn sample_or_flush(block: *mut u8, size: usize) -> *mut u8 {
    hooks::on_alloc(Rust, block.addr(), size, /* is_counted */ true, Boundary::at(&block));
    // This hides from the optimiser that the argument is returned. Otherwise callers would keep a copy across
    // the call, in a register that the hot path would have to save.
    black_box(block)
}

// SAFETY: every block comes from `inner` or from the arena with the caller's
// layout, and goes back to where its address says it came from. Nothing here
// unwinds. SAFETY.md has the full argument.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Tally<A> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller promises a layout of non-zero size, and it is passed on unchanged.
        unsafe { self.alloc_hot::<false>(layout) }
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller promises a layout of non-zero size, and it is passed on unchanged.
        unsafe { self.alloc_hot::<true>(layout) }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let slot = engine::hot_slot();
        // SAFETY: the caller promises a live block of ours with its layout, and both are passed on unchanged. The filter
        // marks all of the arena, so a block that may be freed here is `inner`'s.
        unsafe {
            if !slot.allows_free(&FILTER, block.addr()) {
                Self::dealloc_cold(block, layout, self);
            } else if slot.try_count_free(Rust, layout.size()) {
                self.inner.dealloc(block, layout);
            } else {
                Self::dealloc_near_floor(block, layout, self);
            }
        }
    }

    #[inline(always)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let slot = engine::hot_slot();
        if !(slot.allows_free(&FILTER, block.addr()) && slot.allows_realloc(Rust, layout.size(), new_size)) {
            // SAFETY: the caller promises a live block of ours, its layout and a valid new size, all passed on unchanged.
            return unsafe { Self::realloc_cold(block, layout, new_size, self) };
        }
        // SAFETY: the filter marks all of the arena, so the block is `inner`'s.
        let moved = unsafe { self.inner.realloc(block, layout, new_size) };
        if !moved.is_null() && slot.count_realloc(Rust, layout.size(), new_size) {
            return sample_or_flush(moved, new_size);
        }
        moved
    }
}
