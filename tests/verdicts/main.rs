//! Gives the real analysis the recordings of simulated programs, and scores its verdicts.
//!
//! `cargo test --release --test verdicts -- --ignored --nocapture` prints the table in docs/verdicts.md. If `BASELINE`
//! names another build of the `heaptally` command, the table has a column for its verdicts too.

mod families;
mod model;
mod recorder;

use std::ops::Range;
use std::path::Path;
use std::process::Command;

use families::{FAMILIES, Family};
use heaptally::Outcome;
use heaptally::export::SymbolStore;
use heaptally::export::recording::Recording;
use model::{MIB, Program};
use recorder::Release;

/// Whether the first suspect has the guilty function on its stack. `None` if there is no suspect.
type Named = Option<bool>;

fn judge(folder: &Path, family: &Family) -> Named {
    let verdict = Recording::open(folder).unwrap().trend(&mut SymbolStore::new(())).verdict;
    let is_all_clear = !verdict.has_growth() && verdict.outcome != Outcome::TooEarly;
    if is_all_clear && family.leaks {
        println!("an all-clear for {}: {verdict}", folder.display());
    }
    Some(verdict.suspects.first()?.site().frames().iter().any(|frame| frame.function() == Some("app::guilty")))
}

fn judge_with(command: &str, folder: &Path) -> Named {
    let output = Command::new(command).args(["top", "--json", "-n", "0"]).arg(folder).output().unwrap();
    let top: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    Some(top["suspects"][0]["site"]["frames"].as_array()?.iter().any(|frame| frame["function"] == "app::guilty"))
}

/// Whether each verdict on one run is right: on today's recording, on the first release's, and the baseline's on that.
fn run(family: &Family, seed: u64, baseline: Option<&str>) -> [bool; 3] {
    let mut program =
        Program::new(family.name.bytes().fold(seed, |seed, byte| seed.wrapping_mul(257) + u64::from(byte)));
    let (bytes, seconds, exits) =
        (program.about(20.0, 300.0) * MIB, program.about(5.0, 3.0 * 86_400.0), program.random.bool());
    families::background(&mut program);
    (family.build)(&mut program, bytes);

    let folder =
        std::env::temp_dir().join(format!("heaptally-simulated-{}-{}-{seed}", std::process::id(), family.name));
    let (current, first) = (folder.join("current"), folder.join("first"));
    recorder::record(&program, seconds, Release::Current, exits, &current);
    recorder::record(&program, seconds, Release::First, exits, &first);
    let named = [judge(&current, family), judge(&first, family), baseline.and_then(|it| judge_with(it, &first))];
    let is_right = named.map(|named| named == family.leaks.then_some(true));
    if is_right[0] {
        std::fs::remove_dir_all(folder).unwrap();
    } else {
        println!("wrong: {:.0} MiB in {seconds:.0} s, {named:?}, {}", bytes / MIB, current.display());
    }
    is_right
}

/// Prints each family's wrong verdicts, and returns the shares of leaks that were missed and of false alarms.
fn score(seeds: Range<u64>) -> [f64; 2] {
    let (baseline, only) = (std::env::var("BASELINE").ok(), std::env::var("FAMILIES").ok());
    let (mut table, mut wrong, mut runs) = (String::new(), [[0; 3]; 2], [0; 2]);
    for family in
        FAMILIES.iter().filter(|it| only.as_ref().is_none_or(|only| only.split(',').any(|name| name == it.name)))
    {
        let verdicts: Vec<[bool; 3]> = seeds.clone().map(|seed| run(family, seed, baseline.as_deref())).collect();
        let counts = [0, 1, 2].map(|column| verdicts.iter().filter(|is_right| !is_right[column]).count());
        let kind = usize::from(!family.leaks);
        (0..3).for_each(|column| wrong[kind][column] += counts[column]);
        runs[kind] += verdicts.len();
        let mark = if family.is_held_out { " (held out)" } else { "" };
        table += &format!(
            "{}{mark}: {:?} of {}\n",
            family.name,
            &counts[..2 + usize::from(baseline.is_some())],
            verdicts.len()
        );
    }
    println!("Wrong verdicts on [today's recording, the first release's, the same by the baseline]\n{table}");
    println!("leaks: {:?} of {}; healthy: {:?} of {}", wrong[0], runs[0], wrong[1], runs[1]);
    [0, 1].map(|kind| wrong[kind][0] as f64 / runs[kind].max(1) as f64)
}

#[test]
fn each_family_is_judged_right() {
    assert_eq!(score(0..2), [0.0; 2]);
}

/// The thresholds were chosen on seeds below 20,000.
#[test]
#[ignore = "takes minutes"]
fn leaks_are_named_and_false_alarms_are_rare() {
    let first = std::env::var("FIRST_SEED").map_or(20_000, |seed| seed.parse().unwrap());
    let count = std::env::var("SEEDS").map_or(100, |count| count.parse().unwrap());
    let [missed, false_alarms] = score(first..first + count);
    assert!(missed <= 0.02 && false_alarms < 0.01, "{missed} missed, {false_alarms} false alarms");
}
