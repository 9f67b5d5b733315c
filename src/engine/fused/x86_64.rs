//! The steps of `portable.rs`, each as an instruction that works on memory, and a jump.
//!
//! The compiler never folds an atomic load into an instruction whose flags are used. That would double these steps, which
//! are most of the hot path. An aligned access on x86-64 is atomic, so they are still relaxed loads and stores.

use std::arch::asm;
use std::sync::atomic::{AtomicI64, AtomicU8, AtomicUsize};

macro_rules! count_down {
    ($slot:ident.$field:ident, $amount:expr) => {{
        let amount = $amount;
        // SAFETY: the offset is that of the field.
        unsafe {
            $crate::engine::fused::count_down_at::<Self, { std::mem::offset_of!(Self, $field) }>(
                $slot,
                &$slot.$field,
                amount,
            )
        }
    }};
}

macro_rules! reaches {
    ($value:expr, $slot:ident.$field:ident) => {{
        let value = $value;
        // SAFETY: the offset is that of the field.
        unsafe {
            $crate::engine::fused::Limit::is_reached_at::<Self, { std::mem::offset_of!(Self, $field) }>(
                &$slot.$field,
                value,
                $slot,
            )
        }
    }};
}

pub(crate) use {count_down, reaches};

/// # Safety
/// `_field` lies `OFFSET` bytes into `slot`. It is passed only so that its type is checked.
#[inline(always)]
pub(crate) unsafe fn count_down_at<T, const OFFSET: usize>(slot: &T, _field: &AtomicI64, amount: i64) -> bool {
    // SAFETY: this loads and stores an atomic of the caller's.
    unsafe {
        asm!(
            "sub qword ptr [{} + {}], {}", "js {}",
            in(reg) slot, const OFFSET, in(reg) amount, label { return true },
            options(nostack),
        );
    }
    false
}

/// An atomic that holds a limit for values of type `V`.
pub(crate) trait Limit<V> {
    /// # Safety
    /// This lies `OFFSET` bytes into `slot`.
    unsafe fn is_reached_at<T, const OFFSET: usize>(&self, value: V, slot: &T) -> bool;
}

macro_rules! impl_limit {
    ($($atomic:ty: $value:ty, $class:ident;)*) => {$(
        impl Limit<$value> for $atomic {
            #[inline(always)]
            unsafe fn is_reached_at<T, const OFFSET: usize>(&self, value: $value, slot: &T) -> bool {
                // SAFETY: this loads `self`. The register's size is that of the atomic.
                unsafe {
                    asm!(
                        "cmp {}, [{} + {}]", "jae {}",
                        in($class) value, in(reg) slot, const OFFSET, label { return true },
                        options(nostack),
                    );
                }
                false
            }
        }
    )*};
}

impl_limit! {
    AtomicUsize: usize, reg;
    AtomicU8: u8, reg_byte;
}

/// A multiplication shifts into another register, which saves a copy.
#[inline(always)]
pub(crate) fn bits<const LOWEST: u32, const BITS: u32>(value: usize) -> usize {
    let raised: usize;
    // SAFETY: this only computes.
    unsafe {
        asm!("imul {}, {}, {}", lateout(reg) raised, in(reg) value, const 1_i32 << (64 - LOWEST - BITS), options(pure, nomem, nostack));
    }
    raised >> (64 - BITS)
}

/// Asks the processor to fetch the memory at any address, which need not be mapped.
#[inline(always)]
pub(crate) fn prefetch<T>(item: *const T) {
    // SAFETY: the instruction is only a hint, and never faults.
    unsafe { std::arch::asm!("prefetcht0 [{}]", in(reg) item, options(nostack, readonly, preserves_flags)) };
}
