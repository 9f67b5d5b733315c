//! The hot path's steps on a slot's fields, as relaxed loads and stores. Loom checks this version.

/// Subtracts from an `AtomicI64` that only this thread writes. True if it is then negative.
macro_rules! count_down {
    ($slot:ident.$field:ident, $amount:expr) => {{
        let rest = $slot.$field.load(std::sync::atomic::Ordering::Relaxed).wrapping_sub($amount);
        $slot.$field.store(rest, std::sync::atomic::Ordering::Relaxed);
        rest < 0
    }};
}

/// Whether a value has reached the limit in an `AtomicUsize` or an `AtomicU8`.
macro_rules! reaches {
    ($value:expr, $slot:ident.$field:ident) => {
        $value >= $slot.$field.load(std::sync::atomic::Ordering::Relaxed)
    };
}

pub(crate) use {count_down, reaches};

/// The `BITS` bits of a value from bit `LOWEST` up.
#[inline(always)]
pub(crate) fn bits<const LOWEST: u32, const BITS: u32>(value: usize) -> usize {
    (value >> LOWEST) % (1 << BITS)
}

/// Asks the processor to fetch the memory at any address, where there is an instruction for that.
#[inline(always)]
pub(crate) fn prefetch<T>(_: *const T) {}
