//! Runs a case and reads its figures. Every block is tracked meanwhile.

use std::collections::BTreeMap;
use std::path::Path;

use super::case::Runner;
use super::figures::{Figures, Metric, PerMetric, SiteKey, Spread};
use crate::check::budget::measure_process;
use crate::check::idle::IdleWaiter;
use crate::engine::{LiveBlock, RecursionGuard, guarded, this_thread};
use crate::model::{Site, largest_first};
use crate::symbols::{Frame, run_checked_code, with_slashes};
use crate::{capture, sys};

const WARM_UP_RUNS: usize = 3;

/// The baseline keeps this many lines of each case.
const MAX_SITES: usize = 40;

/// One line's share of a run.
#[derive(Default)]
pub(super) struct Share {
    pub(super) figures: PerMetric<u64>,
    /// The sites by line. There are several if the file has the same text on several lines.
    pub(super) lines: BTreeMap<String, Site>,
}

#[derive(Default)]
pub(super) struct Measured {
    runs: Vec<PerMetric<u64>>,
    /// Whether other threads allocated.
    pub(super) is_threaded: bool,
    pub(super) shares: BTreeMap<SiteKey, Share>,
}

impl Measured {
    pub(super) fn of(guard: &RecursionGuard, case: &mut Runner<'_>, runs: usize) -> Self {
        let mut measured = Self::default();
        measured.add_runs(guard, case, WARM_UP_RUNS);
        measured.runs.clear();
        measured.add_runs(guard, case, runs);
        if measured.is_threaded || measured.spreads().iter().any(|spread| spread.width() > 0) {
            measured.add_runs(guard, case, 7 * runs);
        }
        measured
    }

    pub(super) fn add_runs(&mut self, guard: &RecursionGuard, case: &mut Runner<'_>, runs: usize) {
        for _ in 0..runs {
            with_set_up(guard, case, &mut |work| self.run(guard, work));
        }
    }

    fn run(&mut self, guard: &RecursionGuard, work: &mut dyn FnMut()) {
        let mut waiter = IdleWaiter::for_the_heap();
        waiter.wait(guard, false);
        let (started, mine) = (sys::now(), this_thread::counts());
        let usage = measure_process(guard, &mut || {
            work();
            guarded(|guard| waiter.wait(guard, false));
        });
        self.is_threaded |= usage.num_allocs != this_thread::counts().since(mine).all.num_allocs;
        let retained = capture::tracked_bytes(&|block| block.born >= started);
        self.runs.push([usage.num_allocs, usage.bytes_allocated, usage.peak_bytes, retained]);
    }

    /// Runs the case once more, and finds each line's share. That reads debug information.
    pub(super) fn find_shares(&mut self, guard: &RecursionGuard, case: &mut Runner<'_>) {
        with_set_up(guard, case, &mut |work| {
            let before = capture::AllocationMark::now(guard);
            self.run(guard, work);
            let new = |block: &LiveBlock| block.born >= before.time;
            let (after, at_peak) = (capture::snapshot_of(guard, &new), capture::peak_snapshot_of(guard, &new));
            let allocated = before.sites_since(guard);
            let at_peak = at_peak.as_ref().map_or(&[][..], |at_peak| at_peak.sites());
            self.add_shares(Metric::Allocs, &allocated, |site| site.allocated_blocks().value);
            self.add_shares(Metric::Bytes, &allocated, |site| site.allocated_bytes().value);
            self.add_shares(Metric::Peak, at_peak, |site| site.live_bytes().value);
            self.add_shares(Metric::Retained, after.sites(), |site| site.live_bytes().value);
        });
    }

    fn add_shares(&mut self, metric: Metric, sites: &[Site], figure: fn(&Site) -> f64) {
        for site in Site::by_line(sites) {
            let (line, share) = (site.stack.line_key(), self.shares.entry(key(site.headline())).or_default());
            share.figures[metric as usize] += figure(&site) as u64;
            // Prefer the site that has live blocks, since only that one knows its tensor labels.
            if !site.tensors().is_empty() || !share.lines.contains_key(&line) {
                share.lines.insert(line, site);
            }
        }
    }

    pub(super) fn spreads(&self) -> PerMetric<Spread> {
        Metric::ALL.map(|metric| {
            let values = self.runs.iter().map(|run| run[metric as usize]);
            Spread { low: values.clone().min().unwrap_or(0), high: values.max().unwrap_or(0) }
        })
    }

    pub(super) fn median(&self, metric: Metric) -> u64 {
        let mut values: Vec<u64> = self.runs.iter().map(|run| run[metric as usize]).collect();
        values.sort_unstable();
        values[values.len() / 2]
    }

    pub(super) fn runs(&self) -> usize {
        self.runs.len()
    }

    /// What to store: the totals, and the lines with the largest part of any of them.
    pub(super) fn figures(&self) -> Figures {
        let totals = self.spreads();
        let part = |(&own, total): (&u64, Spread)| own as f64 / total.high.max(1) as f64;
        let mut shares: Vec<(&SiteKey, &Share)> = self.shares.iter().collect();
        largest_first(&mut shares, |(_, share)| share.figures.iter().zip(totals).map(part).fold(0.0, f64::max));
        let sites = shares.into_iter().take(MAX_SITES).map(|(key, share)| (key.clone(), share.figures)).collect();
        Figures { totals, sites }
    }
}

/// Runs the case once. Its set-up runs outside the recursion guard, so those allocations count. `measure` runs
/// inside the guard, and gets the part of the case to measure.
fn with_set_up(guard: &RecursionGuard, case: &mut Runner<'_>, measure: &mut dyn FnMut(&mut dyn FnMut())) {
    run_checked_code(guard, &mut || case(&mut |work| guarded(|_| measure(work))));
}

fn key(frame: Option<&Frame>) -> SiteKey {
    const MAX_CHARS: usize = 100;
    let file = with_slashes(frame.and_then(Frame::short_file).unwrap_or_default());
    // For a file outside the workspace, keep only the part of the path from its package's folder on.
    let start = file.rfind("/src/").or(file.rfind('/')).and_then(|end| file[..end].rfind('/')).map_or(0, |at| at + 1);
    let code = frame.and_then(|frame| frame.source().or_else(|| frame.function().map(str::to_owned)));
    let words = code.as_deref().unwrap_or("(unknown)").split_whitespace().collect::<Vec<&str>>().join(" ");
    SiteKey {
        file: file[if Path::new(&file).has_root() { start } else { 0 }..].to_owned(),
        code: words.chars().take(MAX_CHARS).collect(),
    }
}
