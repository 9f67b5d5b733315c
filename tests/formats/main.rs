//! Each format, against itself, against damage, and against the tools that read it.

#[path = "../common/mod.rs"]
mod common;
mod damage;
mod http;
mod nd4j;
mod parsers;
mod profiles;
mod tensorflow;
mod uncounted;

use std::process::{Command, ExitCode};

use common::project::ROOT;

heaptally::install!();

fn main() -> ExitCode {
    common::main(
        &[damage::CASES, http::CASES, nd4j::CASES, profiles::CASES, tensorflow::CASES, uncounted::CASES],
        &[common::Setting::PLAIN],
    )
}

fn fixture(path: &str) -> Vec<u8> {
    std::fs::read(format!("{ROOT}/tests/fixtures/{path}")).unwrap()
}

/// What one of the Python readers prints.
fn python(reader: &str, args: &[&std::path::Path]) -> serde_json::Value {
    let mut python = Command::new("python3");
    python.arg(format!("{ROOT}/tests/fixtures/readers/{reader}.py")).args(args);
    serde_json::from_str(&common::output(&mut python).ok().stdout).unwrap()
}
