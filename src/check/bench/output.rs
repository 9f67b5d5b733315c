//! A benchmark's results as text, Markdown and JSON.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::figures::{Figures, Metric, PerMetric};
use super::growth::Growth;
use super::judge::Change;
use super::measure::Measured;
use super::{Tolerance, culprits};
use crate::text::{ByteChange, Escaped, Lines};

pub(super) struct Outcome {
    pub(super) name: String,
    pub(super) now: Measured,
    pub(super) baseline: Option<Figures>,
    pub(super) tolerance: Tolerance,
    pub(super) changes: PerMetric<Change>,
}

/// How one case's peak grows with its sizes.
pub(super) struct Curve {
    pub(super) name: String,
    pub(super) now: Growth,
    pub(super) baseline: Option<Growth>,
    pub(super) is_worse: bool,
    /// The index of the largest size's outcome.
    pub(super) largest: usize,
}

pub(super) struct Results {
    pub(super) outcomes: Vec<Outcome>,
    pub(super) curves: Vec<Curve>,
    pub(super) target: String,
    /// The path that the command line gave.
    pub(super) baseline: Option<PathBuf>,
}

impl Results {
    pub(super) fn has_regression(&self) -> bool {
        self.outcomes.iter().any(|outcome| outcome.changes.contains(&Change::Worse))
            || self.curves.iter().any(|curve| curve.is_worse)
    }

    pub(super) fn accept_command(&self, case: Option<&str>) -> String {
        let quoted = |word: &str| {
            let is_plain = word.chars().all(|c| c.is_alphanumeric() || "_-./".contains(c));
            if is_plain { word.to_owned() } else { format!("'{}'", Escaped(word).to_string().replace('\'', r"'\''")) }
        };
        // Without `--exact`, a name would accept the cases that contain it too.
        let filter = case.map(|name| {
            let is_part = self.outcomes.iter().any(|other| other.name != name && other.name.contains(name));
            let is_whole = self.outcomes.iter().any(|other| other.name == name);
            format!(" {}{}", quoted(name), if is_part && is_whole { " --exact" } else { "" })
        });
        let path = self.baseline.as_ref().map(|path| format!(" --baseline {}", quoted(&path.to_string_lossy())));
        let (target, filter) = (quoted(&self.target), filter.unwrap_or_default());
        format!("cargo bench --bench {target} --{filter} --accept{}", path.unwrap_or_default())
    }
}

impl Outcome {
    fn write_culprits(&self, out: &mut Lines, worse: PerMetric<bool>) {
        self.baseline.as_ref().inspect(|baseline| culprits::write(out, &self.now, baseline, worse));
    }

    fn verdict(&self) -> &'static str {
        match self.baseline {
            None => "new",
            _ if self.changes.contains(&Change::Worse) => "REGRESSED",
            _ if self.changes.contains(&Change::Better) => "improved",
            _ => "ok",
        }
    }

    /// The least that a figure has changed by, which is the gap between its two spreads, and the baseline's
    /// value. `None` if the spreads overlap.
    fn difference(&self, metric: Metric) -> Option<(i128, u64)> {
        let (now, then) = (self.now.spreads()[metric as usize], self.baseline.as_ref()?.totals[metric as usize]);
        let (now, then) = if now.low > then.high { (now.low, then.high) } else { (now.high, then.low) };
        (!self.now.spreads()[metric as usize].overlaps(self.baseline.as_ref()?.totals[metric as usize]))
            .then_some((i128::from(now) - i128::from(then), then))
    }

    fn row(&self) -> Vec<String> {
        let cell = |metric: Metric| {
            let change = self.difference(metric).map(|(change, _)| format!(" ({})", signed(metric, change)));
            metric.show_spread(self.now.spreads()[metric as usize]) + &change.unwrap_or_default()
        };
        [vec![Escaped(&self.name).to_string()], Metric::ALL.map(cell).to_vec(), vec![self.verdict().to_owned()]]
            .concat()
    }
}

fn signed(metric: Metric, change: i128) -> String {
    if metric == Metric::Allocs { format!("{change:+}") } else { ByteChange(change as f64).to_string() }
}

fn rows(results: &Results) -> Vec<Vec<String>> {
    let header = ["case"].into_iter().chain(Metric::ALL.map(Metric::title)).chain(["verdict"]);
    [header.map(str::to_owned).collect()].into_iter().chain(results.outcomes.iter().map(Outcome::row)).collect()
}

fn curve_lines(results: &Results) -> impl Iterator<Item = String> {
    results.curves.iter().map(|curve| format!("{}: the peak is {} in the size", Escaped(&curve.name), curve.now.name()))
}

pub(super) fn table(results: &Results) -> String {
    let rows = rows(results);
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let figures: String = (1..5).map(|column| format!("  {:>1$}", row[column], width(column))).collect();
        format!("{:1$}{figures}  {2}", row[0], width(0), row[5])
    };
    rows.iter().map(line).chain(curve_lines(results)).collect::<Vec<String>>().join("\n")
}

pub(super) fn markdown(results: &Results, notes: &[String]) -> String {
    let entity = |c: char| if "\\`*_[]<>|&~@#!$:".contains(c) { format!("&#{};", u32::from(c)) } else { c.into() };
    let escape = |text: &str| text.chars().map(entity).collect::<String>();
    let line = |row: &Vec<String>| format!("| {} |", Vec::from_iter(row.iter().map(|cell| escape(cell))).join(" | "));
    let mut lines: Vec<String> = rows(results).iter().map(line).collect();
    lines.insert(1, "|---|--:|--:|--:|--:|---|".to_owned());
    lines.extend(curve_lines(results).map(|line| format!("\n{}", escape(&line))));
    for note in notes {
        // The code fence must be longer than any run of backticks in the user's source.
        let fence = "`".repeat(3 + note.split(|c| c != '`').map(str::len).max().unwrap_or(0).saturating_sub(2));
        lines.push(format!("\n{fence}text\n{note}\n{fence}"));
    }
    lines.join("\n")
}

/// Bencher Metric Format: benchmark, then measure, then its value and bounds.
pub(super) fn json(results: &Results) -> String {
    let measures = |outcome: &Outcome| -> Map<String, Value> {
        let measure = |metric: Metric| {
            let spread = outcome.now.spreads()[metric as usize];
            let value =
                json!({ "value": outcome.now.median(metric), "lower_value": spread.low, "upper_value": spread.high });
            (["allocations", "bytes-allocated", "peak-bytes", "retained-bytes"][metric as usize].to_owned(), value)
        };
        Metric::ALL.into_iter().map(measure).collect()
    };
    format!("{:#}", results.outcomes.iter().map(|outcome| (outcome.name.clone(), measures(outcome))).collect::<Value>())
}

/// A paragraph for each regression and each improvement.
pub(super) fn changes(results: &Results) -> Vec<String> {
    let mut notes = Vec::new();
    for outcome in &results.outcomes {
        let command = results.accept_command(Some(&outcome.name));
        let mut out = Lines::default();
        if outcome.changes.contains(&Change::Worse) {
            headlines(&mut out, outcome, Change::Worse, "memory regression");
            outcome.write_culprits(&mut out, outcome.changes.map(|change| change == Change::Worse));
            writeln!(out, "\nIf intended, accept it: {command}");
        } else if outcome.changes.contains(&Change::Better) {
            headlines(&mut out, outcome, Change::Better, "memory improvement");
            writeln!(out, "To lock it in: {command}");
        }
        notes.extend(Some(out.to_string()).filter(|note| !note.is_empty()));
    }
    for curve in results.curves.iter().filter(|curve| curve.is_worse) {
        let (mut out, then) = (Lines::default(), curve.baseline.map_or("", Growth::name));
        let (name, now) = (Escaped(&curve.name), curve.now.name());
        writeln!(out, "memory regression in `{name}`: the peak is {now} in the size, baseline {then}");
        results.outcomes[curve.largest].write_culprits(&mut out, Metric::ALL.map(|metric| metric == Metric::Peak));
        writeln!(out, "\nIf intended, accept it: {}", results.accept_command(Some(&format!("{}/", curve.name))));
        notes.push(out.to_string());
    }
    notes
}

fn headlines(out: &mut Lines, outcome: &Outcome, wanted: Change, title: &str) {
    let Some(baseline) = &outcome.baseline else { return };
    for metric in Metric::ALL.into_iter().filter(|&metric| outcome.changes[metric as usize] == wanted) {
        let (now, then) = (outcome.now.spreads()[metric as usize], baseline.totals[metric as usize]);
        let (change, base) = outcome.difference(metric).unwrap_or_default();
        let percent = (base > 0).then(|| format!(", {:+.1}%", 100.0 * change as f64 / base as f64));
        let allowed = match outcome.tolerance.amount(metric) {
            _ if wanted == Change::Better => String::new(),
            amount if amount > outcome.tolerance.of(base) => format!(", allowed {}", signed(metric, amount.into())),
            _ => format!(", allowed +{}%", outcome.tolerance.percent),
        };
        let certainty = if now.width() + then.width() == 0 {
            "exact count".to_owned()
        } else {
            format!("in all {} runs", outcome.now.runs())
        };
        let (name, what, now, then) =
            (Escaped(&outcome.name), metric.title(), metric.show_spread(now), metric.show_spread(then));
        writeln!(out, "{title} in `{name}`: {what} {now}, baseline {then}");
        writeln!(out, "({}{}{allowed}; {certainty})", signed(metric, change), percent.unwrap_or_default());
    }
}
