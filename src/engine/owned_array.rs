//! Finds the block behind an owned `ndarray` array, without consuming it.
//!
//! After slicing, the first element is not the start of the block, and only
//! `into_raw_vec_and_offset`, which takes the array by value, tells the start.
//! So it is given a bitwise copy, and the vector that it returns is forgotten.

use std::mem::ManuallyDrop;
use std::ptr;

use ndarray::{Array, Dimension};

/// Shows `inspect` the array's vector. Returns `None` for a dynamic array
/// that keeps its shape on the heap, as one with five or more axes does.
pub(crate) fn with_vec<A, D: Dimension, R>(array: &Array<A, D>, inspect: impl FnOnce(&Vec<A>) -> R) -> Option<R> {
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
