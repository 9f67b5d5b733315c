//! The step that all of heaptally's hashes of addresses are made of.

/// A folded multiply: the two halves of a 128-bit product, XORed. Both ends of the result are well mixed.
#[inline(always)]
pub(crate) fn scramble(number: u64) -> u64 {
    let product = u128::from(number) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}
