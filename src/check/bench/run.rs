//! One run of a benchmark, from its command line to its exit code.

use std::collections::HashSet;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::args::{Args, Format, HELP};
use super::baseline::{Baseline, Section};
use super::case::Variant;
use super::figures::{Build, Metric};
use super::growth::Growth;
use super::judge::{self, Change};
use super::measure::Measured;
use super::output::{self, Curve, Outcome, Results};
use super::{Bench, Case, Tolerance, rewrite};
use crate::check::steady::TrackProcess;
use crate::engine::user;
use crate::snapshot::text::{Count, Plain};
use crate::tally;

const REGRESSION: u8 = 1;
const CANNOT_JUDGE: u8 = 2;

pub(super) fn run(bench: Bench<'_>) -> ExitCode {
    ExitCode::from(try_run(bench).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        CANNOT_JUDGE
    }))
}

fn try_run(mut bench: Bench<'_>) -> Result<u8, String> {
    let args = Args::parse(bench.tolerance).map_err(|error| format!("{error}\nFor the options, pass --help."))?;
    let mut names = HashSet::new();
    if let Some(twice) =
        bench.cases.iter().flat_map(|case| &case.variants).find(|variant| !names.insert(variant.name.clone()))
    {
        return Err(format!("two cases are named `{}`", Plain(&twice.name)));
    }
    let selected =
        bench.cases.iter_mut().flat_map(|case| &mut case.variants).filter(|variant| args.selects(&variant.name));
    if args.help {
        println!("{HELP}");
    } else if args.list {
        selected.for_each(|variant| println!("{}: benchmark", variant.name));
    } else if !args.measure {
        for variant in selected {
            user(|| (variant.run)(&mut |work| work()));
            println!("test {} ... ok", variant.name);
        }
    } else {
        return measure_and_judge(&mut bench, &args, &names);
    }
    Ok(0)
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

fn measure_and_judge(bench: &mut Bench<'_>, args: &Args, names: &HashSet<String>) -> Result<u8, String> {
    if !tally::is_installed() {
        return Err(tally::NOT_INSTALLED.to_owned());
    }
    // Cargo runs a benchmark in its package's folder.
    let (build, target) = (Build::current(), target_name(Path::new("benches")));
    let path = args.baseline.clone().unwrap_or_else(|| PathBuf::from(format!("benches/{target}.baseline.toml")));
    let (baseline, nothing) = (Baseline::read(&path)?, Section::default());
    let section = baseline.sections.get(&build).unwrap_or(&nothing);

    let mut results = Results { outcomes: Vec::new(), curves: Vec::new(), target, baseline: args.baseline.clone() };
    let tracking = TrackProcess::start();
    for case in &mut bench.cases {
        measure_case(case, bench.runs, args, section, &mut results)?;
    }
    drop(tracking);

    let mut notes: Vec<String> = Vec::new();
    let gone = section.cases.keys().filter(|name| !names.contains(*name));
    notes.extend(
        gone.map(|name| format!("note: `{}` is no longer a case; delete it from {}", Plain(name), path.display())),
    );
    let unjudged = results.outcomes.iter().filter(|outcome| outcome.baseline.is_none()).count();
    let code = if results.outcomes.is_empty() {
        notes.push("no case was selected, so nothing was judged".to_owned());
        if is_ci() { CANNOT_JUDGE } else { 0 }
    } else if args.accept {
        let accepted = accepted(&results);
        // Read again: measuring takes time, and another run may have accepted meanwhile.
        rewrite::write(Baseline::read(&path)?, &build, &accepted)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        notes.push(format!("accepted {} into {}", Count(results.outcomes.len() as u64, "case"), path.display()));
        0
    } else {
        notes.extend(output::changes(&results));
        if unjudged > 0 {
            notes.push(format!(
                "{}\nTo make this run the baseline: {}",
                why_unjudged(&baseline, &build, &results),
                results.accept_command(None)
            ));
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

fn measure_case(
    case: &mut Case<'_>,
    runs: usize,
    args: &Args,
    section: &Section,
    results: &mut Results,
) -> Result<(), String> {
    let (tolerance, first, variants) =
        (case.tolerance.unwrap_or(args.tolerance), results.outcomes.len(), case.variants.len());
    let mut peaks = Vec::new();
    for variant in case.variants.iter_mut().filter(|variant| args.selects(&variant.name)) {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| measure_variant(variant, runs, tolerance, section)));
        let outcome =
            outcome.map_err(|_| format!("`{}` panicked, so nothing was judged or written", Plain(&variant.name)))?;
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
        results.curves.push(Curve { name: case.name.clone(), now, baseline, is_worse, largest: first + variants - 1 });
    }
    Ok(())
}

fn measure_variant(variant: &mut Variant<'_>, runs: usize, tolerance: Tolerance, section: &Section) -> Outcome {
    let (mut now, baseline) = (Measured::of(&mut variant.run, runs), section.cases.get(&variant.name).cloned());
    let compare =
        |now: &Measured| baseline.as_ref().map_or([Change::Same; 4], |then| judge::compare(now, then, tolerance));
    // Runs that agree may do so by chance, so a change has to hold up.
    if compare(&now) != [Change::Same; 4] {
        now.add_runs(&mut variant.run, now.runs().max(20));
    }
    Outcome { name: variant.name.clone(), changes: compare(&now), now, baseline, tolerance }
}

fn accepted(results: &Results) -> Section {
    let mut accepted = Section::default();
    for outcome in &results.outcomes {
        let now = outcome.now.figures();
        // Noise alone is no reason to touch a file that is in git.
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
    format!(
        "not judged, as {path} lacks them: {}",
        new.map(|outcome| format!("`{}`", Plain(&outcome.name))).collect::<Vec<String>>().join(", ")
    )
}
