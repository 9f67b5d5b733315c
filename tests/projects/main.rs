//! heaptally in other people's Cargo projects, built for real.

#[cfg(target_os = "linux")]
mod allocators;
mod benchmarks;
#[cfg(target_os = "linux")]
mod builds;
#[path = "../common/mod.rs"]
mod common;
mod example;
mod leak_tests;
#[cfg(target_os = "linux")]
mod libraries;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod malloc;
mod perfetto;
mod symbols;
