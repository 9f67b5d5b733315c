//! The lines behind a regression: those that grew, those that shrank, and the rest, which add up to the change.

use super::figures::{Figures, Metric, PerMetric, SiteKey};
use super::measure::{Measured, Share};
use crate::model::{Site, largest_first};
use crate::text::{ByteChange, Count, Escaped, Lines, TensorLabels};

/// How many lines are listed that grew, and how many that shrank.
const MOST: usize = 5;

struct Row<'a> {
    key: &'a SiteKey,
    /// `None` if the line no longer allocates.
    share: Option<&'a Share>,
    changes: PerMetric<i128>,
    /// Whether the baseline tells what the line had, if only by listing all the others.
    is_certain: bool,
    /// How much of the regression it explains, or makes up for if this is negative.
    score: f64,
}

/// Lists the lines that changed in the `worse` figures, those that explain the most first.
pub(super) fn write(out: &mut Lines, now: &Measured, baseline: &Figures, worse: PerMetric<bool>) {
    let spreads = now.spreads();
    let mut rest =
        Metric::ALL.map(|it| i128::from(spreads[it as usize].low) - i128::from(baseline.totals[it as usize].low));
    let (mut grown, mut shrunk): (Vec<Row<'_>>, Vec<Row<'_>>) =
        rows(now, baseline, worse, rest).filter(|row| row.score != 0.0).partition(|row| row.score > 0.0);
    largest_first(&mut grown, |row| row.score);
    largest_first(&mut shrunk, |row| -row.score);
    for row in grown.iter().take(MOST).chain(shrunk.iter().take(MOST)) {
        rest.iter_mut().zip(row.changes).for_each(|(rest, change)| *rest -= change);
        let sites = || row.share.into_iter().flat_map(|share| share.lines.values());
        let tensors: String = sites().map(|site| TensorLabels(site).to_string()).collect();
        let doubt = if row.is_certain { "" } else { "  (not among the baseline's top sites, so perhaps not new)" };
        writeln!(out, "\n  {}{tensors}{doubt}", figures(row.changes));
        sites().take(MOST).for_each(|site| out.source_and_stack(&site.stack));
        if row.share.is_none() {
            writeln!(out, "      gone from {}: {}", Escaped(&row.key.file), Escaped(&row.key.code));
        }
    }
    if rest.iter().zip(worse).any(|(&rest, is_worse)| is_worse && rest != 0) {
        writeln!(out, "\n  {}\n      on all other lines", figures(rest));
    }
    let sites: Vec<Site> = now.shares.values().flat_map(|share| share.lines.values().cloned()).collect();
    out.missing_lines(&sites);
}

/// A row for each line of the run or of the baseline. `whole` is the change of the totals.
fn rows<'a>(
    now: &'a Measured,
    baseline: &'a Figures,
    worse: PerMetric<bool>,
    whole: PerMetric<i128>,
) -> impl Iterator<Item = Row<'a>> {
    let stored_allocs: u64 = baseline.sites.values().map(|shares| shares[Metric::Allocs as usize]).sum();
    let is_complete = stored_allocs >= baseline.totals[Metric::Allocs as usize].low;
    let gone = baseline.sites.keys().filter(|key| !now.shares.contains_key(key));
    now.shares.keys().chain(gone).map(move |key| {
        let (share, then) = (now.shares.get(key), baseline.sites.get(key));
        let [after, before] = [share.map(|share| &share.figures), then].map(|it| it.copied().unwrap_or_default());
        let changes = Metric::ALL.map(|it| i128::from(after[it as usize]) - i128::from(before[it as usize]));
        let parts =
            || (0..changes.len()).filter(|&it| worse[it]).map(|it| changes[it] as f64 / whole[it].max(1) as f64);
        // The baseline keeps only the largest lines, so a line that it lacks may not be new. Such a line scores
        // highest if its figure matches the change.
        let is_certain = then.is_some() || is_complete;
        let rise: f64 = parts().map(|part| if is_certain { part.max(0.0) } else { part.min(1.0 / part) / 2.0 }).sum();
        Row { key, share, changes, is_certain, score: if rise > 0.0 { rise } else { parts().sum() } }
    })
}

fn figures([allocs, bytes, peak, retained]: PerMetric<i128>) -> String {
    let noun = if allocs < 0 { "fewer allocation" } else { "allocation" };
    let calls =
        if allocs == 0 { "allocated".into() } else { format!("in {}", Count(allocs.unsigned_abs() as u64, noun)) };
    let parts = [(bytes | allocs, bytes, &*calls), (peak, peak, "at the peak"), (retained, retained, "retained")];
    let shown = parts.into_iter().filter(|part| part.0 != 0);
    Vec::from_iter(shown.map(|(_, change, what)| format!("{} {what}", ByteChange(change as f64)))).join(", ")
}
