//! Lets a free decide with one load that its block is neither tracked nor heaptally's own.
//!
//! The filter has a one-byte cell for each 2 KiB of address space. The low seven bits of a cell count the tracked
//! blocks that start there. The top bit is set if heaptally's arena uses, or once used, that range. A free whose
//! cell is zero stays on the hot path.
//!
//! Cells are indexed by address, not by hash, so blocks that are freed together share cache lines here too. Only
//! the cells that cover the heap are ever touched: the filter's resident size grows with the heap, and it is
//! never rebuilt. With one sample in 512 KiB, one cell in 256 is set, for any heap up to the 32 GiB at which the
//! index wraps.
//!
//! A relaxed load is enough on free. The freeing thread received the address through the program's own
//! synchronisation, after the cell was set.

use std::sync::atomic::Ordering::Relaxed;

use super::fused;
use super::sync::{AtomicBool, AtomicU8, FILTER_CELLS, FilterCells, array_of, const_fn, global};

const CELL_SHIFT: u32 = 11;
/// The bit that marks the arena's addresses.
const INTERNAL: u8 = 0x80;
/// The bits that count tracked blocks, and so the highest count.
const FULL: u8 = 0x7f;
const PAGE: usize = 4096;

global! { pub(crate) static FILTER: Filter = Filter::new(); }

pub(crate) struct Filter {
    cells: FilterCells,
    /// Which pages of `cells` have been written, and so take up memory.
    touched: [AtomicBool; FILTER_CELLS.div_ceil(PAGE)],
}

impl Filter {
    const_fn! {
        pub(super) fn new() -> Self {
            Self {
                cells: FilterCells::new(),
                touched: array_of![AtomicBool::new(false); FILTER_CELLS.div_ceil(PAGE)],
            }
        }
    }

    #[inline(always)]
    pub(super) fn index(address: usize) -> usize {
        fused::bits::<CELL_SHIFT, { FILTER_CELLS.ilog2() }>(address)
    }

    /// Zero if the block at `address` is surely neither tracked nor ours.
    #[inline(always)]
    pub(super) fn cell(&self, address: usize) -> u8 {
        self.cells.at(Self::index(address)).load(Relaxed)
    }

    #[inline]
    pub(super) fn may_be_tracked(&self, address: usize) -> bool {
        self.cell(address) & FULL != 0
    }

    #[inline]
    pub(super) fn may_be_internal(&self, address: usize) -> bool {
        self.cell(address) & INTERNAL != 0
    }

    #[inline]
    fn cell_to_write(&self, address: usize) -> &AtomicU8 {
        let index = Self::index(address);
        if !self.touched[index / PAGE].load(Relaxed) {
            self.touched[index / PAGE].store(true, Relaxed);
        }
        self.cells.at(index)
    }

    /// Counts a tracked block, and returns false if its cell is full. As for `decrement`, the caller holds the
    /// lock of the table shard that the cell belongs to.
    #[inline]
    pub(super) fn try_increment(&self, address: usize) -> bool {
        let has_room = self.cell(address) & FULL != FULL;
        if has_room {
            self.cell_to_write(address).fetch_add(1, Relaxed);
        }
        has_room
    }

    #[inline]
    pub(super) fn is_full(&self, address: usize) -> bool {
        self.cell(address) & FULL == FULL
    }

    #[inline]
    pub(super) fn decrement(&self, address: usize) {
        self.cells.at(Self::index(address)).fetch_sub(1, Relaxed);
    }

    /// Marks `len` bytes as the arena's. A mark is never cleared, since a stale one only sends a free to the cold
    /// path.
    pub(super) fn mark_internal(&self, start: usize, len: usize) {
        for cell in start >> CELL_SHIFT..=(start + len - 1) >> CELL_SHIFT {
            self.cell_to_write(cell << CELL_SHIFT).fetch_or(INTERNAL, Relaxed);
        }
    }

    pub(super) fn resident_bytes(&self) -> usize {
        self.touched.iter().filter(|page| page.load(Relaxed)).count() * PAGE
    }
}
