use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use heaptally::Logger;
use heaptally::tensor::{
    self, External, Handle, Label, Monitor, Statistic, Timeline, TimelineError, Trace, Value, Values, Watch,
};

use crate::common::{Case, at_line};
use crate::{block, cases, models};

pub const CASES: &[Case] = cases![
    models::external_buffers_are_kept_by_device_apart_from_the_heap,
    models::handles_have_ages_sites_and_logs,
    models::a_monitor_watches_every_nth_step_of_several_models,
    models::an_idle_monitor_allocates_nothing_and_keeps_no_model_alive,
    models::nodes_carry_their_usage_and_name_the_peak,
    models::misuse_of_a_timeline_has_stated_results,
    models::the_critical_path_is_that_of_a_brute_force_search,
];

fn external_buffers_are_kept_by_device_apart_from_the_heap() {
    let (mut kept, mut logger, before) = (Vec::with_capacity(10), Logger::every(Duration::MAX), heaptally::stats());
    drop(External::new("mmap", 500, "weights"));
    let (mut report, line) = (logger.report(), line!() + 2);
    for _ in 0..6 {
        kept.push(External::new("cuda:0", 1 << 20, Label::new("kv").shape([512, 1024]).dtype("f16")));
        report = logger.report();
    }
    assert_eq!(heaptally::stats(), before);
    let totals = || {
        tensor::devices()
            .into_iter()
            .map(|total| (total.device, total.bytes, total.peak_bytes.unwrap()))
            .collect::<Vec<_>>()
    };
    assert_eq!(totals(), [("cuda:0".to_owned(), 6 << 20, 6 << 20), ("mmap".to_owned(), 0, 500)]);
    assert!(
        report.suspects()[0].is_external() && report.suspects()[0].location().unwrap().line() == Some(line),
        "{report}"
    );
    assert_eq!(
        (
            at_line(&report.external().details, line).len(),
            report.external().ages.iter().map(|bin| bin.buffers).sum::<u64>()
        ),
        (1, 6)
    );
    for text in ["on cuda:0, outside the heap: 6.0 MiB in 6 buffers, peak 6.0 MiB", "kv f16[512, 1024] on cuda:0"] {
        assert!(report.to_string().contains(text), "{report}");
    }
    assert!(tensor::live().iter().all(heaptally::Buffer::is_external) && tensor::live().len() == 6);

    thread::spawn(move || drop(kept)).join().unwrap();
    heaptally::reset_peak();
    assert_eq!(totals()[0], ("cuda:0".to_owned(), 0, 0));
}

fn handles_have_ages_sites_and_logs() {
    let stream = Handle::new("Stream");
    let (_options, line) = ([(); 3].map(|()| Handle::new("TensorOptions")), line!());
    assert_eq!(tensor::handles()[0].tensor().unwrap().name(), "Stream");
    let report = Logger::every(Duration::MAX).report();
    assert_eq!(at_line(&report.handles().details[..1], line)[0].live_blocks().value, 3.0);
    assert!(
        report.to_string().contains("4 handles by age") && report.to_string().contains("3 handles  TensorOptions"),
        "{report}"
    );
    let only_streams = Logger::every(Duration::MAX)
        .filter(|buffer| buffer.tensor().is_some_and(|kind| kind.name() == "Stream"))
        .report();
    assert_eq!((only_streams.handles().buffers.len(), only_streams.devices().len()), (1, 0));
    drop(stream);
    assert_eq!(tensor::handles().len(), 3);
}

fn a_monitor_watches_every_nth_step_of_several_models() {
    for (interval, pattern, bins) in [(0, ".*", 1), (1, "a)(b", 1), (1, ".*", 0)] {
        assert!(Monitor::new(interval, pattern, Statistic::Histogram(bins)).is_err());
    }
    let monitor = Monitor::new(3, r"\w+\.(fc\.\w+|w\d)", Statistic::default()).unwrap();
    let probes = [monitor.install("a", Watch::Outputs), monitor.install("b", Watch::InputsAndOutputs)];
    probes[0].parameters(|visit: &mut dyn FnMut(&str, &dyn Values)| {
        ["w2", "w1", "w10"].into_iter().for_each(|name| visit(name, &[-4_i8]))
    });
    probes[0].output("fc", &[9.0]);
    let mut lines = Vec::new();
    for step in 0..5_u8 {
        monitor.tic();
        for probe in &probes {
            probe.input("fc", &ndarray::arr2(&[[1.0, 5.0], [-2.0, 5.0]]).column(0));
            thread::scope(|scope| scope.spawn(|| probe.output("fc", &vec![step; 2])).join().unwrap());
            probe.output("other", &[1.0]);
        }
        lines.extend(monitor.toc().iter().map(ToString::to_string));
    }
    let step = |n: u8| {
        [
            format!("a.fc.output {n}.0"),
            "b.fc.input 1.5".into(),
            format!("b.fc.output {n}.0"),
            "a.w1 4.0".into(),
            "a.w2 4.0".into(),
        ]
        .map(|rest| format!("Batch: {n} {rest}"))
    };
    assert_eq!(lines, [step(0), step(3)].concat());
    assert_eq!(Statistic::custom(|values| Value::Bytes(2 * values.bytes())).of(&[0_u16; 3]), Value::Bytes(12));
}

fn an_idle_monitor_allocates_nothing_and_keeps_no_model_alive() {
    let (monitor, weights) = (Monitor::new(2, ".*", Statistic::Histogram(4)).unwrap(), Arc::new(vec![1.0]));
    let (probe, theirs) = (monitor.install("", Watch::InputsAndOutputs), weights.clone());
    probe.parameters(move |visit: &mut dyn FnMut(&str, &dyn Values)| visit("w", &*theirs));
    let step = || {
        monitor.tic();
        probe.output("x", &[1.0]);
        monitor.toc().len()
    };
    assert_eq!(heaptally::forbid_allocs(|| [step(), step()]), [2, 0]);
    drop(probe);
    assert_eq!(Arc::strong_count(&weights), 1);
    monitor.tic();
    assert_eq!(monitor.toc(), []);
}

fn nodes_carry_their_usage_and_name_the_peak() {
    let timeline = Timeline::new();
    let whole = timeline.node("model", &[]);
    let _kept = (timeline.node("embed", &[]), block!(3000)).1;
    drop((timeline.node("attention", &[1]), block!(50_000)));
    drop((timeline.node("head", &[2]), block!(10)));
    assert_eq!(whole.end().unwrap().usage.unwrap().peak_bytes, 53_000);
    timeline.node_start(7, "crosses threads", &[]).unwrap();
    assert_eq!(thread::scope(|scope| scope.spawn(|| timeline.node_end(7)).join().unwrap()).unwrap().usage, None);

    let summary = timeline.summary();
    assert_eq!(summary.traces().iter().map(|trace| trace.index).collect::<Vec<_>>(), [1, 2, 3, 0, 7]);
    assert_eq!(summary.traces()[0].usage.map(|usage| (usage.num_allocs, usage.net_bytes)), Some((1, 3000)));
    assert_eq!(summary.peak_node().unwrap().operation, "attention");
    assert!(
        summary.to_string().contains("in node 2, attention")
            && summary.to_string().contains("ms) - embed, peak +2.9 KiB"),
        "{summary}"
    );
}

fn misuse_of_a_timeline_has_stated_results() {
    let timeline = Timeline::new();
    assert_eq!(timeline.node_end(1), Err(TimelineError::NotOpen(1)));
    timeline.node_start(1, "first", &[2, 99]).unwrap();
    assert_eq!(timeline.node_start(1, "again", &[]), Err(TimelineError::Repeated(1)));
    assert_eq!(timeline.node_end(1).unwrap().operation, "first");
    assert_eq!(timeline.node_start(1, "again", &[]), Err(TimelineError::Repeated(1)));
    timeline.node_start(2, "left open", &[1]).unwrap();
    assert_eq!(timeline.critical_path().unwrap().nodes, [1]);
    assert!(timeline.summary().to_string().ends_with("left open, still open\n3 calls refused"));
    timeline.node_end(2).unwrap();
    assert_eq!(timeline.critical_path(), Err(TimelineError::Cycle(vec![1, 2])));
    assert!(timeline.summary().to_string().contains("no critical path"));

    let old = timeline.node("before the restart", &[]);
    timeline.start();
    let new = timeline.node("after it", &[]);
    assert_eq!((old.index(), old.end(), new.index()), (0, None, 0));
    assert_eq!((timeline.traces().len(), timeline.summary().open().len()), (0, 1));
}

fn the_critical_path_is_that_of_a_brute_force_search() {
    fn longest(traces: &[Trace], index: usize) -> Duration {
        let trace = traces.iter().find(|trace| trace.index == index).unwrap();
        trace.duration() + trace.dependencies.iter().map(|&other| longest(traces, other)).max().unwrap_or_default()
    }
    for seed in 0..200 {
        let (mut random, timeline) = (fastrand::Rng::with_seed(seed), Timeline::new());
        let mut order: Vec<usize> = (0..random.usize(1..12)).collect();
        random.shuffle(&mut order);
        let mut node =
            |index: usize| (index, (0..index).filter(|_| random.u8(..3) == 0).collect::<Vec<_>>(), random.u64(..60));
        let nodes: Vec<_> = order.into_iter().map(&mut node).collect();
        thread::scope(|scope| {
            for part in nodes.chunks(4) {
                scope.spawn(|| {
                    for (index, dependencies, micros) in &*part {
                        timeline.node_start(*index, "op", dependencies).unwrap();
                        let started = Instant::now();
                        while started.elapsed() < Duration::from_micros(*micros) {}
                        timeline.node_end(*index).unwrap();
                    }
                });
            }
        });
        let (traces, path) = (timeline.traces(), timeline.critical_path().unwrap());
        let find = |index: usize| traces.iter().find(|trace| trace.index == index).unwrap();
        assert_eq!(Some(path.duration), (0..traces.len()).map(|index| longest(&traces, index)).max(), "seed {seed}");
        assert_eq!(path.nodes.iter().map(|&index| find(index).duration()).sum::<Duration>(), path.duration);
        assert!(path.nodes.windows(2).all(|pair| find(pair[1]).dependencies.contains(&pair[0])));
    }
}
