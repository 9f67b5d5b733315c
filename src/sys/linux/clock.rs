//! The clock, and a quicker estimate of it for timing every block.

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The latest time that [`now`] has returned.
static LATEST: AtomicU64 = AtomicU64::new(0);

/// Nanoseconds on a clock that never goes back.
pub(crate) fn now() -> u64 {
    let now = read(libc::CLOCK_MONOTONIC);
    LATEST.fetch_max(now, Relaxed);
    now
}

/// An estimate of [`now`], which is usually less than 100 ns behind. It is never before an earlier reading of `now`, so
/// a block that is born after a check began counts in that check. It is before any later reading too, unless the cycle
/// counter jumps forward, and then it is at most one `WINDOW` of cycles ahead.
#[inline]
pub(crate) fn quick_now() -> u64 {
    #[cfg(target_arch = "x86_64")]
    let estimate = cycles::estimate();
    #[cfg(not(target_arch = "x86_64"))]
    let estimate = read(libc::CLOCK_MONOTONIC);
    estimate.max(LATEST.load(Relaxed))
}

/// The processor time that the calling thread has used.
#[cfg(feature = "record-lean")]
pub(crate) fn thread_time() -> std::time::Duration {
    std::time::Duration::from_nanos(read(libc::CLOCK_THREAD_CPUTIME_ID))
}

#[inline]
fn read(clock: libc::clockid_t) -> u64 {
    let mut time = MaybeUninit::<libc::timespec>::zeroed();
    // SAFETY: the pointer is to a local, and all zeros is a valid `timespec`.
    let time = unsafe {
        libc::clock_gettime(clock, time.as_mut_ptr());
        time.assume_init()
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Each thread reads the real clock about every 25 µs, and counts the processor's cycles in between. So the error of a
/// counter that jumps, or differs between cores, does not last.
#[cfg(target_arch = "x86_64")]
mod cycles {
    use std::cell::Cell;

    const WINDOW: u64 = 1 << 16;
    /// No counter is slower than 250 MHz, so a longer cycle means that it has jumped.
    const MAX_NANOS_PER_CYCLE: f64 = 4.0;

    /// A reading of the clock, with the counter just before and after it.
    #[derive(Clone, Copy)]
    struct Anchor {
        before: u64,
        nanos: u64,
        after: u64,
        /// Nanoseconds in a `WINDOW` of cycles since the anchor before, or zero if that is not known.
        measured: u64,
        /// The lower of the last two measurements, less a margin for a clock that is being slowed.
        pace: u64,
    }

    thread_local! {
        static ANCHOR: Cell<Anchor> = const { Cell::new(Anchor { before: 0, nanos: 0, after: 0, measured: 0, pace: 0 }) };
    }

    #[inline(always)]
    fn count() -> u64 {
        let (low, high): (u64, u64);
        // SAFETY: the instruction only writes these two registers.
        unsafe { std::arch::asm!("rdtsc", out("rax") low, out("rdx") high, options(nostack, preserves_flags)) };
        high << 32 | low
    }

    #[inline]
    pub(super) fn estimate() -> u64 {
        let (anchor, count) = (ANCHOR.get(), count());
        match count.wrapping_sub(anchor.after) {
            cycles @ ..WINDOW if anchor.pace != 0 => anchor.nanos + cycles * anchor.pace / WINDOW,
            _ => renew(count),
        }
    }

    /// The pace comes from the outer counts of two anchors, and an estimate starts from the later count of the second. Both
    /// err towards too early a time, however long the thread is interrupted.
    #[cold]
    fn renew(before: u64) -> u64 {
        let (last, nanos, after) = (ANCHOR.get(), super::read(libc::CLOCK_MONOTONIC), count());
        if before.wrapping_sub(last.after) >= WINDOW {
            let per_cycle = nanos.saturating_sub(last.nanos) as f64 / after.wrapping_sub(last.before) as f64;
            let is_known = last.nanos != 0 && per_cycle < MAX_NANOS_PER_CYCLE;
            let measured = if is_known { (per_cycle * WINDOW as f64) as u64 } else { 0 };
            ANCHOR.set(Anchor { before, nanos, after, measured, pace: measured.min(last.measured) * 511 / 512 });
        }
        nanos
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_estimate_lies_between_the_readings_around_it() {
        for _ in 0..200_000 {
            let (before, estimate, after) = (now(), quick_now(), now());
            assert!((before..=after).contains(&estimate), "{before} {estimate} {after}");
        }
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn estimates_keep_up_with_the_clock() {
        let mut lags =
            Vec::from_iter((0..200_000).map(|_| read(libc::CLOCK_MONOTONIC) as i64 - cycles::estimate() as i64));
        lags.sort_unstable();
        assert!(lags[lags.len() * 3 / 4] < 2000, "{}", lags[lags.len() * 3 / 4]);
    }
}
