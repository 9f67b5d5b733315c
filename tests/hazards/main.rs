//! What breaks other allocator wrappers. Each case runs in a child process with
//! a time limit, by default and tracking everything, over both allocators.

#[path = "../common/mod.rs"]
mod common;
mod endings;
#[cfg(all(target_os = "linux", not(target_feature = "crt-static")))]
mod loading;
#[cfg(target_os = "linux")]
mod processes;
mod stacks;
mod support;
mod threads;

use std::alloc::System;

use support::*;

fn main() -> std::process::ExitCode {
    let groups = [
        threads::CASES,
        stacks::CASES,
        #[cfg(target_os = "linux")]
        processes::CASES,
        #[cfg(all(target_os = "linux", not(target_feature = "crt-static")))]
        loading::CASES,
        endings::CASES,
    ];
    support::run(&groups, /* is_brief */ false)
}
