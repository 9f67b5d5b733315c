//! Limits on what one run of a test may allocate.

use super::LeakTest;
use crate::engine::{self, user};
use crate::snapshot::text::{About, Bytes, Count, Lines};
use crate::snapshot::{self, Site, Snapshot};

/// What one run allocated, on all threads.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    pub(super) allocs: u64,
    pub(super) bytes: u64,
    pub(super) peak: u64,
}

impl Cost {
    /// Runs `work` as the program's own code. It resets the process's peak.
    pub(super) fn of(work: impl FnOnce()) -> Self {
        snapshot::reset_peak();
        engine::take_reset_peak();
        let before = snapshot::stats();
        user(work);
        let after = snapshot::stats();
        Self {
            allocs: after.num_allocs - before.num_allocs,
            bytes: after.bytes_allocated - before.bytes_allocated,
            peak: after.peak_bytes_in_use.max(engine::take_reset_peak()).saturating_sub(before.bytes_in_use),
        }
    }

    /// The cost to judge: that of the later two thirds of the runs, which are
    /// past one-time set-up. Pools refill now and then, so it is their median,
    /// unless the `worst` is asked for.
    pub(super) fn typical(costs: &[Self], worst: bool) -> Self {
        let later = &costs[costs.len().div_ceil(3).min(costs.len() - 1)..];
        let pick = |figure: fn(&Self) -> u64| {
            let mut values: Vec<u64> = later.iter().map(figure).collect();
            values.sort_unstable();
            values[if worst { values.len() - 1 } else { values.len() / 2 }]
        };
        Self { allocs: pick(|cost| cost.allocs), bytes: pick(|cost| cost.bytes), peak: pick(|cost| cost.peak) }
    }
}

/// What a run is over, as text. Empty if it is within the budget.
pub(super) fn excess(test: &LeakTest, cost: Cost) -> Vec<String> {
    let over = |limit: Option<u64>, value: u64| limit.filter(|&limit| value > limit);
    let size =
        |bytes: u64| if bytes < 1024 { Bytes(bytes).to_string() } else { format!("{} ({bytes} bytes)", Bytes(bytes)) };
    let allocs = over(test.max_allocs, cost.allocs)
        .map(|limit| format!("{}, and `max_allocs` is {limit}", Count(cost.allocs, "allocation")));
    let bytes = over(test.max_bytes, cost.bytes)
        .map(|limit| format!("{} allocated, and `max_bytes` is {}", size(cost.bytes), size(limit)));
    let peak = over(test.max_peak, cost.peak)
        .map(|limit| format!("a peak of {}, and `max_peak` is {}", size(cost.peak), size(limit)));
    [allocs, bytes, peak].into_iter().flatten().collect()
}

/// The failure message. `before` was taken just before the last run, which the sites are from.
pub(super) fn explain(test: &LeakTest, cost: Cost, before: &Snapshot) -> String {
    const MOST_LINES: usize = 5;
    let mut out = Lines::default();
    excess(test, cost).iter().for_each(|excess| out.line(format_args!("over budget: {excess} (exact count)")));

    let by_count = test.max_allocs.is_some_and(|limit| cost.allocs > limit);
    let at_peak = !by_count && test.max_bytes.is_none_or(|limit| cost.bytes <= limit);
    let figures = |site: &Site| {
        if at_peak {
            (site.live_bytes(), site.live_blocks())
        } else {
            (site.allocated_bytes(), site.allocated_blocks())
        }
    };
    let sites = match at_peak.then(|| snapshot::peak_snapshot_of(|record| record.born >= before.time())).flatten() {
        Some(peak) => peak.sites().to_vec(),
        None => snapshot::snapshot().allocated_since(before),
    };
    let mut lines: Vec<Site> =
        Site::by_line(&sites).into_iter().map(|(_, site)| site).filter(|site| figures(site).0.value > 0.0).collect();
    let weight = |site: &Site| if by_count { figures(site).1.value } else { figures(site).0.value };
    lines.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    for site in lines.iter().take(MOST_LINES) {
        let (bytes, blocks) = figures(site);
        out.line(format_args!(
            "\n  {} in {}",
            About(bytes),
            Count(blocks.value as u64, if at_peak { "block" } else { "allocation" })
        ));
        out.source_and_stack(&site.stack);
    }
    out.line(format_args!("\nAllocate less, or raise the budget in `#[heaptally::test(..)]`."));
    if test.once {
        out.line(format_args!("With `once`, the budget includes one-time set-up."));
    }
    out.0
}
