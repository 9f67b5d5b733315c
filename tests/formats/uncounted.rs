//! No public call changes the program's figures, whether it succeeds or fails.

use std::hint::black_box;
use std::io::{self, Read, Seek, SeekFrom, Write, sink};
use std::time::Duration;

use heaptally::export::metrics::{self, Dialect};
use heaptally::export::recording::Recording;
use heaptally::export::{DebugFiles, Measure, Profile, SymbolStore, Symbols, nd4j};
use heaptally::tensor::{self, External, Handle, Timeline};
use heaptally::{Logger, Recorder, Site, Snapshot};

use crate::common::Case;
use crate::common::project::scratch;
use crate::{block, cases, fixture};

pub const CASES: &[Case] = cases![values_and_their_text, files_and_threads, the_programs_own_destructors_do_count];

/// Defines a variable for each call, and then fails with the calls that moved a counter.
macro_rules! uncounted {
    ($($name:pat = $call:expr;)*) => {
        let mut counted = Vec::with_capacity(100);
        $(
            let before = heaptally::stats();
            #[allow(clippy::let_unit_value, reason = "some of the calls return nothing")]
            let $name = black_box($call);
            if heaptally::stats() != before {
                counted.push(stringify!($call));
            }
        )*
        assert_eq!(counted, [""; 0]);
    };
}

fn values_and_their_text() {
    let (kept, json) = (block!(1 << 20), fixture("json-v1/snapshot.json"));
    uncounted! {
        _ = heaptally::set_user_crates(["formats"]);
        _ = heaptally::reset_peak();
        empty = heaptally::snapshot();
        _ = heaptally::tag("a new tag", || tensor::label(&kept, "kept"));
        _guards = (External::new("gpu", 4096, "weights"), Handle::new("options"));
        _ = (tensor::live(), tensor::devices(), tensor::handles(), heaptally::threads());
        _ = write!(sink(), "{:?}", heaptally::snapshot().sites());
        _ = heaptally::snapshot().buffers()[0].location().cloned().is_some();
        _ = heaptally::snapshot().all_sites().len();
        _ = (heaptally::snapshot().operations(), heaptally::snapshot().tags(), heaptally::snapshot().ages());
        now = heaptally::snapshot();
        _ = (now.diff(&empty).operations(), Site::by_line(now.sites()));
        _ = write!(sink(), "{now:#}{:#}{:?}", now.diff(&empty), heaptally::stats());
        mut logger = Logger::every(Duration::from_secs(1)).age_bins([Duration::from_secs(1)]);
        report = logger.report();
        _ = (report.tags(), report.write_json(sink()), write!(sink(), "{report:#}"));
        _ = (now.write_json(sink(), Symbols::Resolve), heaptally::stats().write_json(sink()));
        _ = Snapshot::from_json(&json).unwrap().sites().len();
        _ = (Snapshot::from_json(b"{").unwrap_err(), Profile::from_pprof(b"no").unwrap_err());
        profile = now.profile(Symbols::Resolve);
        _ = profile.diff(&empty.profile(Symbols::Resolve)).sites().len();
        _ = (profile.write_pprof(sink()), profile.write_folded(sink(), Measure::LiveBytes));
        _ = profile.write_flame_graph(sink(), Measure::LiveBytes);
        _ = metrics::write(sink(), Dialect::OpenMetrics);
        _ = (heaptally::http::pprof("/debug/pprof/heap?debug=1"), heaptally::http::pprof("?seconds=x"));
        _ = heaptally::fragmentation();
        timeline = Timeline::new();
        _ = (timeline.node_start(0, "first", &[]), timeline.node_end(0), timeline.node("second", &[0]));
        _ = (timeline.traces(), timeline.critical_path(), timeline.write_chrome_trace(sink()));
        _ = write!(sink(), "{}", timeline.summary());
        _ = heaptally::retainers().unwrap_err();
    }
}

fn files_and_threads() {
    let (_kept, folder, program) = (block!(1 << 20), scratch("uncounted"), std::env::current_exe().unwrap());
    uncounted! {
        logger = Logger::every(Duration::from_secs(60)).start(|_| ()).unwrap();
        _ = (logger.report(), logger.cancel());
        recorder = Recorder::new(&folder).symbols(Symbols::Resolve).start().unwrap();
        _ = recorder.dump().unwrap();
        recording = Recording::open(recorder.path()).unwrap();
        _ = recorder.finish();
        mut symbols = SymbolStore::new(());
        _ = (recording.snapshots[0].load(&mut symbols).unwrap(), recording.peak(&mut symbols).unwrap());
        _ = (recording.trend(&mut symbols), recording.scans().count(), recording.is_running());
        _ = Recording::open(&folder).unwrap_err();
        mut files = DebugFiles::default();
        _ = (files.add(&folder).unwrap_err(), files.add(&program), files.add_fallback(|_| None));
        _ = (files.check(), files.take_warnings());
        _ = recording.peak(&mut SymbolStore::new(files)).unwrap().unwrap().sites().len();
    }
}

/// An empty file whose destructor allocates once.
struct Allocating;

impl Drop for Allocating {
    fn drop(&mut self) {
        drop(block!(10));
    }
}

impl Read for Allocating {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Ok(0)
    }
}

impl Seek for Allocating {
    fn seek(&mut self, _: SeekFrom) -> io::Result<u64> {
        Ok(0)
    }
}

fn the_programs_own_destructors_do_count() {
    let allocations = |call: fn()| heaptally::measure(call).1.num_allocs;
    assert_eq!(allocations(|| drop(nd4j::read_static(Allocating))), 1);
    assert_eq!(allocations(|| drop(nd4j::read_events(Allocating, 0))), 1);
    let replace_filter = || {
        let captured = Allocating;
        drop(Logger::every(Duration::from_secs(1)).filter(move |_| size_of_val(&captured) == 0).filter(|_| true));
    };
    assert_eq!(allocations(replace_filter), 1);
}
