//! The name of a stack: a hash of its return addresses.
//!
//! Blocks hold this in place of a pointer, so a stack can be dropped without leaving anything dangling. Stacks are never
//! compared address by address. Among a million of them, the chance that any two share their 61 bits of hash is one in
//! four million, and those two would then be shown as one.

use super::counts::Source;
use super::scramble::scramble;

/// Deeper stacks keep their innermost frames.
pub(crate) const MAX_FRAMES: usize = 128;

// The flags are in the middle, because a hash table uses both ends of the number.
const IS_C: u64 = 1 << 32;
const IS_KNOWN: u64 = 1 << 33;
const IS_FOLDED: u64 = 1 << 34;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StackId(u64);

/// The hash of a stack's outer frames. It grows inwards, so stacks that share those frames share the work.
#[derive(Clone, Copy)]
pub(super) struct PathHash(u64);

impl PathHash {
    pub(super) const EMPTY: Self = Self(0x243f_6a88_85a3_08d3);

    /// `addresses` are innermost first, as everywhere.
    pub(super) fn of(addresses: &[u64]) -> Self {
        addresses.iter().rfold(Self::EMPTY, |hash, &address| hash.then(address))
    }

    #[inline(always)]
    pub(super) fn then(self, address: u64) -> Self {
        Self(scramble(self.0 ^ address))
    }
}

impl StackId {
    /// Stands in for the stacks that there was no room for.
    #[inline]
    pub(super) const fn unknown(source: Source) -> Self {
        Self(if matches!(source, Source::C) { IS_C } else { 0 })
    }

    #[inline]
    pub(super) fn new(path: PathHash, source: Source) -> Self {
        Self(path.0 & !(IS_C | IS_FOLDED) | IS_KNOWN | Self::unknown(source).0)
    }

    /// Names the sum of the dropped stacks that have these innermost `addresses`.
    pub(super) fn folded(addresses: &[u64], source: Source) -> Self {
        Self(Self::new(PathHash::of(addresses), source).0 | IS_FOLDED)
    }

    /// Whether it names a whole stack, and is neither unknown nor folded.
    #[inline]
    pub(super) fn is_whole(self) -> bool {
        self.0 & (IS_KNOWN | IS_FOLDED) == IS_KNOWN
    }

    /// `C` if the stack ends in a call to `malloc`.
    pub(crate) fn source(self) -> Source {
        if self.0 & IS_C == 0 { Source::Rust } else { Source::C }
    }

    #[inline]
    pub(super) fn hash(self) -> u64 {
        self.0
    }

    /// Picks one of `count` places, by bits that a hash table does not use.
    #[inline]
    pub(super) fn index(self, count: usize) -> usize {
        (self.0 >> 40) as usize % count
    }
}
