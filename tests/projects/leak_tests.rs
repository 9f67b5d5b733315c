//! `#[heaptally::test]`, in a crate of its own under the real harnesses.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use crate::common::project::Project;
use crate::common::{Ran, output};

const TABLE: &str = include_str!("../fixtures/leak_table.rs");
const OPTIONS: &str = include_str!("../fixtures/leak_options.rs");

/// The table is an integration test, and the options are unit tests.
static PROJECT: LazyLock<Project> = LazyLock::new(|| {
    let dependencies = r#"crossbeam-epoch = "0.9"
rayon = "1"
regex = { version = "1", default-features = false, features = ["std", "perf"] }
rstest = { version = "0.26", default-features = false }
tokio = { version = "1", features = ["macros", "rt-multi-thread", "time"] }
[profile.release]
debug = "line-tables-only""#;
    let project = Project::with_features("leak-tests", "\"macros\"", dependencies);
    project
        .write("tests/table.rs", TABLE)
        .write("src/lib.rs", &format!("#![cfg(test)] {}", OPTIONS.replace("//!", "//")));
    project.write(
        "tests/not_installed.rs",
        "#[heaptally::test]\nfn plain() {}\n#[heaptally::test]\n#[should_panic]\nfn panics() { panic!() }",
    );
    project
});

fn cargo(args: &str) -> Ran {
    output(PROJECT.cargo(args).env("RUST_BACKTRACE", "1").env("HEAPTALLY_SAMPLE", "off"))
}

/// For each test that ran: `None` if it passed, or else its output.
pub fn verdicts(ran: &Ran) -> BTreeMap<&str, Option<&str>> {
    let results = ran.stdout.lines().filter_map(|line| line.strip_prefix("test ")?.split_once(" ... "));
    let mut verdicts = BTreeMap::new();
    for (name, result) in results.filter(|(_, result)| !result.starts_with("ignored")) {
        let name = name.trim_end_matches(" - should panic");
        let section = ran.stdout.split_once(&format!("---- {name} stdout ----")).map_or("", |(_, rest)| rest);
        verdicts.insert(name, (result == "FAILED").then(|| section.split("\n---- ").next().unwrap()));
    }
    assert!(!verdicts.is_empty(), "{}{}", ran.stdout, ran.stderr);
    verdicts
}

pub fn marked_lines(source: &str, name: &str) -> Vec<usize> {
    let marker = format!("// blame {}.", name.rsplit("::").next().unwrap());
    source.lines().zip(1..).filter(|(line, _)| line.ends_with(&marker)).map(|(_, number)| number).collect()
}

/// The lines that a failure shows with their source.
pub fn blamed_lines(failure: &str) -> Vec<usize> {
    let mut lines: Vec<usize> =
        failure.lines().filter_map(|line| line.split_once(" | ")?.0.trim().parse().ok()).collect();
    lines.sort_unstable();
    lines
}

fn check_table(ran: &Ran) {
    let verdicts = verdicts(ran);
    assert_eq!(verdicts.len(), 12 + 14 + 8);
    for (name, failure) in verdicts {
        assert_eq!(failure.is_some(), name.starts_with("leaks::"), "{name}: {}", failure.unwrap_or("passed"));
        if let Some(failure) = failure {
            assert_eq!(blamed_lines(failure), marked_lines(TABLE, name), "{name}: {failure}");
        }
    }
}

#[test]
fn the_table_has_its_verdicts_and_lines() {
    let ran = cargo("test --test table -- --test-threads=16");
    check_table(&ran);
    let verdicts = verdicts(&ran);
    for (name, text) in [
        ("forget", "+24 B in 1 block  logits f32[2, 3]"),
        ("one_byte", "memory leak: 1 B in 1 block per run"),
        ("every_tenth_run", "1 B in 0.1 blocks per run"),
        ("static_vec", "in Vec::push"),
        ("box_leak", "heaptally::allow_leaks"),
        #[cfg(target_os = "linux")]
        ("box_leak", "held by nothing (forgotten) → "),
        #[cfg(target_os = "linux")]
        ("static_vec", "held by static "),
        #[cfg(target_os = "linux")]
        ("rc_cycle", "held by a reference cycle → Rc"),
    ] {
        let failure = verdicts[format!("leaks::{name}").as_str()].unwrap();
        assert!(failure.contains(text), "{failure}");
    }
}

#[test]
#[ignore = "takes minutes"]
fn the_table_is_the_same_fifty_times_in_a_release_build() {
    let program = PROJECT.executable("test --release --test table");
    for _ in 0..50 {
        check_table(&output(Command::new(&program).arg("--test-threads=16").env("RUST_BACKTRACE", "1")));
    }
}

#[test]
fn options_and_other_attributes() {
    let ran = cargo("test --lib -- --include-ignored");
    let verdicts = verdicts(&ran);
    assert_eq!(verdicts.len(), 12 + 14 + 4);
    for (name, failure) in &verdicts {
        assert_eq!(
            failure.is_some(),
            name.starts_with("fail::") || name.ends_with("leaky"),
            "{name}: {}",
            failure.unwrap_or("passed")
        );
    }
    let panic_line = "before the panic\n\nthread 'fail::asserts'";
    for (name, text) in [
        ("allocs", "over budget: 3 allocations, and `max_allocs` is 2"),
        ("bytes", "(64001 bytes) allocated, and `max_bytes` is 62.5 KiB (64000 bytes)"),
        ("peak_on_a_thread", "`max_peak` is 1.0 MiB"),
        ("resets_the_peak", "a peak of 2.0 MiB"),
        ("turns_sampling_off", "10 B in 1 block per run"),
        ("over_max_leak", "`max_leak` allows 9 B"),
        ("once", "100 B in 1 block left after the test's one run"),
        ("cannot_repeat", "run 2 panicked: assertion `left == right` failed: already initialised"),
        ("cannot_repeat", "#[heaptally::test(once)]"),
        ("slow", "still growing at the time limit of 50ms, after "),
        ("asserts", panic_line),
        (
            "asserts",
            &format!(
                "panicked at src/lib.rs:{}:9:\nassertion `left == right` failed",
                marked_lines(OPTIONS, "asserts")[0]
            ),
        ),
        ("result", "Error: \"no luck\""),
        ("aborts", "crashed or exited during the test"),
        ("exits", "crashed or exited during the test"),
    ] {
        let failure = verdicts[format!("fail::{name}").as_str()].unwrap();
        assert!(failure.contains(text), "{name}: {failure}");
    }
    for name in ["allocs", "bytes", "peak_on_a_thread", "over_max_leak", "slow", "ignored"] {
        let failure = verdicts[format!("fail::{name}").as_str()].unwrap();
        assert!(blamed_lines(failure).contains(&marked_lines(OPTIONS, name)[0]), "{failure}");
    }
    assert_eq!(verdicts["fail::asserts"].unwrap().matches("panicked at").count(), 1);
    assert!(cargo("test --lib -- fail::ignored").ok().stdout.contains("1 ignored"));
}

#[test]
fn only_the_first_runs_output_is_shown_and_only_when_asked() {
    let quiet = cargo("test -q --lib -- pass::prints").ok();
    assert!(!(quiet.stdout + &quiet.stderr).contains("on std"));
    let loud = cargo("test -q --lib -- pass::prints --nocapture").ok();
    assert!(loud.stdout.starts_with("\nrunning 1 test\nrun 1 on stdout.\ntest result: ok."), "{loud:?}");
    assert_eq!(loud.stderr, "on stderr\n");
}

#[test]
fn without_the_allocator_it_fails_and_says_what_to_add() {
    for failure in verdicts(&cargo("test --test not_installed")).values() {
        assert!(failure.unwrap().contains("add `heaptally::install!();`"));
    }
}

#[test]
fn a_child_that_runs_no_test_is_a_failure() {
    let project = Project::with_features("no-test", "\"macros\"", "");
    // The harness does not list a test that is nested in a function.
    project.write(
        "src/lib.rs",
        "heaptally::install!();\n#[test]\nfn outer() {\n#[heaptally::test]\nfn inner() {}\ninner() }",
    );
    assert!(
        verdicts(&output(&mut project.cargo("test --lib")))["outer"].unwrap().contains("ran no test named `inner`")
    );
}

#[test]
fn mistakes_are_compile_errors_that_point_at_them() {
    let mistakes = [
        ("#[heaptally::test(max_alocs = 1)] fn a() {}", "max_alocs", "unknown option `max_alocs`"),
        ("#[heaptally::test(max_peak = \"1 MiG\")] fn b() {}", "\"1", "expected a size"),
        ("#[heaptally::test(time_limit = \"soon\")] fn c() {}", "\"soon", "expected a time"),
        ("#[heaptally::test(once, runs = 3)] fn d() {}", "runs", "`once` never repeats"),
        ("#[heaptally::test(max_allocs = \"3\")] fn e() {}", "\"3", "`max_allocs` is a count"),
        ("#[heaptally::test] async fn f() {}", "async", "an async test also needs"),
    ];
    let project = Project::with_features("mistakes", "\"macros\"", "");
    project.write("src/lib.rs", &mistakes.map(|mistake| mistake.0).join("\n"));
    let errors = output(&mut project.cargo("test --lib --message-format=short")).stderr;
    for ((source, culprit, message), line) in mistakes.into_iter().zip(1..) {
        let expected = format!("src/lib.rs:{line}:{}: error: {message}", source.find(culprit).unwrap() + 1);
        assert!(errors.contains(&expected), "{expected} in {errors}");
    }
}

#[test]
#[ignore = "needs cargo-nextest"]
fn nextest_gives_the_same_verdicts() {
    output(Command::new("cargo-nextest").arg("--version")).ok();
    let ran = cargo("nextest run --test table --no-fail-fast --color never");
    assert!(ran.stderr.contains("34 tests run: 22 passed") && ran.stderr.contains("12 failed"), "{}", ran.stderr);
    assert!(ran.stderr.lines().filter(|line| line.contains(" FAIL ")).all(|line| line.contains("leaks::")));
    assert!(ran.stderr.contains("// blame one_byte."));
}

/// What a leak test prints under `runner`: the files that the process of its body was started with and has mapped.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn seen_under(name: &str, runner: &[&str]) -> String {
    let project = Project::with_features(name, "\"macros\"", "");
    let body = r#"print!("exe={:?} {}", std::env::current_exe(), std::fs::read_to_string("/proc/self/maps").unwrap())"#;
    project.write("src/lib.rs", &format!("heaptally::install!(); #[heaptally::test(once)] fn looks() {{ {body} }}"));
    let program = project.executable("test --lib");
    output(Command::new(runner[0]).args(&runner[1..]).arg(program).arg("--nocapture")).stdout
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
fn the_child_stays_inside_the_loader() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let loader = maps.split_whitespace().find(|word| word.contains("/ld-linux")).unwrap();
    let seen = seen_under("under-loader", &[loader]);
    assert!(seen.contains(&format!("exe=Ok({loader:?})")), "{seen}");
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
#[ignore = "needs Valgrind"]
fn the_child_stays_inside_valgrind() {
    let seen = seen_under("under-valgrind", &["valgrind", "-q", "--tool=none"]);
    assert!(seen.contains("exe=Ok(") && seen.contains("vgpreload"), "{seen}");
}
