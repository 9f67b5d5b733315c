//! Recognises a recently seen stack without walking it.
//!
//! A walk is slow because each step depends on the one before. Checking a known stack is fast: its return
//! addresses lie at known offsets, so the processor can load them all at once. Candidates are looked up by their
//! innermost return address and their depth.
//!
//! The check is sound because a return address determines the size of its frame, and so the offset of the next
//! return address, all the way to the top of the stack, which must match too. Only a frame of varying size that
//! holds a stale copy of the outer return addresses could cause a false match.

use crate::engine::link::Link;
use crate::engine::stacks::StackNode;

const SET_BITS: u32 = 9;

#[repr(align(64))]
pub(super) struct Set([Link<StackNode>; 8]);

static SETS: [Set; 1 << SET_BITS] = [const { Set([const { Link::new() }; 8]) }; 1 << SET_BITS];

pub(super) const STATIC_BYTES: usize = size_of::<Set>() << SET_BITS;

impl Set {
    #[inline(always)]
    pub(super) fn of(code: usize, depth: usize) -> &'static Self {
        &SETS[((code as u64 ^ (depth as u64) << 24).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SET_BITS)) as usize]
    }

    #[inline(always)]
    pub(super) fn stacks(&self) -> impl Iterator<Item = &'static StackNode> {
        self.0.iter().map_while(Link::get)
    }

    /// Threads that race here may drop or repeat an entry, which is harmless.
    pub(super) fn add(&self, node: &'static StackNode) {
        let mut moving = node;
        for way in &self.0 {
            let displaced = way.get();
            way.set(moving);
            let Some(displaced) = displaced else { return };
            moving = displaced;
        }
    }
}
