//! The hazards of `main.rs` with C's allocations counted, and C's own.
//!
//! The allocator is chosen at run time, so this is put together from the parts of `install!(malloc)`.

#![cfg_attr(not(all(target_os = "linux", target_env = "gnu")), allow(unused))]

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod c_library;
#[path = "../common/mod.rs"]
mod common;
mod endings;
#[cfg(target_os = "linux")]
mod loading;
#[cfg(target_os = "linux")]
mod processes;
mod stacks;
mod support;
mod threads;

use heaptally::__private::malloc::Uncounted as System;
use support::*;

heaptally::__define_malloc!();

fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    let groups = [c_library::CASES, threads::CASES, stacks::CASES, processes::CASES, loading::CASES, endings::CASES];
    #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
    let groups = [];
    support::run(&groups, /* is_brief */ true)
}
