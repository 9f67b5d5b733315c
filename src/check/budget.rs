//! Limits on what one run of a test may allocate.

use std::sync::atomic::Ordering::Relaxed;

use super::LeakTest;
use crate::capture::AllocationMark;
use crate::engine::{DISCARDED_PEAK, RecursionGuard};
use crate::model::{Site, largest_first};
use crate::scope::Usage;
use crate::text::{Bytes, Count, EstimatedBytes, Lines};
use crate::{capture, symbols};

/// Resets the process's peak, runs `work` outside the recursion guard so that its allocations count, and returns
/// what all threads allocated meanwhile.
pub(super) fn measure_process(guard: &RecursionGuard, work: &mut dyn FnMut()) -> Usage {
    capture::reset_peak();
    DISCARDED_PEAK.store(0, Relaxed);
    let before = capture::stats();
    symbols::run_checked_code(guard, work);
    let after = capture::stats();
    Usage {
        num_allocs: after.num_allocs.saturating_sub(before.num_allocs),
        num_frees: after.num_frees - before.num_frees,
        bytes_allocated: after.bytes_allocated.saturating_sub(before.bytes_allocated),
        peak_bytes: after.peak_bytes_in_use.max(DISCARDED_PEAK.load(Relaxed)).saturating_sub(before.bytes_in_use),
        net_bytes: after.bytes_in_use as i64 - before.bytes_in_use as i64,
        c: after.c.zip(before.c).map(|(after, before)| after.minus(before)),
    }
}

/// The usage to compare with a budget. It comes from the later two thirds of the runs, which are past one-time
/// set-up. Each figure is their median, because pools refill now and then, unless the `worst` is asked for.
pub(super) fn typical(runs: &[Usage], worst: bool) -> Usage {
    let later = &runs[runs.len().div_ceil(3).min(runs.len() - 1)..];
    let figures: [fn(&Usage) -> u64; 3] = [|run| run.num_allocs, |run| run.bytes_allocated, |run| run.peak_bytes];
    let [num_allocs, bytes_allocated, peak_bytes] = figures.map(|figure| {
        let mut values: Vec<u64> = later.iter().map(figure).collect();
        values.sort_unstable();
        values[if worst { values.len() - 1 } else { values.len() / 2 }]
    });
    Usage { num_allocs, bytes_allocated, peak_bytes, ..Usage::default() }
}

/// A sentence for each budget that `usage` exceeds.
pub(super) fn excess(test: &LeakTest, usage: Usage) -> Vec<String> {
    let over = |limit: Option<u64>, value: u64| limit.filter(|&limit| value > limit);
    let size =
        |bytes: u64| if bytes < 1024 { Bytes(bytes).to_string() } else { format!("{} ({bytes} bytes)", Bytes(bytes)) };
    let allocs = over(test.max_allocs, usage.num_allocs)
        .map(|limit| format!("{}, and `max_allocs` is {limit}", Count(usage.num_allocs, "allocation")));
    let bytes = over(test.max_bytes, usage.bytes_allocated)
        .map(|limit| format!("{} allocated, and `max_bytes` is {}", size(usage.bytes_allocated), size(limit)));
    let peak = over(test.max_peak, usage.peak_bytes)
        .map(|limit| format!("a peak of {}, and `max_peak` is {}", size(usage.peak_bytes), size(limit)));
    [allocs, bytes, peak].into_iter().flatten().collect()
}

/// The failure message. `before` was taken just before the last run, which the sites are from.
pub(super) fn explain(guard: &RecursionGuard, test: &LeakTest, usage: Usage, before: &AllocationMark) -> String {
    const MAX_LINES: usize = 5;
    let mut out = Lines::default();
    excess(test, usage).iter().for_each(|excess| writeln!(out, "over budget: {excess} (exact count)"));

    let by_count = test.max_allocs.is_some_and(|limit| usage.num_allocs > limit);
    let at_peak = !by_count && test.max_bytes.is_none_or(|limit| usage.bytes_allocated <= limit);
    let amount = |site: &Site| if at_peak { site.live } else { site.allocated };
    let sites = match at_peak.then(|| capture::peak_snapshot_of(guard, &|block| block.born >= before.time)).flatten() {
        Some(peak) => peak.sites().to_vec(),
        None => before.sites_since(guard),
    };
    let mut lines = Site::by_line(&sites);
    largest_first(&mut lines, |site| if by_count { amount(site).blocks.value } else { amount(site).bytes.value });
    for site in lines.iter().filter(|site| amount(site).bytes.value > 0.0).take(MAX_LINES) {
        let blocks = Count(amount(site).blocks.value as u64, if at_peak { "block" } else { "allocation" });
        writeln!(out, "\n  {} in {blocks}", EstimatedBytes(amount(site).bytes.estimate()));
        out.source_and_stack(&site.stack);
    }
    writeln!(out, "\nAllocate less, or raise the budget in `#[heaptally::test(..)]`.");
    if test.once {
        writeln!(out, "With `once`, the budget includes one-time set-up.");
    }
    out.to_string()
}
