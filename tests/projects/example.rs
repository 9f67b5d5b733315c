//! The README's first command.

use std::process::Command;

use crate::common::project::{ROOT, line_of};
use crate::common::{output, without_our_variables};

fn train(args: &[&str]) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    without_our_variables(&mut cargo)
        .args(["run", "--release", "--example", "train", "--"])
        .args(args)
        .current_dir(ROOT);
    output(&mut cargo).ok().stderr
}

#[test]
#[ignore = "needs a release build"]
fn the_example_names_its_leak_and_none_when_fixed() {
    let line = line_of(include_str!("../../examples/train/model.rs"), "let hidden = contexts.dot");
    let log = train(&["--seconds", "6"]);
    let suspects: Vec<&str> = log.split("suspect: ").skip(1).collect();
    assert!(!suspects.is_empty(), "{log}");
    for suspect in suspects {
        let lines: Vec<&str> = suspect.lines().collect();
        assert!(
            lines[0].ends_with("hidden f32[128, 128]")
                && lines[1].contains(&format!("(examples/train/model.rs:{line})")),
            "{log}"
        );
    }
    let log = train(&["--seconds", "6", "--fixed"]);
    assert!(
        log.contains("heaptally at") && !log.contains("suspect") && !log.contains("outside the Rust heap"),
        "{log}"
    );
}
