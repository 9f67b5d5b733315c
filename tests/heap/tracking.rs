use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use heaptally::Sampling;

use crate::common::{Case, at_line};
use crate::{block, cases, tracking};

pub const CASES: &[Case] = cases![
    tracking::sites_name_the_line_and_carry_their_figures,
    tracking::a_growing_vector_points_at_its_push,
    tracking::large_blocks_are_tracked_in_every_mode,
    tracking::a_failed_allocation_changes_nothing => also_in(crate::TRACKING_ALL),
    tracking::looking_changes_no_figure => also_in(crate::TRACKING_ALL),
    tracking::the_peak_snapshot_holds_what_was_live_then,
    tracking::a_diff_cancels_what_did_not_change,
    tracking::histograms_are_weighted,
    tracking::threads_have_names_and_add_up,
    tracking::crowded_blocks_are_all_tracked_and_all_forgotten,
    tracking::symbols_loaded_by_the_program_and_by_us_share_a_cache => also_in(crate::TRACKING_ALL),
];

fn sites_name_the_line_and_carry_their_figures() {
    heaptally::set_sampling(Sampling::All);
    let mut blocks = Vec::with_capacity(10);
    let line = line!() + 2;
    for _ in 0..10 {
        blocks.push(block!(5000));
    }
    thread::sleep(Duration::from_millis(20));
    blocks.truncate(4);
    let snapshot = heaptally::snapshot();
    let site = &snapshot.sites()[0];
    assert_eq!(site.location().unwrap().line(), Some(line));
    assert_eq!((site.live_bytes().value, site.live_bytes().std_error, site.live_blocks().value), (20_000.0, 0.0, 4.0));
    assert_eq!((site.allocated_bytes().value, site.allocated_blocks().value), (50_000.0, 10.0));
    assert!(site.oldest_age().unwrap() >= Duration::from_millis(20));

    let innermost = site.frames()[0].to_string();
    assert!(
        innermost.contains("(library/alloc/") || innermost.trim_start_matches('<').starts_with("alloc::"),
        "{site:#}"
    );
    assert!(snapshot.to_string().contains("19.5 KiB in 4 blocks"), "{snapshot}");
    assert!(snapshot.to_string().contains(&format!("tracking.rs:{line})")), "{snapshot}");

    blocks.clear();
    let snapshot = heaptally::snapshot();
    assert!(at_line(snapshot.sites(), line).is_empty());
    assert_eq!(at_line(snapshot.all_sites(), line)[0].allocated_bytes().value, 50_000.0);

    #[inline(always)]
    fn inlined() -> Vec<u8> {
        block!(1 << 20)
    }
    let _kept = inlined();
    assert!(heaptally::snapshot().sites()[0].location().unwrap().is_inlined());
}

fn a_growing_vector_points_at_its_push() {
    let mut numbers = Vec::<u64>::with_capacity(1);
    let line = line!() + 2;
    for number in 0..100_000 {
        numbers.push(black_box(number));
    }
    assert_eq!(at_line(heaptally::snapshot().sites(), line)[0].live_bytes().value, 8.0 * numbers.capacity() as f64);
}

fn large_blocks_are_tracked_in_every_mode() {
    for sampling in [Sampling::Off, Sampling::Every(1 << 50), Sampling::All] {
        heaptally::set_sampling(sampling);
        assert_eq!(heaptally::sampling(), sampling);
        let blocks = [block!(65_536), block!(65_535)];
        let snapshot = heaptally::snapshot();
        let weight = |index: usize| {
            snapshot
                .buffers()
                .iter()
                .find(|buffer| buffer.address() == blocks[index].as_ptr() as u64)
                .map(|buffer| buffer.weight())
        };
        assert_eq!((weight(0), weight(1)), (Some(1.0), (sampling == Sampling::All).then_some(1.0)));
    }
}

fn a_failed_allocation_changes_nothing() {
    let mut tracked = vec![1_u8; 100_000];
    heaptally::tensor::label(&tracked, "kept");
    let before = heaptally::stats();
    assert!(black_box(&mut Vec::<u8>::new()).try_reserve(isize::MAX as usize / 2 + (1 << 29)).is_err());
    assert!(black_box(&mut tracked).try_reserve(isize::MAX as usize / 2 + (1 << 29)).is_err());
    assert_eq!(heaptally::stats(), before);
    assert_eq!(heaptally::tensor::live()[0].size(), 100_000);
}

fn looking_changes_no_figure() {
    heaptally::set_sampling(Sampling::All);
    let (_kept, mut text) = (block!(100), String::with_capacity(1 << 20));
    let mut logger = heaptally::Logger::every(Duration::from_secs(1));
    let before = heaptally::stats();
    let (snapshot, at_peak) = (heaptally::snapshot(), heaptally::peak_snapshot().unwrap());
    let _unresolved = (heaptally::threads(), heaptally::fragmentation(), snapshot.ages(), heaptally::tensor::live());
    assert_eq!(heaptally::overhead().symbol_bytes, 0, "nothing is resolved until it is shown");
    std::fmt::write(&mut text, format_args!("{snapshot}{at_peak}{}{:#}", snapshot.diff(&at_peak), logger.report()))
        .unwrap();
    assert!(heaptally::overhead().symbol_bytes > 1000);
    assert_eq!(heaptally::stats(), before);
    drop((snapshot, at_peak));
    assert_eq!(heaptally::stats(), before);
}

fn the_peak_snapshot_holds_what_was_live_then() {
    drop(block!(50 << 20));
    heaptally::set_sampling(Sampling::All);
    heaptally::reset_peak();
    let (_before, before) = (block!(1000), line!());
    let (_, gone) = (drop(block!(2000)), line!());
    let (mut spike, at_peak) = (block!(300_000), line!());
    spike.shrink_to(10);
    let (_after, after) = (block!(4000), line!());

    let peak = heaptally::peak_snapshot().unwrap();
    let bytes = |line: u32| at_line(peak.sites(), line).first().map(|site| site.live_bytes().value);
    assert_eq!([before, gone, at_peak, after].map(bytes), [Some(1000.0), None, Some(300_000.0), None]);
    assert_eq!((peak.bytes_in_use(), peak.share_of_peak()), (heaptally::stats().peak_bytes_in_use, 1.0));

    heaptally::set_sampling(Sampling::default());
    let (_, line) = (drop((0..500_000).map(|_| block!(100)).collect::<Vec<_>>()), line!());
    let peak = heaptally::peak_snapshot().unwrap();
    let small = at_line(peak.sites(), line)[0].live_bytes();
    assert!(peak.share_of_peak() > 0.999 && (small.value - 5e7).abs() < 5.0 * small.std_error, "{peak}");
}

fn a_diff_cancels_what_did_not_change() {
    heaptally::set_sampling(Sampling::Every(4096));
    let (_steady, steady) = ((0..10_000).map(|_| block!(100)).collect::<Vec<_>>(), line!());
    let (freed, shrunk) = (block!(200_000), line!());
    heaptally::tensor::label(&freed, "freed");
    let earlier = heaptally::snapshot();
    drop(freed);
    let (_new, grown) = (block!(700_000), line!());
    let diff = heaptally::snapshot().diff(&earlier);
    let changes: Vec<_> =
        diff.sites().iter().map(|site| (site.location().unwrap().line().unwrap(), site.live_bytes().value)).collect();
    assert_eq!(changes, [(grown, 700_000.0), (shrunk, -200_000.0)], "line {steady} is steady");
    assert_eq!((diff.net_bytes(), diff.buffers().len()), (500_000, 1));
    assert_eq!((diff.sites()[0].allocated_bytes().value, diff.sites()[1].allocated_bytes().value), (700_000.0, 0.0));
    assert!(diff.to_string().contains("-195.3 KiB in 1 block  freed"), "{diff}");
}

/// Nine blocks in ten are small and short-lived, though most samples are large.
fn histograms_are_weighted() {
    heaptally::set_sampling(Sampling::Every(8192));
    let mut large = Vec::new();
    for _ in 0..10_000 {
        (0..9).for_each(|_| drop(block!(100)));
        large.push(block!(10_000));
    }
    thread::sleep(Duration::from_millis(300));
    let ages = heaptally::snapshot().ages();
    drop(large);
    let snapshot = heaptally::snapshot();
    let (sizes, lifetimes) = (snapshot.sizes(), snapshot.lifetimes());
    assert!((sizes.count() / 100_000.0 - 1.0).abs() < 0.2, "{sizes:?}");
    assert_eq!(sizes.quantile(0.8), Some(100));
    assert!((10_000..10_100).contains(&sizes.quantile(0.95).unwrap()));
    assert!(lifetimes.quantile(0.8).unwrap() < 100_000_000 && lifetimes.quantile(0.95).unwrap() >= 300_000_000);
    assert!((ages.count() / 10_000.0 - 1.0).abs() < 0.2 && ages.quantile(0.5).unwrap() >= 300_000_000, "{ages:?}");
    assert!((sizes.buckets().map(|bucket| bucket.1).sum::<f64>() - sizes.count()).abs() < 1e-3);
}

fn threads_have_names_and_add_up() {
    let spawn = |name: &str, work: fn()| thread::Builder::new().name(name.to_owned()).spawn(work).unwrap();
    for _ in 0..3 {
        spawn("loader", || drop(block!(1_000_000))).join().unwrap();
    }
    static MEETING: Barrier = Barrier::new(2);
    let running = spawn("decoder", || {
        let _kept = block!(5_000_000);
        MEETING.wait();
        MEETING.wait();
    });
    MEETING.wait();
    let snapshot = heaptally::snapshot();
    let [decoder, loaders, ..] = snapshot.threads() else { panic!() };
    assert_eq!(decoder.id, Some(snapshot.buffers()[0].thread_id()));
    assert!(decoder.net_bytes > 4_990_000);
    assert_eq!(snapshot.threads().iter().map(|row| row.bytes_allocated).sum::<u64>(), snapshot.stats().bytes_allocated);
    assert_eq!(snapshot.threads().iter().map(|row| row.net_bytes).sum::<i64>(), snapshot.stats().bytes_in_use as i64);
    assert_eq!((loaders.id, loaders.threads), (None, 3));
    if cfg!(target_os = "linux") {
        assert_eq!((decoder.name.as_deref(), loaders.name.as_deref()), (Some("decoder"), Some("loader")));
    }
    MEETING.wait();
    running.join().unwrap();
}

/// More blocks in one cell of the filter than it can count.
fn crowded_blocks_are_all_tracked_and_all_forgotten() {
    let mut blocks = Vec::with_capacity(300_000);
    heaptally::set_sampling(Sampling::All);
    blocks.extend((0..300_000).map(|_| black_box(Box::new(1_u8))));
    let tiny = || heaptally::snapshot().buffers().iter().filter(|buffer| buffer.size() == 1).count();
    assert_eq!(tiny(), 300_000);
    heaptally::set_sampling(Sampling::Off);
    fastrand::Rng::with_seed(1).shuffle(&mut blocks);
    blocks.truncate(1000);
    assert_eq!(tiny(), 1000);
    blocks.clear();
    assert_eq!(tiny(), 0);
}

fn symbols_loaded_by_the_program_and_by_us_share_a_cache() {
    let (_kept, before) = (block!(100_000), heaptally::stats().bytes_in_use);
    for ours_first in [true, false] {
        if !ours_first {
            assert!(format!("{:?}", backtrace::Backtrace::new()).contains("share_a_cache"));
        }
        let _new_site = if ours_first { block!(200_000) } else { block!(300_000) };
        assert!(heaptally::snapshot().sites().iter().any(|site| site.location().is_some()));
        assert!(format!("{:?}", backtrace::Backtrace::new()).contains("share_a_cache"));
        backtrace::clear_symbol_cache();
    }
    assert!(heaptally::stats().bytes_in_use.abs_diff(before) < 10_000);
}
