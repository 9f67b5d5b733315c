//! What the three programs share. Each leaks at the line marked `LEAK`, unless it is given `--fixed`.

use std::time::Duration;

use heaptally::{Logger, Report};

pub fn is_fixed() -> bool {
    std::env::args().any(|argument| argument == "--fixed")
}

/// Runs `step` 120 times, takes a report after every tenth, and prints the last one with its suspects' lines.
pub fn watch(mut step: impl FnMut()) {
    let mut logger = Logger::every(Duration::MAX);
    let round = |_| {
        (0..10).for_each(|_| step());
        logger.report()
    };
    let report: Report = (0..12).map(round).fold(None, |_, report| Some(report)).expect("twelve reports");
    println!("{report}");
    let lines = report.suspects().iter().filter_map(|suspect| suspect.site().location()?.line());
    println!("suspected lines: {:?}", Vec::from_iter(lines));
    println!("labelled tensors: {}", heaptally::tensor::live().len());
}
