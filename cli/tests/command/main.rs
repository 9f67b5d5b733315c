//! The recorder and the command, on real processes. This binary is the recorded program too.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod advice;
mod commands;
#[path = "../../../tests/common/mod.rs"]
mod common;
#[cfg(target_os = "linux")]
mod control;
mod damage;
mod explore;
#[cfg(target_os = "linux")]
mod harm;
mod programs;
mod recorder;
mod report;
mod sizes;
mod story;
#[cfg(target_os = "linux")]
mod watch;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use serde_json::Value;

heaptally::install!();

fn main() -> ExitCode {
    let groups = [
        advice::CASES,
        commands::CASES,
        #[cfg(target_os = "linux")]
        control::CASES,
        damage::CASES,
        explore::CASES,
        #[cfg(target_os = "linux")]
        harm::CASES,
        programs::CASES,
        recorder::CASES,
        report::CASES,
        sizes::CASES,
        story::CASES,
        #[cfg(target_os = "linux")]
        watch::CASES,
    ];
    common::main(&groups, &[common::Setting::PLAIN])
}

/// The command, with `args` split at spaces and then `paths`.
fn heaptally(args: &str, paths: &[&dyn AsRef<OsStr>]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_heaptally"));
    common::without_our_variables(&mut command).env_remove("DEBUGINFOD_URLS").args(args.split(' ')).args(paths);
    command
}

fn json(args: &str, paths: &[&dyn AsRef<OsStr>]) -> Value {
    serde_json::from_str(&common::output(&mut heaptally(args, paths)).ok().stdout).unwrap()
}

/// The files in a folder that are not hidden or temporary, in order.
fn files(folder: &Path) -> Vec<PathBuf> {
    let all = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let is_shown = |path: &PathBuf| {
        !path.file_name().unwrap().to_str().unwrap().starts_with('.') && path.extension() != Some("tmp".as_ref())
    };
    let mut files: Vec<PathBuf> = all.filter(is_shown).collect();
    files.sort();
    files
}

/// Runs one of the programs to its end with these variables, and returns the folder that it recorded into.
fn record(test: &str, program: &str, variables: &[(&str, &str)]) -> PathBuf {
    let folder = common::project::scratch(test);
    common::output(common::program(program).env("HEAPTALLY_OUT", &folder).envs(variables.iter().copied())).ok();
    folder
}
