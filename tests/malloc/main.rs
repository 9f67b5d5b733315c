//! What a program with `install!(malloc)` can see.

#![cfg_attr(not(all(target_os = "linux", target_env = "gnu")), allow(unused))]
#![allow(clippy::undocumented_unsafe_blocks, reason = "each calls C's functions as C would")]

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod blocks;
#[path = "../common/mod.rs"]
mod common;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod libraries;

heaptally::install!(malloc);

fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    let groups = [blocks::CASES, libraries::CASES];
    #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
    let groups = [];
    common::main(&groups, &[common::Setting::PLAIN])
}
