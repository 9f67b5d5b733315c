//! A thread's last stack, from which the next walk takes the outer frames.
//!
//! A walk is slow because each step depends on the one before. Checking known frames is fast: their return addresses lie
//! at known places, so the processor can load them all at once. The unwinder checks the last stack from the outside in,
//! and then walks only until it meets a frame that is still there. Only the frames inside that one are hashed.
//!
//! The check is sound because a return address determines the size of its frame, and so the place of the next return
//! address. Only a frame of varying size that holds a stale copy of all the outer return addresses could cause a false
//! match.

use std::cell::Cell;

use allocator_api2::boxed::Box;

use super::arena::Arena;
use super::stack_id::{MAX_FRAMES, PathHash};

/// The frames are innermost first, and end at the end of the arrays.
pub(super) struct Trail {
    addresses: [u64; MAX_FRAMES],
    /// Where each return address lay on the thread's stack.
    places: [usize; MAX_FRAMES],
    /// The hash of each frame and those outside it.
    hashes: [PathHash; MAX_FRAMES + 1],
    /// The index of the innermost frame that may be reused.
    start: usize,
    /// Whether the stack was too deep, and lost its outer frames.
    is_cut: bool,
}

/// A thread's trail, if it has one. Dropping this puts the trail back.
pub(super) struct Loan<'a> {
    pub(super) trail: Option<Box<Trail, Arena>>,
    pub(super) home: &'a Cell<Option<Box<Trail, Arena>>>,
}

impl Loan<'_> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn get(&mut self) -> Option<&mut Trail> {
        self.trail.as_deref_mut()
    }
}

impl Drop for Loan<'_> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn drop(&mut self) {
        self.home.set(self.trail.take());
    }
}

/// A walk in progress. Its frames fill the trail's arrays from the front, and a known frame that they overwrite is known no
/// more. So `len <= known`, and `finish` only ever moves a frame towards the end.
pub(super) struct Walk<'a> {
    trail: &'a mut Trail,
    len: usize,
    /// The index of the innermost frame that is still on the stack, and that the walk has not passed.
    known: usize,
    has_met: bool,
}

impl Trail {
    #[cold]
    #[inline(never)]
    pub(super) fn new() -> Option<Box<Self, Arena>> {
        // It is made in place, since the thread may have little stack left.
        // SAFETY: all zeros is a valid value of each field.
        let mut trail = unsafe { Box::<Self, _>::try_new_zeroed_in(Arena).ok()?.assume_init() };
        (trail.hashes[MAX_FRAMES], trail.start) = (PathHash::EMPTY, MAX_FRAMES);
        Some(trail)
    }

    /// `holds` says whether a place in the running stack holds a return address.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn start_walk(&mut self, holds: impl Fn(usize, u64) -> bool) -> Walk<'_> {
        let start = self.start.min(MAX_FRAMES);
        let mut frames = self.places[start..].iter().zip(&self.addresses[start..]);
        let known =
            frames.rposition(|(&place, &address)| !holds(place, address)).map_or(start, |gone| start + gone + 1);
        Walk { trail: self, len: 0, known, has_met: false }
    }
}

impl<'a> Walk<'a> {
    /// Whether the frame whose return address lies at `place` is known, and so are all outside it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[allow(dead_code, reason = "the portable unwinder has no use for it")]
    pub(super) fn meets(&mut self, place: usize) -> bool {
        while self.known < MAX_FRAMES && self.trail.places[self.known] < place {
            self.known += 1;
        }
        // A cut stack lacks frames that a shallower one would show.
        self.has_met =
            self.trail.places.get(self.known) == Some(&place) && (!self.trail.is_cut || self.known == self.len);
        self.has_met
    }

    /// Adds a frame, and returns its address for the caller to tag. Returns `None` if no further frame will fit.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn push(&mut self, place: usize, address: u64) -> Option<&mut u64> {
        let index = self.len % MAX_FRAMES;
        (self.trail.places[index], self.trail.addresses[index]) = (place, address);
        (self.len, self.known) = (index + 1, self.known.max(index + 1));
        (self.len < MAX_FRAMES).then(|| &mut self.trail.addresses[index])
    }

    /// The whole stack and its hash. Unless the walk `is_repeatable`, the next one reuses none of its new frames.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn finish(self, is_repeatable: bool) -> (PathHash, &'a [u64]) {
        let (trail, outer) = (self.trail, if self.has_met { self.known.min(MAX_FRAMES) } else { MAX_FRAMES });
        if !self.has_met {
            trail.is_cut = self.len == MAX_FRAMES;
        }
        let (mut hash, mut start) = (trail.hashes[outer], outer);
        for from in (0..self.len.min(outer)).rev() {
            start = (start - 1) % MAX_FRAMES;
            hash = hash.then(trail.addresses[from]);
            (trail.addresses[start], trail.places[start]) = (trail.addresses[from], trail.places[from]);
            trail.hashes[start] = hash;
        }
        trail.start = if is_repeatable { start } else { outer };
        (hash, &trail.addresses[start..])
    }
}
