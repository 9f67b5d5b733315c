//! Tables that are full say so, and the program goes on.

use heaptally::tensor::{self, External, Outcome};

use crate::common::Case;
use crate::reclaiming::descend;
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

#[allow(dead_code, reason = "it takes too long on an emulator")]
fn stacks_are_capped() {
    heaptally::set_sampling(heaptally::Sampling::All);
    let mut kept = Vec::with_capacity(250_000);
    let before = heaptally::stats().num_allocs;
    (0..250_000).for_each(|path| kept.push(descend(130, path, 1)));
    let overhead = heaptally::overhead();
    assert_eq!(heaptally::stats().num_allocs - before, 250_000);
    assert!((1..40_000).contains(&overhead.dropped_stacks) && overhead.own_bytes < 360 << 20, "{overhead:?}");

    // Once their blocks are gone, from the peak too, the stacks make room for others.
    kept.clear();
    heaptally::reset_peak();
    (0..40_000).for_each(|path| drop(descend(130, 1 << 20 | path, 1)));
    let dropped = heaptally::overhead().dropped_stacks;
    (0..1000).for_each(|path| drop(descend(130, 1 << 21 | path, 1)));
    assert_eq!(heaptally::overhead().dropped_stacks, dropped);
}
