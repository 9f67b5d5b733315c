//! Reads the stack without ever touching memory that is not mapped.

use std::arch::asm;
use std::cell::Cell;

use crate::engine::guard::guarded;
use crate::sys::{self, PAGE};

/// The bytes below the stack pointer that a signal leaves alone.
const RED_ZONE: usize = 128;

/// On a stack of unknown extent, frames are followed this far.
const MAX_PROBED_BYTES: usize = 256 << 10;

thread_local! {
    static BOUNDS: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

/// While a value of this type exists, the C library is not asked for the bounds of this thread's stack. It calls `malloc`
/// under the lock that answering takes. Unless the bounds are known already, each page is probed instead.
pub(crate) struct Unasked(Option<(usize, usize)>);

impl Unasked {
    #[inline]
    pub(crate) fn start() -> Self {
        Self(BOUNDS.replace(BOUNDS.get().or(Some((0, 0)))))
    }
}

impl Drop for Unasked {
    #[inline]
    fn drop(&mut self) {
        BOUNDS.set(self.0);
    }
}

/// The part of the running stack that may be read.
#[derive(Clone, Copy)]
pub(super) struct StackMemory {
    start: usize,
    pub(super) end: usize,
    /// The lowest address of the thread's own stack, if that is the one running.
    /// On a coroutine's or a signal's stack, each page is probed instead.
    limit: Option<usize>,
}

impl StackMemory {
    #[inline]
    pub(super) fn above(pointer: usize) -> Self {
        let (low, high) = BOUNDS.get().unwrap_or_else(Self::find_bounds);
        if (low..high).contains(&pointer) {
            Self { start: pointer, end: high, limit: Some(low) }
        } else {
            Self { start: pointer, end: pointer.next_multiple_of(PAGE), limit: None }
        }
    }

    /// The stack of the code that a signal interrupted, which may be another than the running one.
    pub(super) fn interrupted_at(pointer: usize) -> Option<Self> {
        // Just after a function has restored a register, its rule still finds the value below the stack pointer.
        let start = pointer.checked_sub(RED_ZONE)?;
        (sys::is_readable(start) && sys::is_readable(pointer)).then(|| Self::above(start))
    }

    #[cold]
    fn find_bounds() -> (usize, usize) {
        // Set before the call, in case the C library's `malloc` leads back here.
        BOUNDS.set(Some((0, 0)));
        let bounds = guarded(|_| sys::stack_bounds()).unwrap_or((0, 0));
        BOUNDS.set(Some(bounds));
        bounds
    }

    #[cold]
    pub(super) fn extend_to(&mut self, end: usize) -> bool {
        while self.limit.is_none()
            && self.end < end
            && self.end - self.start < MAX_PROBED_BYTES
            && sys::is_readable(self.end)
        {
            self.end += PAGE;
        }
        end <= self.end
    }

    #[inline]
    pub(super) fn has_room(&self, bytes: usize) -> bool {
        match self.limit {
            Some(limit) => self.start - limit >= bytes,
            None => sys::has_room_below(self.start, bytes),
        }
    }

    /// The word `offset` bytes below `frame`, which is at most `self.end`.
    #[inline(always)]
    pub(super) fn read(&self, frame: usize, offset: u16) -> Option<usize> {
        // SAFETY: the condition puts the word between `self.start` and `frame`, which is within this stack.
        (offset >= 8 && usize::from(offset) <= frame - self.start).then(|| unsafe { load(frame - usize::from(offset)) })
    }

    /// The word at any `address` that is within this stack.
    pub(super) fn word_at(&mut self, address: usize) -> Option<usize> {
        let end = address.checked_add(8).filter(|&end| address >= self.start && self.extend_to(end))?;
        self.read(end, 8)
    }

    /// A function that tells whether an address, at `first` or above it in this stack, holds a given word.
    #[inline(always)]
    pub(super) fn checker(&self, first: usize) -> impl Fn(usize, u64) -> bool + use<> {
        let first = first.max(self.start);
        let span = self.end.saturating_sub(first).saturating_sub(7);
        // SAFETY: the condition puts the whole word between `self.start` and `self.end`.
        move |address, word| address.wrapping_sub(first) < span && unsafe { load(address) } as u64 == word
    }
}

/// Rust has no pointer to other functions' frames, so the load is made in
/// assembly, where any mapped byte may be read.
///
/// # Safety
/// The word at `address` lies within a [`StackMemory`] of the calling thread.
#[inline(always)]
unsafe fn load(address: usize) -> usize {
    let word: usize;
    // SAFETY: all of a `StackMemory` is mapped.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("ldr {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
    }
    // AArch64 may sign return addresses in their top bits.
    if cfg!(target_arch = "aarch64") { word & ((1 << 48) - 1) } else { word }
}
