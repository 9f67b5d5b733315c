use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use crate::common::{Case, Ran, output, program};
use crate::{block, cases, environment};

pub const CASES: &[Case] = cases![
    environment::program_that_leaks => helper(),
    environment::program_that_tells_its_state => helper(),
    environment::the_log_variable_names_the_leak,
    environment::the_sample_variable_sets_the_mode,
    environment::a_bad_value_gets_one_warning,
    environment::the_log_variable_is_read_as_people_type_it,
];

const LEAK_LINE: u32 = line!() + 6;
/// Leaks until its input is closed, or for a minute, and prints how many blocks that was.
fn program_that_leaks() {
    let input = std::thread::spawn(|| std::io::stdin().lines().count());
    let mut blocks = 0;
    while !input.is_finished() && blocks < 6000 {
        block!(100_000).leak();
        blocks += 1;
        std::thread::sleep(Duration::from_millis(10));
    }
    println!("{blocks}");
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
    let mut command = program("environment::program_that_leaks");
    command.env("HEAPTALLY_LOG", "100ms").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let place = log.by_ref().skip_while(|line| !line.contains("suspect: ")).nth(1);
    drop(child.stdin.take());
    let rest: String = log.collect();
    let blocks = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert!(place.unwrap().ends_with(&format!("environment.rs:{LEAK_LINE})")));
    assert!(rest.contains(&format!("in {} blocks", blocks.trim())) || !cfg!(unix), "a last report at exit: {rest}");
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

fn the_log_variable_is_read_as_people_type_it() {
    let (on, off) = (["1", "true", "ON", "10S", "\"10s\"", "'1 min'\r"], ["0", "off", "False", "\"\""]);
    for value in on.into_iter().chain(off) {
        let said = state(&[("HEAPTALLY_LOG", value)]).stderr;
        let is_on = on.contains(&value) && cfg!(unix);
        assert!(!said.contains("ignoring") && (said.contains("heaptally at") || !is_on), "{value}: {said}");
        assert!(said.is_empty() || on.contains(&value), "{value}: {said}");
    }
}
