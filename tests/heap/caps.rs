//! Tables that are full say so, and the program goes on.

use heaptally::tensor::{self, External, Outcome};

use crate::common::Case;
use crate::{block, caps, cases};

pub const CASES: &[Case] = cases![
    caps::labels_and_devices_are_capped,
    #[cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
    caps::stacks_are_capped,
];

fn labels_and_devices_are_capped() {
    let (name, mut blocks) = ("x".repeat(1 << 20), (0..70).map(|_| block!(8)).collect::<Vec<_>>());
    let outcomes: Vec<Outcome> = blocks.iter().map(|block| tensor::label(block, &name)).collect();
    assert_eq!(
        (outcomes[62], outcomes[63], heaptally::overhead().dropped_labels),
        (Outcome::Labelled, Outcome::Dropped, 7)
    );
    let unnamed = External::new("gpu", 5, &name);
    assert_eq!(heaptally::snapshot().external()[0].tensor().unwrap().to_string(), "(other) on gpu");
    assert!(format!("{:.0}", heaptally::snapshot()).contains("no room for 8 tensor labels"));
    drop(unnamed);
    // The peak keeps its labels until it moves and later frees take their place.
    heaptally::reset_peak();
    blocks.iter().take(63).for_each(|block| assert_eq!(tensor::label(block, "short"), Outcome::Labelled));
    assert_eq!(tensor::label(&blocks.pop().unwrap(), &name), Outcome::Labelled);

    let _buffers: Vec<External> = (0..1030).map(|index| External::new(&index.to_string(), 1, "x")).collect();
    let devices = tensor::devices();
    assert_eq!(devices.iter().find(|total| total.device == "(other)").unwrap().bytes, 7);
}

/// The bits of `path` choose among two lines at each of the innermost levels.
#[allow(dead_code, reason = "it takes too long on an emulator")]
#[inline(never)]
fn descend(depth: u32, path: u32) {
    match (depth, path.checked_shr(depth).unwrap_or(0) & 1) {
        (0, _) => drop(block!(1)),
        (_, 0) => descend(depth - 1, path),
        _ => descend(std::hint::black_box(depth - 1), path),
    }
    std::hint::black_box(depth);
}

#[allow(dead_code, reason = "it takes too long on an emulator")]
fn stacks_are_capped() {
    heaptally::set_sampling(heaptally::Sampling::All);
    let before = heaptally::stats().num_allocs;
    (0..200_000).for_each(|path| descend(130, path << 1));
    let overhead = heaptally::overhead();
    assert_eq!(heaptally::stats().num_allocs - before, 200_000);
    assert!((1..20_000).contains(&overhead.dropped_stacks) && overhead.own_bytes < 290 << 20, "{overhead:?}");
}
