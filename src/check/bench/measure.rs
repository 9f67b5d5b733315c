//! Runs a case and reads its figures. All of it runs inside `own`, with every block tracked.

use std::collections::BTreeMap;
use std::path::Path;

use super::case::Runner;
use super::figures::{Each, Figures, Metric, SiteKey, Spread};
use crate::check::budget::Cost;
use crate::check::settle::Settler;
use crate::engine::{self, own, this_thread, user};
use crate::snapshot::{self, Frame, Site};
use crate::sys;

const WARM_UP_RUNS: usize = 3;

/// The baseline keeps this many lines of each case.
const MOST_SITES: usize = 40;

/// One line's share of a run.
#[derive(Default)]
pub(super) struct Share {
    pub(super) figures: Each<u64>,
    /// More than one if the file has the same text on several lines.
    pub(super) lines: BTreeMap<String, Site>,
}

#[derive(Default)]
pub(super) struct Measured {
    runs: Vec<Each<u64>>,
    /// Whether other threads allocated.
    pub(super) is_threaded: bool,
    pub(super) shares: BTreeMap<SiteKey, Share>,
}

impl Measured {
    pub(super) fn of(case: &mut Runner<'_>, runs: usize) -> Self {
        let mut measured = Self::default();
        measured.add_runs(case, WARM_UP_RUNS);
        measured.runs.clear();
        measured.add_runs(case, runs);
        if measured.is_threaded || measured.spreads().iter().any(|spread| spread.width() > 0) {
            measured.add_runs(case, 7 * runs);
        }
        measured.find_shares(case);
        measured
    }

    pub(super) fn add_runs(&mut self, case: &mut Runner<'_>, runs: usize) {
        for _ in 0..runs {
            around(case, &mut |work| self.run(work));
        }
    }

    fn run(&mut self, work: &mut dyn FnMut()) {
        let mut settler = Settler::for_the_heap();
        settler.wait(false);
        let (started, mine) = (sys::now(), this_thread::counts());
        let cost = Cost::of(|| {
            work();
            own(|| settler.wait(false));
        });
        self.is_threaded |= cost.allocs != this_thread::counts().since(mine).allocs;
        self.runs.push([cost.allocs, cost.bytes, cost.peak, engine::tracked_bytes(|record| record.born >= started)]);
    }

    fn find_shares(&mut self, case: &mut Runner<'_>) {
        around(case, &mut |work| {
            let (before, started) = (snapshot::snapshot_of(|_| false), sys::now());
            self.run(work);
            let new = |record: &engine::Record| record.born >= started;
            let (after, at_peak) = (snapshot::snapshot_of(new), snapshot::peak_snapshot_of(new));
            let allocated = after.allocated_since(&before);
            let at_peak = at_peak.as_ref().map_or(&[][..], |at_peak| at_peak.sites());
            self.add_shares(Metric::Allocs, &allocated, |site| site.allocated_blocks().value);
            self.add_shares(Metric::Bytes, &allocated, |site| site.allocated_bytes().value);
            self.add_shares(Metric::Peak, at_peak, |site| site.live_bytes().value);
            self.add_shares(Metric::Retained, after.sites(), |site| site.live_bytes().value);
        });
    }

    fn add_shares(&mut self, metric: Metric, sites: &[Site], figure: fn(&Site) -> f64) {
        for (line, site) in Site::by_line(sites) {
            let share = self.shares.entry(key(site.stack.headline())).or_default();
            share.figures[metric as usize] += figure(&site) as u64;
            // A site with live blocks can name its tensors.
            if !site.tensors().is_empty() || !share.lines.contains_key(&line) {
                share.lines.insert(line, site);
            }
        }
    }

    pub(super) fn spreads(&self) -> Each<Spread> {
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
        let part = |share: &Share| {
            share
                .figures
                .iter()
                .zip(totals)
                .map(|(&own, total)| own as f64 / total.high.max(1) as f64)
                .fold(0.0, f64::max)
        };
        let mut shares: Vec<(&SiteKey, &Share)> = self.shares.iter().collect();
        shares.sort_by(|a, b| part(b.1).total_cmp(&part(a.1)));
        Figures {
            totals,
            sites: shares.into_iter().take(MOST_SITES).map(|(key, share)| (key.clone(), share.figures)).collect(),
        }
    }
}

/// Runs the case's set-up as the program's code, and `measure` as ours.
fn around(case: &mut Runner<'_>, measure: &mut dyn FnMut(&mut dyn FnMut())) {
    user(|| case(&mut |work| own(|| measure(work))));
}

fn key(frame: Option<&Frame>) -> SiteKey {
    const MOST_CHARS: usize = 100;
    let file = frame.and_then(Frame::short_file).unwrap_or_default().replace('\\', "/");
    // Outside the workspace, the path from the package's folder on.
    let start = file.rfind("/src/").or(file.rfind('/')).and_then(|end| file[..end].rfind('/')).map_or(0, |at| at + 1);
    let code = frame.and_then(|frame| frame.source().or_else(|| frame.function().map(str::to_owned)));
    let words = code.as_deref().unwrap_or("(unknown)").split_whitespace().collect::<Vec<&str>>().join(" ");
    SiteKey {
        file: file[if Path::new(&file).has_root() { start } else { 0 }..].to_owned(),
        code: words.chars().take(MOST_CHARS).collect(),
    }
}
