//! The arena: heaptally's internal memory, kept apart from the program's so that it appears in no figure.
//!
//! Small blocks come from `dlmalloc`, which works on fixed-size segments. Each large block gets a mapping of its
//! own. A block's address decides whether it is internal: the filter gives a quick "no", and the sorted list of
//! regions gives the final answer.
//!
//! An empty segment returns its pages to the kernel but stays mapped. If it were unmapped, the program's heap
//! could reuse addresses that the filter still marks, and their frees would take the cold path.

use std::alloc::Layout;
use std::cell::RefCell;
use std::ops::Range;
use std::ptr::{self, NonNull};

use allocator_api2::alloc::{AllocError, Allocator};
use allocator_api2::vec::Vec;
use dlmalloc::Dlmalloc;

use super::filter::FILTER;
use super::lock::Lock;
use crate::sys;

const SEGMENT: usize = 256 << 10;

/// A block whose size and alignment add up to this gets its own mapping.
const MAPPED_ALONE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Segment,
    SpareSegment,
    OneBlock,
}

#[derive(Clone, Copy)]
struct Region {
    start: *mut u8,
    len: usize,
    usage: Use,
}

/// Every region that the arena has mapped, sorted by address.
pub(super) struct Regions(RefCell<Vec<Region, Pages>>);

// SAFETY: the pointers are to mappings that belong to no one thread.
unsafe impl Send for Regions {}

pub(super) static HEAP: Lock<Dlmalloc<Regions>> = Lock::new({
    let mut heap = Dlmalloc::new_with_allocator(Regions(RefCell::new(Vec::new_in(Pages))));
    assert!(heap.set_granularity(SEGMENT));
    heap.set_max_release_check_rate(256);
    heap
});

impl Regions {
    fn add(&self, region: Region) -> bool {
        let mut list = self.0.borrow_mut();
        let has_room = list.try_reserve(1).is_ok();
        if has_room {
            let index = list.partition_point(|other| other.start < region.start);
            list.insert(index, region);
        }
        has_room
    }

    fn find(&self, block: *mut u8) -> Option<usize> {
        let list = self.0.borrow();
        let index = list.partition_point(|region| region.start <= block).checked_sub(1)?;
        (block.addr() - list[index].start.addr() < list[index].len).then_some(index)
    }

    fn take_segment(&self) -> Option<*mut u8> {
        if let Some(spare) = self.0.borrow_mut().iter_mut().find(|region| region.usage == Use::SpareSegment) {
            spare.usage = Use::Segment;
            return Some(spare.start);
        }
        let start = sys::map(SEGMENT)?.as_ptr();
        if !self.add(Region { start, len: SEGMENT, usage: Use::Segment }) {
            // SAFETY: mapped above and handed to nobody.
            unsafe { sys::unmap(start, SEGMENT) };
            return None;
        }
        FILTER.mark_internal(start.addr(), SEGMENT);
        Some(start)
    }
}

// SAFETY: `alloc` hands out whole segments that nothing else uses, and they
// stay valid until `dlmalloc` gives them back.
unsafe impl dlmalloc::Allocator for Regions {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let start = (size <= SEGMENT).then(|| self.take_segment()).flatten();
        (start.unwrap_or(ptr::null_mut()), SEGMENT, 0)
    }

    fn remap(&self, _start: *mut u8, _old: usize, _new: usize, _can_move: bool) -> *mut u8 {
        ptr::null_mut()
    }

    fn free_part(&self, start: *mut u8, old: usize, new: usize) -> bool {
        new.is_multiple_of(SEGMENT) && self.free(start.wrapping_add(new), old - new)
    }

    /// `dlmalloc` joins segments that touch, so it may return several at once.
    fn free(&self, start: *mut u8, size: usize) -> bool {
        let Some(first) = self.find(start) else { return false };
        for region in self.0.borrow_mut().iter_mut().skip(first).take(size / SEGMENT) {
            region.usage = Use::SpareSegment;
            // SAFETY: `dlmalloc` has no block left in this segment.
            unsafe { sys::purge(region.start, SEGMENT) };
        }
        true
    }

    fn can_release_part(&self, _flags: u32) -> bool {
        true
    }

    fn allocates_zeros(&self) -> bool {
        false
    }

    fn page_size(&self) -> usize {
        sys::PAGE
    }
}

fn is_mapped_alone(layout: Layout) -> bool {
    layout.size() + layout.align() >= MAPPED_ALONE
}

/// Allocates an internal block, or returns null.
pub(crate) fn alloc(layout: Layout) -> *mut u8 {
    if !is_mapped_alone(layout) {
        // SAFETY: `malloc` accepts any size and any power of two as alignment.
        return HEAP.with(|heap| unsafe { heap.malloc(layout.size(), layout.align()) });
    }
    let len = (layout.size() + layout.align().saturating_sub(sys::PAGE)).max(1);
    let Some(start) = sys::map(len).map(NonNull::as_ptr) else { return ptr::null_mut() };
    if !HEAP.with(|heap| heap.allocator().add(Region { start, len, usage: Use::OneBlock })) {
        // SAFETY: mapped above and handed to nobody.
        unsafe { sys::unmap(start, len) };
        return ptr::null_mut();
    }
    let block = start.map_addr(|address| address.next_multiple_of(layout.align()));
    FILTER.mark_internal(block.addr(), 1);
    block
}

/// Whether the live block at `address` came from the arena.
#[inline]
pub(crate) fn is_internal(address: usize) -> bool {
    FILTER.may_be_internal(address)
        && HEAP.with(|heap| heap.allocator().find(ptr::without_provenance_mut(address)).is_some())
}

/// # Safety
/// `block` came from [`alloc`] with this layout, and is not used again.
pub(crate) unsafe fn free(block: *mut u8, layout: Layout) {
    if !is_mapped_alone(layout) {
        // SAFETY: the same layout sent `alloc` to `malloc`.
        return HEAP.with(|heap| unsafe { heap.free(block, layout.size(), layout.align()) });
    }
    // The region leaves the list before it is unmapped, since the program may get its address at once.
    let region =
        HEAP.with(|heap| heap.allocator().find(block).map(|index| heap.allocator().0.borrow_mut().remove(index)));
    if let Some(region) = region {
        // SAFETY: the region was mapped for this block alone.
        unsafe { sys::unmap(region.start, region.len) };
    }
}

/// The bytes that the arena has mapped and not given back.
pub(super) fn held_bytes() -> usize {
    HEAP.with(|heap| {
        let list = heap.allocator().0.borrow();
        list.iter().filter(|region| region.usage != Use::SpareSegment).map(|region| region.len).sum()
    })
}

/// The addresses of the arena's regions.
pub(super) fn ranges() -> Vec<Range<usize>, Arena> {
    let mut ranges = Vec::new_in(Arena);
    // The room is reserved outside the lock, with some to spare for the regions that are added meanwhile.
    let _ = ranges.try_reserve(HEAP.with(|heap| heap.allocator().0.borrow().len()) + 16);
    HEAP.with(|heap| {
        for region in heap.allocator().0.borrow().iter().take(ranges.capacity()) {
            ranges.push(region.start.addr()..region.start.addr() + region.len);
        }
    });
    ranges
}

/// The arena as an allocator for the engine's collections.
#[derive(Clone, Copy)]
pub(crate) struct Arena;

// SAFETY: blocks come from `alloc`, fit their layout, and stay valid until freed.
unsafe impl Allocator for Arena {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        NonNull::new(alloc(layout)).map(|block| NonNull::slice_from_raw_parts(block, layout.size())).ok_or(AllocError)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: `allocate` reports the exact size, so the caller's layout is the original.
        unsafe { free(block.as_ptr(), layout) }
    }
}

/// Allocates whole pages for the list of regions, which cannot live in the arena that it describes.
struct Pages;

// SAFETY: each block is a mapping of its own, aligned to a page, which is
// more than a `Region` needs.
unsafe impl Allocator for Pages {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        sys::map(layout.size()).map(|block| NonNull::slice_from_raw_parts(block, layout.size())).ok_or(AllocError)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: `allocate` mapped exactly this size.
        unsafe { sys::unmap(block.as_ptr(), layout.size()) }
    }
}
