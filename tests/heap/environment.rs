use std::time::Duration;

use crate::common::{Case, Ran, output, program};
use crate::{block, cases, environment};

pub const CASES: &[Case] = cases![
    environment::program_that_leaks,
    environment::program_that_tells_its_state,
    environment::the_log_variable_names_the_leak,
    environment::the_sample_variable_sets_the_mode,
    environment::a_bad_value_gets_one_warning,
];

const LEAK_LINE: u32 = line!() + 3;
fn program_that_leaks() {
    for _ in 0..300 {
        block!(100_000).leak();
        std::thread::sleep(Duration::from_millis(10));
    }
    std::process::exit(0);
}

fn program_that_tells_its_state() {
    let threads = std::fs::read_dir("/proc/self/task").map_or(1, Iterator::count);
    print!("{:?}, {threads} thread", heaptally::sampling());
}

fn state(variables: &[(&str, &str)]) -> Ran {
    output(program("environment::program_that_tells_its_state").envs(variables.iter().copied())).ok()
}

fn the_log_variable_names_the_leak() {
    let log = output(program("environment::program_that_leaks").env("HEAPTALLY_LOG", "100ms")).ok().stderr;
    let (_, last) = log.rsplit_once("suspect: ").unwrap_or_else(|| panic!("{log}"));
    assert!(last.lines().nth(1).unwrap().ends_with(&format!("environment.rs:{LEAK_LINE})")), "{log}");
    assert_eq!(log.contains("in 300 blocks"), cfg!(unix), "a last report at exit: {log}");
}

fn the_sample_variable_sets_the_mode() {
    for (value, mode) in
        [("", "Every(524288)"), ("all", "All"), (" OFF ", "Off"), ("64KiB", "Every(65536)"), ("1000", "Every(1000)")]
    {
        let ran = state(&[("HEAPTALLY_SAMPLE", value)]);
        assert_eq!((ran.stdout, ran.stderr), (format!("{mode}, 1 thread"), String::new()));
    }
    assert_eq!(state(&[]).stderr, "");
}

fn a_bad_value_gets_one_warning() {
    let bad = [("HEAPTALLY_SAMPLE", ["often", "0", "-5"], "`64KiB`"), ("HEAPTALLY_LOG", ["10", "0s", "1\n2"], "`10s`")];
    for (name, values, form) in bad {
        for value in values {
            let ran = state(&[(name, value)]);
            assert_eq!((ran.stdout.as_str(), ran.stderr.lines().count()), ("Every(524288), 1 thread", 1), "{ran:?}");
            assert!(ran.stderr.contains(name) && ran.stderr.contains(form), "{ran:?}");
        }
    }
}
