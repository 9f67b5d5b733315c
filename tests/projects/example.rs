//! The README's first command.

use std::process::Command;

use crate::common::project::{ROOT, line_of};
use crate::common::{output, without_our_variables};

fn train(args: &[&str]) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    without_our_variables(&mut cargo).args(["run", "--release", "-p", "train", "--"]).args(args).current_dir(ROOT);
    output(&mut cargo).ok().stderr
}

#[test]
#[ignore = "needs a release build"]
fn the_example_names_its_leak_and_none_when_fixed() {
    let line = line_of(include_str!("../../examples/train/src/model.rs"), "let hidden = contexts.dot");
    let log = train(&["--seconds", "6"]);
    // The queue that holds the tensors grows too, and is named once it has doubled often enough.
    let queue = line_of(include_str!("../../examples/train/src/main.rs"), "recent.push_back");
    assert!(log.contains("suspect: "), "{log}");
    for (rank, suspect) in log.split("heaptally at").flat_map(|report| report.split("suspect: ").skip(1).enumerate()) {
        let lines: Vec<&str> = suspect.lines().collect();
        let place = if rank == 0 { format!("model.rs:{line}") } else { format!("main.rs:{queue}") };
        assert!(lines[1].contains(&format!("(examples/train/src/{place})")), "{log}");
        assert_eq!(lines[0].ends_with("hidden f32[128, 128]"), rank == 0, "{log}");
    }
    let log = train(&["--seconds", "6", "--fixed"]);
    assert!(log.contains("heaptally at") && !log.contains("suspect") && !log.contains("Resident size grows"), "{log}");
}
