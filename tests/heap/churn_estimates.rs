//! Checks the sampled churn of a line against the truth, through the real allocator and snapshot.
//!
//! Each run has other sample points.

use std::hint::black_box;
use std::time::{Duration, Instant};

use heaptally::{Estimate, Sampling, Site, Snapshot};

use crate::cases;
use crate::common::Case;

pub const CASES: &[Case] = cases![sampled_churn_is_unbiased_and_its_errors_are_honest];

/// With this many, a correct estimator is far from failing by chance.
const RUNS: usize = 400;
const FIGURES: [&str; 5] = ["allocations", "temporaries", "reallocs", "copied bytes", "mean lifetime"];

/// Grows buffers to random sizes, and returns the true values of the first four figures.
#[inline(never)]
fn grow(random: &mut fastrand::Rng) -> [f64; 4] {
    let [mut allocations, mut temporaries, mut reallocs, mut copied] = [0; 4];
    for _ in 0..400 {
        let mut buffer = Vec::<u8>::new();
        for _ in 0..random.usize(1..5) {
            let (address, capacity) = (buffer.as_ptr(), buffer.capacity());
            buffer.reserve_exact(capacity + random.usize(200..1500));
            (allocations, reallocs) = (allocations + 1, reallocs + usize::from(capacity > 0));
            copied += if black_box(&buffer).as_ptr() == address { 0 } else { capacity };
            if random.bool() { temporaries += 1 } else { interrupt() }
        }
    }
    [allocations, temporaries, reallocs, copied].map(|count| count as f64)
}

#[inline(never)]
fn interrupt() {
    drop(black_box(Box::new(1_u8)));
}

/// Frees blocks at two ages, and keeps the rest. Returns their mean lifetime in seconds.
#[inline(never)]
fn age(kept: &mut Vec<(Instant, Vec<u8>)>) -> f64 {
    (0..1500).for_each(|_| kept.push((Instant::now(), black_box(Vec::with_capacity(500)))));
    let mut sum = Duration::ZERO;
    for _ in 0..2 {
        kept.drain(kept.len() - 500..).for_each(|(born, block)| sum += (drop(block), born.elapsed()).1);
        std::thread::sleep(Duration::from_millis(4));
    }
    sum.as_secs_f64() / 1000.0
}

fn in_function(sites: &[Site], name: &str) -> Option<Site> {
    let is_it = |site: &Site| site.location().and_then(|it| it.function()).is_some_and(|it| it.contains(name));
    Site::by_line(sites).into_iter().find(is_it)
}

/// The values and variances of the first four figures, which are running totals.
fn totals(snapshot: &Snapshot) -> [(f64, f64); 4] {
    let figures = |it: Site| {
        [Some(it.allocated_blocks()), it.temporaries(), it.reallocs(), it.copied_bytes()].map(Option::unwrap)
    };
    in_function(snapshot.all_sites(), "grow")
        .map(figures)
        .unwrap_or_default()
        .map(|it| (it.value, it.std_error.powi(2)))
}

fn sampled_churn_is_unbiased_and_its_errors_are_honest() {
    heaptally::set_sampling(Sampling::Every(4096));
    let (mut random, mut kept) = (fastrand::Rng::with_seed(1), Vec::with_capacity(1500));
    let mut runs: Vec<Vec<(f64, f64, f64)>> = Vec::new();
    for _ in 0..RUNS {
        kept.clear();
        let before = heaptally::snapshot();
        let (truths, life) = (grow(&mut random), age(&mut kept));
        let after = heaptally::snapshot();
        let changes = totals(&after).into_iter().zip(totals(&before)).map(|(a, b)| (a.0 - b.0, (a.1 - b.1).sqrt()));
        let Estimate { value, std_error, .. } =
            in_function(after.diff(&before).sites(), "::age").unwrap().mean_lifetime().unwrap();
        runs.push(
            changes
                .zip(truths)
                .map(|((value, error), truth)| (value, error, truth))
                .chain([(value, std_error, life)])
                .collect(),
        );
    }
    for (index, name) in FIGURES.into_iter().enumerate() {
        let mean =
            |of: &dyn Fn((f64, f64, f64)) -> f64| runs.iter().map(|run| of(run[index])).sum::<f64>() / RUNS as f64;
        let bias = mean(&|(value, _, truth)| value / truth - 1.0);
        let within = |errors: f64| mean(&|(value, error, truth)| f64::from((value - truth).abs() <= errors * error));
        println!("{name}: bias {:+.2}%, {:.1}% within two errors", 100.0 * bias, 100.0 * within(2.0));
        assert!(bias.abs() < 0.03, "{name}: bias {bias}");
        assert!(within(2.0) >= 0.9, "{name}: errors too small");
        assert!(within(1.0) <= 0.8, "{name}: errors too large");
    }
}
