//! Who keeps the memory alive. `.ci/run` runs these in a release build too.

#[path = "../common/mod.rs"]
mod common;
#[cfg(target_os = "linux")]
mod conditions;
#[cfg(target_os = "linux")]
mod lost;
#[cfg(target_os = "linux")]
mod owners;

heaptally::install!();

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    common::main(
        &[owners::CASES, lost::CASES, conditions::CASES],
        &[common::Setting::new("", &[("HEAPTALLY_RETAINERS", "1")])],
    )
}

#[cfg(not(target_os = "linux"))]
fn main() {
    heaptally::track_retainers();
    assert_eq!(heaptally::retainers().unwrap_err().kind(), std::io::ErrorKind::Unsupported);
}

/// Allocates and frees 100 MB, in blocks of many sizes that are full of pointers.
#[cfg(target_os = "linux")]
#[inline(never)]
fn churn() {
    let (mut random, mut slots) = (fastrand::Rng::with_seed(7), vec![Vec::new(); 500]);
    for _ in 0..40_000 {
        let other = slots[random.usize(..500)].as_ptr() as usize;
        slots[random.usize(..500)] = vec![other; 1 << random.u32(..12)];
    }
    std::hint::black_box(slots);
}
