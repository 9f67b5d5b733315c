//! Checks the estimates against the truth, through the real allocator and snapshot.
//!
//! The sampler seeds itself from the clock. With this many runs, each bound is about four standard deviations
//! from what a correct estimator gives. This file must have only one test, since tests would share the engine's
//! figures.

use std::alloc::{GlobalAlloc, Layout, System};

use heaptally::{Estimate, Sampling, Tally};

static TALLY: Tally<System> = Tally::system();

const RUNS: u64 = 400;

/// Sizes to allocate, whether each block is kept, and the rate to change to halfway.
struct Scenario {
    name: &'static str,
    blocks: Vec<(usize, bool)>,
    later_rate: Sampling,
}

fn estimate(scenario: &Scenario) -> Estimate {
    heaptally::set_sampling(Sampling::Every(4096));
    let mut kept = Vec::new();
    for (index, &(size, keep)) in scenario.blocks.iter().enumerate() {
        if index == scenario.blocks.len() / 2 {
            heaptally::set_sampling(scenario.later_rate);
        }
        let layout = Layout::from_size_align(size, 1).unwrap();
        // SAFETY: no size is zero.
        kept.push((unsafe { TALLY.alloc(layout) }, layout));
        if !keep {
            // SAFETY: allocated above with this layout.
            kept.pop().inspect(|&(block, layout)| unsafe { TALLY.dealloc(block, layout) });
        }
    }
    let estimate = heaptally::snapshot().estimated_bytes();
    // SAFETY: each block was allocated above with its layout.
    kept.into_iter().for_each(|(block, layout)| unsafe { TALLY.dealloc(block, layout) });
    estimate
}

#[test]
fn estimates_are_unbiased_and_their_errors_are_honest() {
    let mut random = fastrand::Rng::with_seed(1);
    let mixed: Vec<_> = (0..2000).map(|_| (2_f64.powf(17.0 * random.f64().powi(2)) as usize, random.bool())).collect();
    let same = Sampling::Every(4096);
    let scenarios = [
        Scenario { name: "small blocks", blocks: vec![(48, true); 10_000], later_rate: same },
        Scenario { name: "mixed sizes", blocks: mixed.clone(), later_rate: same },
        // One turn of the loop is exactly the rate: a fixed stride would hit one size only.
        Scenario { name: "a periodic loop", blocks: [(256, true), (3840, false)].repeat(2000), later_rate: same },
        Scenario { name: "a change of rate", blocks: mixed, later_rate: Sampling::Every(30_000) },
        Scenario { name: "a change to all", blocks: vec![(500, true); 1500], later_rate: Sampling::All },
    ];
    for scenario in scenarios {
        let truth = scenario.blocks.iter().filter(|block| block.1).map(|block| block.0).sum::<usize>() as f64;
        let estimates: Vec<_> = (0..RUNS).map(|_| estimate(&scenario)).collect();
        let bias = estimates.iter().map(|estimate| estimate.value / truth - 1.0).sum::<f64>() / RUNS as f64;
        let within = |errors: f64| {
            estimates.iter().filter(|estimate| (estimate.value - truth).abs() <= errors * estimate.std_error).count()
                as f64
                / RUNS as f64
        };
        println!("{}: bias {:+.2}%, {:.1}% within two errors", scenario.name, 100.0 * bias, 100.0 * within(2.0));
        assert!(bias.abs() < 0.02, "{}: bias {bias}", scenario.name);
        assert!(within(2.0) >= 0.9, "{}: errors too small", scenario.name);
        assert!(within(1.0) <= 0.8, "{}: errors too large", scenario.name);
    }
}
