//! What a program with the one line can see.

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

fn main() -> std::process::ExitCode {
    common::main(
        &[
            tracking::CASES,
            fragmentation::CASES,
            labels::CASES,
            logger::CASES,
            environment::CASES,
            scopes::CASES,
            models::CASES,
        ],
        &[("", &[])],
    )
}
