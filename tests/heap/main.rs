//! What a program with the one line can see.

mod caps;
mod churn;
mod churn_estimates;
#[path = "../common/mod.rs"]
mod common;
mod environment;
mod fragmentation;
mod labels;
mod logger;
mod models;
mod reclaiming;
#[cfg(target_os = "linux")]
mod resident;
mod scopes;
mod suspects;
mod tracking;
mod wholes;

heaptally::install!();

const TRACKING_ALL: common::Setting = common::Setting::new("all::", &[("HEAPTALLY_SAMPLE", "all")]).optional();

fn main() -> std::process::ExitCode {
    let groups = [
        caps::CASES,
        churn::CASES,
        churn_estimates::CASES,
        tracking::CASES,
        fragmentation::CASES,
        labels::CASES,
        logger::CASES,
        reclaiming::CASES,
        #[cfg(target_os = "linux")]
        resident::CASES,
        suspects::CASES,
        environment::CASES,
        scopes::CASES,
        models::CASES,
        wholes::CASES,
    ];
    common::main(&groups, &[common::Setting::PLAIN, TRACKING_ALL])
}
