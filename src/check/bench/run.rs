//! One run of a benchmark, from its command line to its exit code.

use std::collections::HashSet;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::args::{Args, Format, HELP};
use super::baseline::{Baseline, Section};
use super::case::Variant;
use super::error::BenchError;
use super::figures::{Build, Figures, Metric};
use super::growth::Growth;
use super::judge::{self, Change};
use super::measure::Measured;
use super::output::{self, Curve, Outcome, Results};
use super::{Case, Tolerance, rewrite};
use crate::check::steady::TrackProcess;
use crate::engine::RecursionGuard;
use crate::text::{Count, Escaped};
use crate::{allocator, symbols};

const REGRESSION: u8 = 1;
const CANNOT_JUDGE: u8 = 2;

/// What all the cases of one run share.
struct Session<'a> {
    guard: &'a RecursionGuard,
    args: Args,
    /// How many times each case is measured.
    runs: usize,
}

pub(super) fn run(guard: &RecursionGuard, cases: &mut [Case<'_>], tolerance: Tolerance, runs: usize) -> ExitCode {
    let result =
        Args::parse(tolerance).map_err(BenchError::Usage).and_then(|args| Session { guard, args, runs }.obey(cases));
    ExitCode::from(result.inspect_err(|error| eprintln!("error: {error}")).unwrap_or(CANNOT_JUDGE))
}

impl Session<'_> {
    /// Does what the command line asks for, and returns the exit code.
    fn obey(&self, cases: &mut [Case<'_>]) -> Result<u8, BenchError> {
        let Self { guard, args, .. } = self;
        let mut names = HashSet::new();
        let mut variants = cases.iter().flat_map(|case| &case.variants);
        if let Some(twice) = variants.find(|variant| !names.insert(variant.name.clone())) {
            return Err(BenchError::SameName(twice.name.clone()));
        }
        let selected =
            cases.iter_mut().flat_map(|case| &mut case.variants).filter(|variant| args.selects(&variant.name));
        if args.help {
            println!("{HELP}");
        } else if args.list {
            selected.for_each(|variant| println!("{}: benchmark", variant.name));
        } else if !args.measure {
            for variant in selected {
                symbols::run_checked_code(guard, &mut || (variant.run)(&mut |work| work()));
                println!("test {} ... ok", variant.name);
            }
        } else {
            return self.measure_and_judge(cases, &names);
        }
        Ok(0)
    }

    fn measure_and_judge(&self, cases: &mut [Case<'_>], names: &HashSet<String>) -> Result<u8, BenchError> {
        let args = &self.args;
        allocator::require_installed().map_err(BenchError::Setup)?;
        // Cargo runs a benchmark in its package's folder.
        let (build, target) = (Build::current(), target_name(Path::new("benches")));
        let path = args.baseline.clone().unwrap_or_else(|| PathBuf::from(format!("benches/{target}.baseline.toml")));
        let (baseline, nothing) = (Baseline::read(&path)?, Section::default());
        let section = baseline.sections.get(&build).unwrap_or(&nothing);

        let mut results = Results { outcomes: Vec::new(), curves: Vec::new(), target, baseline: args.baseline.clone() };
        let tracking = TrackProcess::start();
        for case in cases {
            self.measure_case(case, section, &mut results)?;
        }
        drop(tracking);

        let mut notes: Vec<String> = Vec::new();
        let gone = section.cases.keys().filter(|name| !names.contains(*name));
        notes.extend(
            gone.map(|name| {
                format!("note: `{}` is no longer a case; delete it from {}", Escaped(name), path.display())
            }),
        );
        let unjudged = results.outcomes.iter().filter(|outcome| outcome.baseline.is_none()).count();
        let code = if results.outcomes.is_empty() {
            notes.push("no case was selected, so nothing was judged".to_owned());
            if is_ci() { CANNOT_JUDGE } else { 0 }
        } else if args.accept {
            let accepted = accepted(&results);
            // Read again: measuring takes time, and another run may have accepted meanwhile.
            rewrite::write(Baseline::read(&path)?, &build, &accepted)
                .map_err(|error| BenchError::Unwritable(path.clone(), error))?;
            notes.push(format!("accepted {} into {}", Count(results.outcomes.len() as u64, "case"), path.display()));
            0
        } else {
            notes.extend(output::changes(&results));
            if unjudged > 0 {
                let (why, command) = (why_unjudged(&baseline, &build, &results), results.accept_command(None));
                notes.push(format!("{why}\nTo make this run the baseline: {command}"));
            }
            match () {
                () if results.has_regression() => REGRESSION,
                () if unjudged > 0 && is_ci() => CANNOT_JUDGE,
                () => 0,
            }
        };

        let text = [vec![output::table(&results)], notes.clone()].concat().join("\n\n");
        match args.format {
            Format::Text => println!("{text}"),
            Format::Json => println!("{}", output::json(&results)),
            Format::Markdown => println!("{}", output::markdown(&results, &notes)),
        }
        if args.format != Format::Text {
            eprintln!("{text}");
        }
        Ok(code)
    }

    fn measure_case(&self, case: &mut Case<'_>, section: &Section, results: &mut Results) -> Result<(), BenchError> {
        let args = &self.args;
        let (tolerance, first, variants) =
            (case.tolerance.unwrap_or(args.tolerance), results.outcomes.len(), case.variants.len());
        let mut peaks = Vec::new();
        for variant in case.variants.iter_mut().filter(|variant| args.selects(&variant.name)) {
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| self.measure_variant(variant, tolerance, section)));
            let outcome = outcome.map_err(|_| BenchError::Panicked(variant.name.clone()))?;
            peaks.extend(variant.size.map(|size| (size, outcome.now.spreads()[Metric::Peak as usize].low)));
            results.outcomes.push(outcome);
        }
        if let Some(now) = Growth::of(&peaks).filter(|_| peaks.len() == variants) {
            // Noise near the edge of a class is no regression: the largest input must have grown too.
            let largest = &results.outcomes[first + variants - 1];
            let has_grown = largest.baseline.as_ref().is_none_or(|then| {
                judge::compare(&largest.now, then, Tolerance::default())[Metric::Peak as usize] == Change::Worse
            });
            let baseline = section.growth.get(&case.name).copied();
            let is_worse = has_grown && baseline.is_some_and(|baseline| now > baseline);
            results.curves.push(Curve {
                name: case.name.clone(),
                now,
                baseline,
                is_worse,
                largest: first + variants - 1,
            });
        }
        Ok(())
    }

    fn measure_variant(&self, variant: &mut Variant<'_>, tolerance: Tolerance, section: &Section) -> Outcome {
        let (mut now, baseline) =
            (Measured::of(self.guard, &mut variant.run, self.runs), section.cases.get(&variant.name).cloned());
        let compare =
            |now: &Measured| baseline.as_ref().map_or([Change::Same; 4], |then| judge::compare(now, then, tolerance));
        // A few runs can agree by chance, so a change must also hold over more runs.
        if compare(&now) != [Change::Same; 4] {
            now.add_runs(self.guard, &mut variant.run, now.runs().max(20));
        }
        // Lines are needed only to be stored or blamed. A class of growth is judged with no tolerance.
        let has_grown = |then: &Figures| judge::compare(&now, then, Tolerance::default()).contains(&Change::Worse);
        if self.args.accept || baseline.as_ref().is_some_and(has_grown) {
            now.find_shares(self.guard, &mut variant.run);
        }
        Outcome { name: variant.name.clone(), changes: compare(&now), now, baseline, tolerance }
    }
}

/// The target's name: Cargo adds a hash to it, and turns its hyphens into underscores.
fn target_name(benches: &Path) -> String {
    let program = std::env::current_exe().unwrap_or_default();
    let stem = program.file_stem().unwrap_or_default().to_string_lossy();
    let name = stem.rsplit_once('-').filter(|(_, hash)| hash.len() == 16).map_or(&*stem, |(name, _)| name);
    let files = benches.read_dir().into_iter().flatten().flatten();
    let mut stems = files.filter_map(|file| Some(file.file_name().to_str()?.trim_end_matches(".rs").to_owned()));
    stems.find(|stem| stem.replace('-', "_") == name).unwrap_or_else(|| name.to_owned())
}

fn is_ci() -> bool {
    std::env::var_os("CI").is_some_and(|value| !["", "0", "false"].iter().any(|off| value.eq_ignore_ascii_case(off)))
}

fn accepted(results: &Results) -> Section {
    let mut accepted = Section::default();
    for outcome in &results.outcomes {
        let now = outcome.now.figures();
        // Keep the old figures if they differ only by noise, since the file is in git.
        let is_noise = outcome.baseline.as_ref().is_some_and(|then| {
            (now.varies() || then.varies()) && now.totals.iter().zip(then.totals).all(|(now, then)| now.overlaps(then))
        });
        if !is_noise {
            accepted.cases.insert(outcome.name.clone(), now);
        }
    }
    accepted.growth.extend(results.curves.iter().map(|curve| (curve.name.clone(), curve.now)));
    accepted
}

fn why_unjudged(baseline: &Baseline, build: &Build, results: &Results) -> String {
    let path = baseline.path.display();
    if baseline.document.is_none() {
        return format!("nothing was judged: there is no baseline at {path}");
    }
    if !baseline.sections.contains_key(build) {
        let others: Vec<String> = baseline.sections.keys().map(|other| format!("; it has {other}")).collect();
        return format!("nothing was judged: {path} has no figures for {build}{}", others.concat());
    }
    let new = results.outcomes.iter().filter(|outcome| outcome.baseline.is_none());
    let names: Vec<String> = new.map(|outcome| format!("`{}`", Escaped(&outcome.name))).collect();
    format!("not judged, as {path} lacks them: {}", names.join(", "))
}
