//! The logger's verdicts on real heaps. Each report is one step, so the machine's speed plays no part.

use std::collections::{HashMap, VecDeque};
use std::hint::black_box;
use std::thread::sleep;
use std::time::Duration;

use heaptally::{Logger, Outcome, Report, Sampling};

use crate::common::Case;
use crate::{TRACKING_ALL, block, cases, suspects};

pub const CASES: &[Case] = cases![
    suspects::a_leak_is_the_only_suspect,
    suspects::a_steady_leak_is_named_in_the_fourth_report_and_stays,
    suspects::a_buffer_that_is_replaced_by_larger_ones_is_a_suspect,
    suspects::a_vector_that_doubles_is_a_suspect,
    suspects::a_map_stays_a_suspect_between_its_rehashes,
    suspects::a_leak_is_found_under_a_sawtooth_on_its_own_line => also_in(TRACKING_ALL),
    suspects::the_guilty_caller_of_a_helper_is_shown => also_in(TRACKING_ALL),
    suspects::an_entrys_lines_are_one_suspect_and_another_leak_is_a_second,
    suspects::growth_with_no_samples_is_no_all_clear,
    suspects::a_batch_levels_off_and_is_freed,
    suspects::a_stack_remembers_how_long_its_blocks_lived,
    suspects::growth_outside_the_heap_is_told_apart => also_in(TRACKING_ALL),
    #[cfg(target_os = "linux")]
    suspects::a_leak_in_c_is_found_beside_a_larger_one_in_rust,
];

const HOUR: Duration = Duration::from_secs(3600);

/// The report after each of `steps` steps.
fn reports(steps: usize, mut step: impl FnMut(usize)) -> Vec<Report> {
    let (mut logger, mut reports) = (Logger::every(HOUR), Vec::with_capacity(steps));
    for index in 0..steps {
        step(index);
        reports.push(logger.report());
    }
    reports
}

fn suspect_lines(report: &Report) -> Vec<u32> {
    report.suspects().iter().map(|suspect| suspect.location().unwrap().line().unwrap()).collect()
}

/// Beside it are a large cache, one that turns over, and temporaries of random size.
fn a_leak_is_the_only_suspect() {
    let (mut logger, mut random) = (Logger::every(HOUR), fastrand::Rng::with_seed(1));
    let _cache: Vec<_> = (0..200_000).map(|_| block!(500)).collect();
    let mut queue = VecDeque::with_capacity(20_001);
    let mut leak_line = 0;
    let (mut found, mut steady_since) = (0, None);
    for round in 0..60 {
        for _ in 0..if round == 0 { 20_000 } else { 5000 } {
            queue.push_back(block!(500));
            queue.drain(..queue.len().saturating_sub(20_000));
        }
        let _temporary = block!(random.usize(100_000..10_000_000));
        for _ in 0..if round < 40 { 10_000 } else { 0 } {
            leak_line = (block!(1000).leak(), line!()).1;
        }
        let report = logger.report();
        let (since, at) = *steady_since.get_or_insert((report.elapsed(), round));
        match suspect_lines(&report)[..] {
            [] => assert!(!(12..40).contains(&round), "round {round}: {report}"),
            [line] if line == leak_line && round < 55 => found += 1,
            _ => panic!("round {round}: {report}"),
        }
        assert!(
            report.suspects().iter().flat_map(|it| it.parts()).all(|part| part.live_blocks().value > 1.0),
            "{report}"
        );
        if round == 39 {
            let truth = 1e7 * f64::from(round - at) / (report.elapsed() - since).as_secs_f64();
            let rate = report.suspects()[0].bytes_per_second().value;
            assert!((0.3..3.0).contains(&(rate / truth)), "{rate} against {truth}");
            assert!(report.to_string().contains("suspect: about +"), "{report}");
        }
    }
    assert!(found >= 28);
}

fn a_buffer_that_is_replaced_by_larger_ones_is_a_suspect() {
    let mut logger = Logger::every(HOUR);
    let lines = (1..=10).map(|step| {
        let (_cache, line) = (block!(step * 100_000), line!());
        sleep(Duration::from_millis(20));
        suspect_lines(&logger.report()) == [line]
    });
    let found: Vec<bool> = lines.collect();
    assert!(!found[0] && found[8], "{found:?}");
}

fn a_vector_that_doubles_is_a_suspect() {
    let (mut logger, mut log) = (Logger::every(HOUR), Vec::new());
    for step in 1..=17 {
        let line = line!() + 1;
        log.extend_from_slice(&[1_u8; 100_000]);
        let report = logger.report();
        // It has doubled at steps 2, 3, 5, 9 and 17.
        if [9, 17].contains(&step) {
            assert_eq!(suspect_lines(&report), [line], "step {step}: {report}");
        }
    }
}

fn growth_outside_the_heap_is_told_apart() {
    const STEP: usize = 8 << 20;
    let mut logger = Logger::every(HOUR);
    let mut run = |leak: fn()| (0..10).map(|_| (leak(), logger.report()).1).collect::<Vec<Report>>();
    let in_rust = run(|| std::mem::forget(black_box(vec![1_u8; STEP])));
    in_rust.iter().for_each(|report| assert!(report.growth_outside_heap().is_none(), "{report}"));
    assert_eq!(in_rust[9].suspects().len(), 1);

    let in_c = run(|| {
        use std::alloc::{GlobalAlloc, Layout, System};
        // SAFETY: the size is not zero, and the block is written within it.
        unsafe { black_box(System.alloc(Layout::new::<[u8; STEP]>())).write_bytes(1, STEP) }
    });
    assert!(in_c[9].suspects().is_empty());
    assert_eq!(in_c[9].to_string().contains("Resident size grows by"), cfg!(target_os = "linux"), "{}", in_c[9]);
}

fn a_steady_leak_is_named_in_the_fourth_report_and_stays() {
    let (reports, line) = (reports(100, |_| _ = block!(1 << 20).leak()), line!());
    assert!(reports[..3].iter().all(|report| report.verdict().outcome == Outcome::TooEarly));
    for report in &reports[3..] {
        assert_eq!(suspect_lines(report), [line], "{report}");
        assert!(report.verdict().explained_share().unwrap() > 0.95, "{report}");
    }
    let text = reports[99].to_string();
    assert!(text.contains("1 line keeps growing: the heap grows by") && text.contains("accounts for 100%"), "{text}");
    assert!(text.contains("At this rate, the limit of") || !cfg!(target_os = "linux"), "{text}");
}

fn a_map_stays_a_suspect_between_its_rehashes() {
    let (mut map, line) = (HashMap::new(), line!() + 1);
    let reports = reports(60, |step| (0..2000).for_each(|key| _ = map.insert((step, key), [0_u64; 4])));
    reports[8..].iter().for_each(|report| assert_eq!(suspect_lines(report), [line], "{report}"));
}

fn a_leak_is_found_under_a_sawtooth_on_its_own_line() {
    for leaks in [false, true] {
        let (mut batch, line) = (Vec::with_capacity(10_000), line!() + 3);
        let reports = reports(40, |step| {
            for index in 0..1000 {
                let block = Vec::<u8>::with_capacity(20_000);
                if leaks && index % 10 == 0 { std::mem::forget(black_box(block)) } else { batch.push(block) }
            }
            batch.truncate(if step % 5 == 4 { 0 } else { usize::MAX });
        });
        for report in &reports[25..] {
            assert_eq!(suspect_lines(report), Vec::from_iter(leaks.then_some(line)), "{report}");
        }
    }
}

fn the_guilty_caller_of_a_helper_is_shown() {
    #[inline(never)]
    fn buffer() -> Vec<u8> {
        black_box(Vec::with_capacity(20_000))
    }
    let (mut pool, line) = (VecDeque::from_iter((0..5000).map(|_| buffer())), line!() + 6);
    let reports = reports(20, |_| {
        for _ in 0..1000 {
            pool.pop_front();
            pool.push_back(buffer());
        }
        (0..150).for_each(|_| std::mem::forget(buffer()));
    });
    let [suspect] = reports[19].suspects() else { panic!("{}", reports[19]) };
    assert!(suspect.to_string().contains(&format!("suspects.rs:{line})")), "{suspect}");
    assert!((30e6..90e6).contains(&suspect.site().live_bytes().value), "the pool is left out: {suspect}");
}

fn an_entrys_lines_are_one_suspect_and_another_leak_is_a_second() {
    #[inline(never)]
    fn entry() -> [Vec<u8>; 2] {
        let name = block!(100_000);
        [name, block!(200_000)]
    }
    #[inline(never)]
    fn remember() {
        let key = block!(70_000);
        std::mem::forget((key, entry()));
    }
    #[inline(never)]
    fn audit() {
        block!(150_000).leak();
    }
    let reports = reports(6, |_| (remember(), audit()).1);
    let parts: Vec<usize> = reports[5].suspects().iter().map(|suspect| suspect.parts().len()).collect();
    assert_eq!(parts, [3, 1], "{}", reports[5]);
}

fn growth_with_no_samples_is_no_all_clear() {
    heaptally::set_sampling(Sampling::Off);
    let report = reports(8, |_| _ = block!(20_000).leak()).remove(7);
    assert_eq!((report.verdict().outcome, report.verdict().explained_share()), (Outcome::Growing, Some(0.0)));
    assert!(report.to_string().contains("The heap grows by"), "{report}");
}

fn a_batch_levels_off_and_is_freed() {
    let mut rows = Vec::new();
    let reports = reports(40, |step| match step {
        ..20 => rows.extend((0..2000).map(|_| Vec::<u8>::with_capacity(4000))),
        30 => rows = Vec::new(),
        _ => {}
    });
    let outcomes = [19, 29, 39].map(|step| reports[step].verdict().outcome);
    assert_eq!(outcomes, [Outcome::Growing, Outcome::LevelledOff, Outcome::Freed], "{}", reports[29]);
}

fn a_stack_remembers_how_long_its_blocks_lived() {
    for millis in [50, 0] {
        let _block = block!(1 << 20);
        sleep(Duration::from_millis(millis));
    }
    let mut json = Vec::new();
    heaptally::snapshot().write_json(&mut json, heaptally::export::Symbols::Later).unwrap();
    let json: serde_json::Value = serde_json::from_slice(&json).unwrap();
    let stack = json["stacks"].as_array().unwrap().iter().find(|stack| stack["allocated"][0] == 2_097_152.0).unwrap();
    assert!(stack["longest_life_ns"].as_u64().unwrap() >= 50_000_000, "{stack}");
}

#[cfg(target_os = "linux")]
fn a_leak_in_c_is_found_beside_a_larger_one_in_rust() {
    use std::alloc::{GlobalAlloc, Layout, System};
    const STEP: usize = 4 << 20;
    let reports = reports(8, |_| {
        std::mem::forget(black_box(vec![1_u8; 2 * STEP]));
        // SAFETY: the size is not zero, and the block is written within it.
        unsafe { black_box(System.alloc(Layout::new::<[u8; STEP]>())).write_bytes(1, STEP) }
    });
    let (report, verdict) = (&reports[7], reports[7].verdict());
    let ratio = verdict.outside_heap.unwrap_or_else(|| panic!("{report}")).bytes_per_second
        / verdict.heap.unwrap().bytes_per_second;
    assert!(verdict.suspects.len() == 1 && (0.25..0.9).contains(&ratio), "{report}");
}
