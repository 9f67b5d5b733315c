//! What a program with the one line can see.

mod caps;
#[path = "../common/mod.rs"]
mod common;
mod environment;
mod fragmentation;
mod labels;
mod logger;
mod models;
mod scopes;
mod tracking;

heaptally::install!();

/// These also run with every block tracked.
const HAZARDS: [&str; 8] = [
    "a_panic_restores",
    "interleaved_futures",
    "a_failed_allocation",
    "looking_changes",
    "symbols_loaded",
    "growth_outside_the_heap",
    "a_label_ends",
    "a_label_follows",
];

fn main() -> std::process::ExitCode {
    common::main_if(
        &[
            caps::CASES,
            tracking::CASES,
            fragmentation::CASES,
            labels::CASES,
            logger::CASES,
            environment::CASES,
            scopes::CASES,
            models::CASES,
        ],
        &[("", &[]), ("all::", &[("HEAPTALLY_SAMPLE", "all")])],
        |setting, case| setting.is_empty() || HAZARDS.iter().any(|name| case.contains(name)),
    )
}
