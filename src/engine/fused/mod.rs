//! The steps that the hot path is made of, and a hint for the processor's cache.
//!
//! A debug build takes the portable ones, since it may be compiled by Cranelift, which has no jumps out of assembly.

#[cfg(not(all(target_arch = "x86_64", target_pointer_width = "64", not(miri), any(test, not(debug_assertions)))))]
mod portable;
#[cfg(all(target_arch = "x86_64", target_pointer_width = "64", not(miri), any(test, not(debug_assertions))))]
mod x86_64;

#[cfg(not(all(
    target_arch = "x86_64",
    target_pointer_width = "64",
    not(miri),
    any(test, not(debug_assertions))
)))]
pub(super) use portable::*;
#[cfg(all(target_arch = "x86_64", target_pointer_width = "64", not(miri), any(test, not(debug_assertions))))]
pub(super) use x86_64::*;

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicI64, AtomicU8, AtomicUsize};

    use super::{bits, count_down, reaches};

    #[repr(C)]
    struct Fields {
        word: AtomicUsize,
        counter: AtomicI64,
        byte: AtomicU8,
    }

    impl Fields {
        fn step(&self, amount: i64, value: usize) -> [bool; 3] {
            [count_down!(self.counter, amount), reaches!(value, self.word), reaches!(value as u8, self.byte)]
        }
    }

    #[test]
    fn each_step_is_plain_arithmetic() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            // Small numbers make equal ones likely.
            let shift = [0, 62][random.usize(..2)];
            let [start, amount, limit, value] = [(); 4].map(|()| random.i64(..) >> shift);
            let (rest, limit, value) = (start.wrapping_sub(amount), limit as usize, value as usize);
            let fields = Fields { word: limit.into(), counter: start.into(), byte: (limit as u8).into() };
            assert_eq!(fields.step(amount, value), [rest < 0, value >= limit, value as u8 >= limit as u8]);
            assert_eq!((fields.counter.into_inner(), bits::<11, 24>(value)), (rest, (value >> 11) & 0xff_ffff));
        }
    }
}
