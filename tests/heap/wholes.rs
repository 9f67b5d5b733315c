//! Estimates and the peak snapshot, beside the exact totals that are printed with them.

use std::sync::Barrier;
use std::time::Duration;

use heaptally::text::Bytes;

use crate::common::Case;
use crate::{block, cases, wholes};

pub const CASES: &[Case] =
    cases![wholes::no_part_is_printed_above_the_whole, wholes::the_peak_snapshot_follows_many_small_threads];

/// One sample of a small block stands for 512 KiB, which is more than this whole heap.
fn no_part_is_printed_above_the_whole() {
    let _sampled = std::iter::repeat_with(|| heaptally::tag("small", || block!(20_000)))
        .find(|_| heaptally::snapshot().estimated_bytes().value > 500_000.0);
    let (snapshot, report) = (heaptally::snapshot(), heaptally::Logger::every(Duration::MAX).report());
    let whole = format!("~{}", Bytes(snapshot.bytes_in_use()));
    assert!(snapshot.bytes_in_use() < 100_000 && snapshot.sites()[0].live_bytes().value > 500_000.0);
    for text in [snapshot.to_string(), report.to_string()] {
        assert!(text.contains(&format!("small: {whole}")) && text.contains(&format!("  {whole} ±")), "{text}");
    }
}

/// No thread allocates enough to add to the shared total by itself.
fn the_peak_snapshot_follows_many_small_threads() {
    const THREADS: usize = 200;
    let barrier = Barrier::new(THREADS + 1);
    // A block that is larger than any before takes the cold path, and adds to the total.
    drop(block!(20_000));
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                // So does a thread's first call after another thread has started.
                barrier.wait();
                drop(block!(1));
                let _kept = block!(20_000);
                barrier.wait();
                barrier.wait();
            });
        }
        barrier.wait();
        barrier.wait();
        heaptally::stats();
        barrier.wait();
    });
    let at_peak = heaptally::peak_snapshot().unwrap().bytes_in_use();
    assert!(at_peak >= 20_000 * THREADS as u64, "{at_peak}");
}
