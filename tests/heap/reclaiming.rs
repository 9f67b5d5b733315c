//! Stacks that no block needs are dropped, and the sums stay whole.

use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use heaptally::tensor::External;
use heaptally::{Sampling, Site, Snapshot};

use crate::common::Case;
use crate::{block, cases, reclaiming};

pub const CASES: &[Case] = cases![
    reclaiming::own_memory_is_flat_and_the_sums_are_whole,
    reclaiming::stacks_in_use_and_the_largest_stay,
    reclaiming::a_block_that_another_thread_has_pending_keeps_its_stack,
    reclaiming::snapshots_beside_sweeps_lose_nothing_and_count_nothing_twice,
    reclaiming::exact_mode_keeps_more_stacks_even_after_it_ends,
    reclaiming::a_diff_across_a_sweep_has_no_negative_allocations,
];

/// Blocks of this size are tracked for certain in every mode.
const LARGE: usize = 64 << 10;
const LEAF: u32 = line!() + 6;

/// The bits of `path` choose among two lines at each level. The innermost eight levels are always the same.
#[inline(never)]
pub fn descend(depth: u32, path: u32, size: usize) -> Vec<u8> {
    let block = match (depth, depth.checked_sub(9).and_then(|bit| path.checked_shr(bit)).unwrap_or(0) & 1) {
        (0, _) => block!(size),
        (_, 0) => descend(depth - 1, path, size),
        _ => (descend(black_box(depth - 1), path, size), black_box(path)).0,
    };
    black_box(block)
}

/// About 4,000 of these stacks fill what the default mode keeps.
fn come_and_go(paths: Range<u32>) {
    paths.for_each(|path| drop(descend(100, path, LARGE)));
}

fn at_leaf(snapshot: &Snapshot) -> Vec<Site> {
    let is_leaf = |site: &&Site| site.location().is_some_and(|it| it.line() == Some(LEAF));
    snapshot.all_sites().iter().filter(is_leaf).cloned().collect()
}

fn depth(site: &Site) -> usize {
    site.frames().iter().filter(|frame| frame.function().is_some_and(|it| it.ends_with("descend"))).count()
}

fn own_memory_is_flat_and_the_sums_are_whole() {
    come_and_go(0..15_000);
    let early = heaptally::overhead().own_bytes;
    come_and_go(15_000..45_000);
    let late = heaptally::overhead().own_bytes;
    assert!(late < early + (2 << 20) && late < 10 << 20, "{early} and then {late}");

    let snapshot = heaptally::snapshot();
    let sites = at_leaf(&snapshot);
    let line = &Site::by_line(&sites)[0];
    assert!(sites.len() < 6000);
    assert_eq!([line.allocated_blocks().value, line.temporaries().unwrap().value], [45_000.0; 2]);
    assert_eq!((line.allocated_bytes().value, snapshot.overhead().dropped_stacks), (45_000.0 * LARGE as f64, 0));
}

fn stacks_in_use_and_the_largest_stay() {
    // Each is less important than any of those that follow.
    let small = |depth| {
        heaptally::set_sampling(Sampling::All);
        (descend(depth, 0, 1), heaptally::set_sampling(Sampling::Off)).0
    };
    let (_live, _external) = (small(40), External::new("gpu", 1, "x"));
    drop(descend(50, 0, 2 * LARGE));
    drop(small(60));
    drop((small(70), descend(80, 0, 100 * LARGE)));
    come_and_go(0..15_000);

    let (now, peak) = (heaptally::snapshot(), heaptally::peak_snapshot().unwrap());
    let depths = Vec::from_iter(at_leaf(&now).iter().map(depth));
    assert_eq!([41, 51, 61, 71, 81].map(|depth| depths.contains(&depth)), [true, true, false, true, true]);
    assert!(peak.sites().iter().any(|site| depth(site) == 71 && site.live_bytes().value == 1.0));
    assert!(now.external()[0].location().unwrap().file().unwrap().ends_with("reclaiming.rs"));
}

/// One thread allocates four blocks and goes idle, with only the first two in its stack's account. Another frees two, which
/// leaves none there.
fn a_block_that_another_thread_has_pending_keeps_its_stack() {
    let (sender, receiver) = std::sync::mpsc::sync_channel(4);
    heaptally::set_sampling(Sampling::All);
    std::thread::spawn(move || {
        (0..100).for_each(|_| drop(block!(1)));
        (0..4).for_each(|_| sender.send(descend(40, 0, 1)).unwrap());
        loop {
            std::thread::park();
        }
    });
    let mut blocks = Vec::from_iter(receiver.iter().take(4));
    heaptally::set_sampling(Sampling::Off);
    blocks.truncate(2);
    come_and_go(0..15_000);

    let snapshot = heaptally::snapshot();
    let site = snapshot.sites().iter().find(|site| depth(site) == 41).unwrap();
    assert_eq!([site.live_blocks().value, site.allocated_blocks().value], [2.0, 4.0]);
}

fn snapshots_beside_sweeps_lose_nothing_and_count_nothing_twice() {
    const STACKS: u32 = 40_000;
    heaptally::set_sampling(Sampling::Off);
    let (begun, mut readings) = (AtomicU32::new(0), Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while let Ok(path) = begun.fetch_update(Relaxed, Relaxed, |path| (path < STACKS).then_some(path + 1)) {
                    come_and_go(path..path + 1);
                }
            });
        }
        for from in (8000..=STACKS).step_by(8000) {
            while begun.load(Relaxed) < from {
                std::thread::yield_now();
            }
            readings.push((begun.load(Relaxed), heaptally::snapshot(), begun.load(Relaxed)));
        }
    });
    for (before, snapshot, after) in readings {
        let blocks: f64 = at_leaf(&snapshot).iter().map(|site| site.allocated_blocks().value).sum();
        assert!((before - 2..=after).contains(&(blocks as u32)), "{before} {blocks} {after}");
        // The runtime allocates before `main`, and such a block may have been sampled.
        let mut ours = snapshot.buffers().iter().filter(|buffer| buffer.size() == LARGE as u64);
        assert!(ours.all(|buffer| buffer.location().is_some()));
    }
}

fn exact_mode_keeps_more_stacks_even_after_it_ends() {
    heaptally::set_sampling(Sampling::All);
    (0..9000).for_each(|path| drop(descend(60, path, 1)));
    heaptally::set_sampling(Sampling::Off);
    come_and_go(0..500);
    let snapshot = heaptally::snapshot();
    assert_eq!(at_leaf(&snapshot).iter().filter(|site| depth(site) == 61).count(), 9000);
    assert_eq!([snapshot.sizes().count(), snapshot.lifetimes().count()].map(|it| it >= 9500.0), [true; 2]);
}

fn a_diff_across_a_sweep_has_no_negative_allocations() {
    let mut blocks = Vec::with_capacity(4);
    let mut allocate_and_sweep = |count, paths| {
        heaptally::set_sampling(Sampling::All);
        (0..count).for_each(|_| blocks.push(descend(40, 0, 1)));
        heaptally::set_sampling(Sampling::Off);
        let snapshot = heaptally::snapshot();
        blocks.clear();
        come_and_go(paths);
        snapshot
    };
    let steps = [(3, 0..10_000), (1, 10_000..20_000), (4, 20_000..30_000), (0, 0..0)];
    let snapshots = steps.map(|(count, paths)| allocate_and_sweep(count, paths));
    for (pair, change) in snapshots.windows(2).zip([-2.0_f64, 3.0, -4.0]) {
        let diff = pair[1].diff(&pair[0]);
        let site = diff.sites().iter().find(|site| depth(site) == 41).unwrap();
        assert_eq!([site.live_blocks().value, site.allocated_blocks().value], [change, change.max(0.0)]);
    }
}
