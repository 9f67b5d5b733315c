//! One byte for each 2 KiB of address space, zero where no free needs a second look.
//!
//! The low seven bits count the tracked blocks that start there. The top bit
//! says that heaptally's own memory is, or once was, there.
//!
//! The cells are indexed by address, not by hash. Blocks freed together then
//! share cache lines here as well, and only the pages that shadow the heap are
//! ever touched: the filter grows with the heap, and is never rebuilt. With a
//! sample each 512 KiB, one cell in 256 is set, whatever the heap's size up to
//! the 32 GiB at which addresses wrap.
//!
//! A relaxed load is enough on free. Whoever frees a block got its address,
//! through the program's own synchronisation, after the cell was set.

use std::sync::atomic::Ordering::Relaxed;

use super::sync::{AtomicBool, AtomicU8, FILTER_CELLS, array_of, const_fn};

const CELL_SHIFT: u32 = 11;
const OWN: u8 = 0x80;
const FULL: u8 = 0x7f;
const PAGE: usize = 4096;

pub(crate) struct Filter {
    cells: [AtomicU8; FILTER_CELLS],
    /// Which pages of `cells` have been written, and so take up memory.
    touched: [AtomicBool; FILTER_CELLS.div_ceil(PAGE)],
}

impl Filter {
    const_fn! {
        pub(super) fn new() -> Self {
            Self {
                cells: array_of![AtomicU8::new(0); FILTER_CELLS],
                touched: array_of![AtomicBool::new(false); FILTER_CELLS.div_ceil(PAGE)],
            }
        }
    }

    #[inline(always)]
    pub(super) fn index(address: usize) -> usize {
        (address >> CELL_SHIFT) % FILTER_CELLS
    }

    #[inline(always)]
    fn load(&self, address: usize) -> u8 {
        self.cells[Self::index(address)].load(Relaxed)
    }

    /// True if the block at `address` is surely neither tracked nor ours.
    #[inline(always)]
    pub(crate) fn is_clear(&self, address: usize) -> bool {
        self.load(address) == 0
    }

    #[inline]
    pub(super) fn may_be_tracked(&self, address: usize) -> bool {
        self.load(address) & FULL != 0
    }

    #[inline]
    pub(super) fn may_be_own(&self, address: usize) -> bool {
        self.load(address) & OWN != 0
    }

    #[inline]
    fn cell_to_write(&self, address: usize) -> &AtomicU8 {
        let index = Self::index(address);
        if !self.touched[index / PAGE].load(Relaxed) {
            self.touched[index / PAGE].store(true, Relaxed);
        }
        &self.cells[index]
    }

    /// Counts a block, unless its cell is full. The caller holds the lock of
    /// the cell's shard, as for `decrement`.
    #[inline]
    pub(super) fn try_increment(&self, address: usize) -> bool {
        let has_room = self.load(address) & FULL != FULL;
        if has_room {
            self.cell_to_write(address).fetch_add(1, Relaxed);
        }
        has_room
    }

    #[inline]
    pub(super) fn is_full(&self, address: usize) -> bool {
        self.load(address) & FULL == FULL
    }

    #[inline]
    pub(super) fn decrement(&self, address: usize) {
        self.cells[Self::index(address)].fetch_sub(1, Relaxed);
    }

    /// Marks `len` bytes as ours, for good: a stale mark only costs time.
    pub(super) fn mark_own(&self, start: usize, len: usize) {
        for cell in start >> CELL_SHIFT..=(start + len - 1) >> CELL_SHIFT {
            self.cell_to_write(cell << CELL_SHIFT).fetch_or(OWN, Relaxed);
        }
    }

    pub(super) fn resident_bytes(&self) -> usize {
        self.touched.iter().filter(|page| page.load(Relaxed)).count() * PAGE
    }
}
