//! What `#[heaptally::test]` adds to a clean test: `cargo bench --bench attribute`.
//!
//! It builds a crate with 50 plain tests and 50 that have the attribute, as
//! `cargo test` does, and runs the two groups in turns on one thread.

#[path = "../tests/common/mod.rs"]
mod common;

use std::process::Command;
use std::time::Instant;

use common::project::Project;

const TESTS: usize = 50;
const ROUNDS: usize = 15;

fn main() {
    if !std::env::args().any(|arg| arg == "--bench") {
        return;
    }
    let project = Project::with_features("attribute", "\"macros\", \"mimalloc\"", "");
    let test = |attribute: &str, name: String| {
        format!("#[{attribute}] fn {name}() {{ assert_eq!([\"a\", \"b\"].concat(), \"ab\"); }}\n")
    };
    let tests: String = (0..TESTS)
        .map(|n| test("test", format!("plain_{n}")) + &test("heaptally::test", format!("checked_{n}")))
        .collect();
    project.write("src/lib.rs", &format!("heaptally::install!();\n{tests}"));

    for profile in ["dev", "release"] {
        let program = project.executable(&format!("test --lib --profile {profile}"));
        let milliseconds = |group: &str| {
            let started = Instant::now();
            assert!(
                Command::new(&program)
                    .args([group, "--test-threads=1"])
                    .output()
                    .expect("the tests run")
                    .status
                    .success()
            );
            started.elapsed().as_secs_f64() * 1e3 / TESTS as f64
        };
        let mut rounds: Vec<[f64; 2]> = (0..ROUNDS).map(|_| ["plain_", "checked_"].map(milliseconds)).collect();
        rounds.sort_by(|a, b| (a[1] - a[0]).total_cmp(&(b[1] - b[0])));
        let [plain, checked] = rounds[ROUNDS / 2];
        println!(
            "{profile}: {plain:.2} ms a plain test, {checked:.2} ms with the attribute ({:.0}×, {:+.2} ms)",
            checked / plain,
            checked - plain
        );
    }
}
