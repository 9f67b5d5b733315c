use std::sync::{Arc, Mutex, mpsc};
use std::thread::sleep;
use std::time::{Duration, Instant};

use heaptally::tensor::{self, Label};
use heaptally::{Logger, Sampling};

use crate::common::{Case, at_line};
use crate::{block, cases, logger};

pub const CASES: &[Case] = cases![
    logger::a_report_filters_bins_and_details,
    logger::it_reports_at_once_and_cancels_at_once,
    logger::a_sink_that_panics_or_blocks_harms_nothing,
    #[cfg(target_os = "linux")]
    logger::a_report_gives_its_debug_information_back,
    logger::sinks_reach_log_and_tracing,
];

const HOUR: Duration = Duration::from_secs(3600);

fn a_report_filters_bins_and_details() {
    heaptally::set_sampling(Sampling::Off);
    let _small = block!(100_000);
    let (_large, line) = (block!(300_000), line!());
    let _middling = block!(200_000);
    let filtered_out = vec![0_f32; 10];
    tensor::label(&filtered_out, Label::new("small").device("cuda:0"));
    let edge = Duration::from_secs(1);
    sleep(edge);
    let young = block!(900_000);
    tensor::label(&young, "young");

    let logger = Logger::every(HOUR).filter(|buffer| buffer.size() >= 1024).detail(edge..Duration::MAX, 2);
    let report = logger.age_bins([HOUR, edge]).report();
    let bins: Vec<_> = report.ages().iter().map(|bin| (bin.ages.start, bin.buffers, bin.bytes.value)).collect();
    assert_eq!(bins, [(Duration::ZERO, 1, 900_000.0), (edge, 3, 600_000.0), (HOUR, 0, 0.0)]);
    assert_eq!(report.buffers().len(), 4);
    let devices: Vec<_> = report.devices().iter().map(|total| (total.device.as_str(), total.bytes)).collect();
    assert_eq!(devices, [("cpu", 900_000), ("cuda:0", 40)]);
    assert_eq!(report.details().iter().map(|site| site.live_bytes().value).collect::<Vec<_>>(), [300_000.0, 200_000.0]);
    assert_eq!(at_line(&report.details()[..1], line).len(), 1);
    assert!(report.to_string().contains("on cuda:0: 40 B in 1 tensor"), "{report}");
}

fn it_reports_at_once_and_cancels_at_once() {
    assert!(Logger::every(Duration::ZERO).start(|_| {}).is_err());
    let (sender, reports) = mpsc::channel();
    let logger =
        Logger::every(HOUR).start(move |report| sender.send(report.stats().largest_alloc_size).unwrap()).unwrap();
    assert!(reports.recv().unwrap() < 1 << 20);
    let _kept = block!(1 << 20);
    assert_eq!(logger.report().details()[0].live_bytes().value, 1048576.0);
    assert_eq!(logger.latest().unwrap().stats().largest_alloc_size, 1 << 20);
    logger.cancel();
    assert_eq!(reports.iter().collect::<Vec<_>>(), [1 << 20], "one last report, and then the sink is dropped");

    let (sender, reports) = mpsc::channel();
    drop(Logger::every(Duration::from_millis(1)).start(move |_| _ = sender.send(Instant::now())).unwrap());
    assert_eq!(reports.iter().take(5).count(), 5, "a dropped handle leaves it running");
}

fn a_sink_that_panics_or_blocks_harms_nothing() {
    heaptally::set_sampling(Sampling::All);
    let (sender, calls) = mpsc::channel();
    let panicking = Logger::every(Duration::from_millis(1)).start(move |_| {
        sender.send(block!(12_345)).unwrap();
        std::panic::resume_unwind(Box::new("in a sink"));
    });
    let from_sink: Vec<_> = calls.iter().take(3).collect();
    panicking.unwrap().cancel();
    let snapshot = heaptally::snapshot();
    assert!(
        snapshot.buffers().iter().any(|buffer| buffer.address() == from_sink[0].as_ptr() as u64),
        "a sink's memory is the program's"
    );

    let (sender, entered) = mpsc::channel();
    let blocked = Logger::every(HOUR).start(move |_| {
        sender.send(()).unwrap();
        sleep(HOUR);
    });
    entered.recv().unwrap();
    let _kept = block!(5 << 20);
    assert_eq!(blocked.unwrap().report().details()[0].live_bytes().value, f64::from(5 << 20));
}

#[cfg(target_os = "linux")]
fn a_report_gives_its_debug_information_back() {
    let (_kept, line) = (block!(1 << 20), line!());
    assert_eq!(at_line(Logger::every(HOUR).report().details(), line).len(), 1);
    let overhead = heaptally::overhead();
    // The arena keeps the segments in which a resolved frame lies.
    assert!(overhead.symbol_bytes < 1 << 20 && overhead.own_bytes < 16 << 20, "{overhead:?}");
}

fn sinks_reach_log_and_tracing() {
    #[derive(Clone, Default)]
    struct Text(Arc<Mutex<String>>);
    impl log::Log for Text {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            *self.0.lock().unwrap() += &format!("{} {}: {}\n", record.level(), record.target(), record.args());
        }
        fn flush(&self) {}
    }
    impl std::io::Write for Text {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            *self.0.lock().unwrap() += &String::from_utf8_lossy(bytes);
            Ok(bytes.len())
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let (logged, traced) = (Text::default(), Text::default());
    log::set_logger(Box::leak(Box::new(logged.clone()))).unwrap();
    log::set_max_level(log::LevelFilter::Info);
    let writer = traced.clone();
    tracing_subscriber::fmt().with_writer(move || writer.clone()).init();

    let mut logger = Logger::every(HOUR);
    for _ in 0..8 {
        block!(1 << 20).leak();
        let report = logger.report();
        heaptally::sink::log(&report);
        heaptally::sink::tracing(&report);
    }
    for text in [&logged, &traced].map(|text| text.0.lock().unwrap().clone()) {
        assert!(
            text.contains("INFO heaptally: heaptally at") && text.contains("WARN heaptally: heaptally at"),
            "{text}"
        );
    }
    assert!(traced.0.lock().unwrap().contains("suspects=1"));
}
