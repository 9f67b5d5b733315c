//! Finds the block behind an owned `ndarray` array, without consuming it.
//!
//! After slicing, the first element is not the start of the block. Only `into_raw_vec_and_offset` reveals the
//! start, and it consumes the array. So we call it on a bitwise copy, and never drop the vector that it returns.

use std::mem::ManuallyDrop;
use std::ptr;

use ndarray::{ArcArray, Array, Dimension};

use super::{Storage, Tensor};
use crate::capture::tracked_block_at;
use crate::engine::guarded;

/// A sliced array shows its own shape and its whole block's size. An `ArrayD`
/// with five or more axes has no storage that can be found: label it as an
/// `Array5` or `Array6`, before `into_dyn`.
impl<A, D: Dimension> Tensor for Array<A, D> {
    fn storage(&self) -> Option<Storage> {
        Some(with_vec(self, Tensor::storage)??.shape(self.shape()))
    }

    fn why_no_storage(&self) -> &'static str {
        "an `ArrayD` with five or more axes hides its block; label it as an `Array5` or `Array6`, before `into_dyn`"
    }
}

/// ndarray does not show where a shared array's block starts, so the block is looked for among the tracked ones.
/// That finds every block of 64 KiB and more. Label a smaller array before `into_shared`.
impl<A, D: Dimension> Tensor for ArcArray<A, D> {
    fn storage(&self) -> Option<Storage> {
        let (first, size) = (self.as_ptr(), size_of::<A>());
        let block = if self.is_empty() || size == 0 {
            0..0
        } else {
            guarded(|it| tracked_block_at(it, first.addr(), &|| None))?
        };
        let len = block.len() / size.max(1);
        Some(Storage::of(first.with_addr(block.start), len, len).shape(self.shape()))
    }

    fn why_no_storage(&self) -> &'static str {
        "an `ArcArray` under 64 KiB hides its block; label the array before `into_shared`"
    }
}

/// Shows `inspect` the array's vector. Returns `None` for a dynamic array
/// that keeps its shape on the heap, as one with five or more axes does.
#[allow(unsafe_code, reason = "ndarray has no safe way to borrow the block")]
fn with_vec<A, D: Dimension, R>(array: &Array<A, D>, inspect: impl FnOnce(&Vec<A>) -> R) -> Option<R> {
    let start = ptr::from_ref(array).addr();
    let is_inline = |address: usize| (start..=start + size_of_val(array)).contains(&address);
    if D::NDIM.is_none() && !(is_inline(array.shape().as_ptr().addr()) && is_inline(array.strides().as_ptr().addr())) {
        return None;
    }
    // SAFETY: the copy owns nothing but the elements' block, since its shape
    // and strides are inline. `into_raw_vec_and_offset` moves that block into
    // a `Vec` without touching it or panicking, and the `Vec` is never dropped
    // or written through. The borrow keeps the original alive meanwhile.
    let vec = ManuallyDrop::new(unsafe { ptr::read(array) }.into_raw_vec_and_offset().0);
    Some(inspect(&vec))
}
