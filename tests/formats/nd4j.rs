//! ND4J's UI log.

use std::fs::{self, File};
use std::io::{Cursor, ErrorKind};
use std::path::Path;
use std::process::Command;

use heaptally::export::nd4j::*;
use heaptally::tensor::Timeline;
use serde_json::json;

use crate::common::project::{ROOT, scratch};
use crate::common::{Case, HOSTILE, output};
use crate::{cases, fixture, python};

pub const CASES: &[Case] = cases![
    a_log_cut_anywhere_gives_its_whole_frames,
    random_events_read_back,
    a_refused_call_leaves_the_file_whole,
    a_log_is_reopened_shared_and_followed,
    readers_generated_by_flatc_return_our_values => needs("flatc and the Python package flatbuffers"),
];

fn events(path: &Path) -> Events {
    read_events(File::open(path).unwrap(), 0).unwrap()
}

fn started(path: &Path, name: &str) -> LogWriter {
    let mut log = LogWriter::create(path).unwrap();
    log.start_events().and_then(|_| log.register_name(name)).unwrap();
    log
}

fn a_log_cut_anywhere_gives_its_whole_frames() {
    let (bytes, listed) = (fixture("nd4j/sample.bin"), fixture("nd4j/sample.json"));
    let listed: serde_json::Value = serde_json::from_slice(&listed).unwrap();
    let frames = ["static", "events"].into_iter().flat_map(|part| listed[part].as_array().unwrap());
    let ends: Vec<u64> = frames.map(|it| it["offset"].as_u64().unwrap() + it["length"].as_u64().unwrap()).collect();
    let all = read_events(Cursor::new(&bytes), 0).unwrap().events;
    assert_eq!(all.len(), 10);
    for cut in 0..=bytes.len() {
        let whole = ends.iter().filter(|&&end| end <= cut as u64).count();
        let (block, read) =
            (read_static(Cursor::new(&bytes[..cut])).unwrap(), read_events(Cursor::new(&bytes[..cut]), 0).unwrap());
        assert_eq!((block.infos.len(), block.has_marker), (whole.min(1), whole >= 2), "cut at {cut}");
        assert_eq!(read.events, all[..whole.saturating_sub(2)]);
        let (end, last) =
            (if block.has_marker { read.end } else { block.end }, whole.checked_sub(1).map_or(0, |it| ends[it]));
        assert_eq!((end.offset, end.torn_bytes), (last, cut as u64 - last));
    }
}

fn random_events_read_back() {
    fn array(random: &mut fastrand::Rng) -> Array {
        let shape: Vec<usize> = (0..random.usize(..4)).map(|_| random.usize(..4)).collect();
        let each = 0..shape.iter().product();
        let values = match random.u8(..4) {
            0 => Numbers::F32(each.map(|_| random.f32()).collect()),
            1 => Numbers::F64(each.map(|_| random.f64()).collect()),
            2 => Numbers::I32(each.map(|_| random.i32(..)).collect()),
            _ => Numbers::I64(each.map(|_| random.i64(..)).collect()),
        };
        Array { shape, values }
    }
    let (path, random) = (scratch("nd4j-random").join("log"), &mut fastrand::Rng::with_seed(3));
    let (mut log, mut written) = (started(&path, "x"), Vec::new());
    for _ in 0..500 {
        let content = match random.u8(..6) {
            0 => Content::Array(array(random)),
            1 => Content::ArrayList((0..random.usize(..4)).map(|_| array(random)).collect()),
            2 => Content::Image(array(random)),
            3 => Content::OpTiming(array(random)),
            4 => Content::Histogram(Histogram {
                bins: Bins::Discrete { labels: Vec::new() },
                counts: array(random).values,
            }),
            _ => Content::Other(random.i8(9..), vec![random.u8(..); random.usize(..9)]),
        };
        let (frame, subtype) = (random.bool().then(|| (HOSTILE.to_owned(), random.u16(..))), Subtype(random.i8(..)));
        let (variable_id, plugin) = (random.i16(..), random.u16(..));
        let stamp = Stamp { frame, subtype, variable_id, plugin, ..Stamp::now(random.i32(..), random.i32(..)) };
        let offset = fs::metadata(&path).unwrap().len();
        assert_eq!(log.write_event("x", &stamp, &content).unwrap(), fs::metadata(&path).unwrap().len() - offset);
        written.push((offset, stamp, content));
    }
    assert_eq!(
        events(&path).events.into_iter().skip(1).map(|it| (it.offset, it.stamp, it.content)).collect::<Vec<_>>(),
        written
    );
}

fn a_refused_call_leaves_the_file_whole() {
    let (path, stamp) = (scratch("nd4j-refused").join("log"), Stamp::now(0, 0));
    let mut log = LogWriter::create(&path).unwrap();
    let refuse = |log: &mut LogWriter, cause: &str, call: &dyn Fn(&mut LogWriter) -> std::io::Result<u64>| {
        let (before, error) = (fs::read(&path).unwrap(), call(log).unwrap_err());
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(cause), "{error}");
        assert_eq!(fs::read(&path).unwrap(), before);
    };
    refuse(&mut log, "after the marker", &|log| log.register_name("x").map(|_| 0));
    refuse(&mut log, "after the marker", &|log| log.write_scalar("x", &stamp, 1.0));
    log.start_events().unwrap();
    refuse(&mut log, "marker already", &LogWriter::start_events);
    refuse(&mut log, "marker already", &|log| log.write_graph(&Graph::default()));
    refuse(&mut log, "\"x\" is not registered", &|log| log.write_scalar("x", &stamp, 1.0));
    assert_eq!(["x", "y", "x"].map(|name| log.register_name(name).unwrap()), [0, 1, 0]);
    let two = || Numbers::I32(vec![1, 2]);
    for (cause, content) in [
        ("cannot have 2 elements", Content::Array(Array { shape: vec![3], values: two() })),
        ("cannot have 2 elements", Content::Scalar(two().into())),
        (
            "1 labels",
            Content::Histogram(Histogram { bins: Bins::Discrete { labels: vec!["a".into()] }, counts: two() }),
        ),
        ("not above", Content::Histogram(Histogram { bins: Bins::EqualSpacing { min: 1.0, max: 1.0 }, counts: two() })),
        (
            "0 lower",
            Content::Histogram(Histogram { bins: Bins::Custom { lower: vec![], upper: vec![] }, counts: two() }),
        ),
        ("register_name", Content::Name { index: 7, name: "z".into() }),
        ("outside the frame", Content::Other(1, vec![9])),
    ] {
        refuse(&mut log, cause, &|log| log.write_event("x", &stamp, &content));
    }
    assert_eq!(LogWriter::create(&path).unwrap_err().kind(), ErrorKind::AlreadyExists);
    fs::write(&path, "some other file").unwrap();
    assert!(LogWriter::append(&path).unwrap_err().to_string().contains("no valid ND4J frame at offset 0"));
    assert_eq!(fs::read(&path).unwrap(), b"some other file");
}

fn a_log_is_reopened_shared_and_followed() {
    let (path, sample) = (scratch("nd4j-shared").join("log"), fixture("nd4j/sample.bin"));
    fs::write(&path, &sample[..2100]).unwrap();
    assert_eq!(LogWriter::append(&path).unwrap().name_index("sizes"), Some(2));
    assert_eq!(
        [fs::read(&path).unwrap(), fs::read(path.with_extension("torn")).unwrap()],
        [&sample[..2068], &sample[2068..2100]]
    );

    let (mut followed, mut offset) = (Vec::new(), 0);
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let mut log = LogWriter::append(&path).unwrap();
            scope.spawn(move || {
                for step in 0..100 {
                    let name = format!("name {}", (step + writer) % 10);
                    log.register_name(&name)
                        .and_then(|_| log.write_scalar(&name, &Stamp::now(step, writer), 1.0))
                        .unwrap();
                }
            });
        }
        while followed.len() < 9 + 10 + 400 {
            let read = read_events(File::open(&path).unwrap(), offset).unwrap();
            offset = read.end.offset;
            followed.extend(read.events);
        }
    });
    assert_eq!(followed, events(&path).events);
    let indices =
        followed.iter().filter_map(|it| if let Content::Name { index, .. } = it.content { Some(index) } else { None });
    assert!(indices.eq(0..13));
}

fn readers_generated_by_flatc_return_our_values() {
    let (folder, timeline) = (scratch("nd4j-flatc"), Timeline::new());
    let load = timeline.node("load", &[9]).end().unwrap().index;
    drop(timeline.node(HOSTILE, &[load]));
    let mut graph = Graph::from(&timeline);
    graph.variables[0] = Variable {
        id: Some((1, 2)),
        shape: Some(vec![-1, 3]),
        constant_value: Some(2.5.into()),
        ..graph.variables[0].clone()
    };
    let mut log = LogWriter::create(folder.join("ours")).unwrap();
    log.write_graph(&graph).and_then(|_| log.write_system_info(8)).and_then(|_| log.start_events()).unwrap();
    log.register_name("first").and_then(|_| log.register_name(HOSTILE)).unwrap();
    let stamp = Stamp {
        timestamp: 1 << 40,
        frame: Some(("loop".into(), 60_000)),
        plugin: 9,
        ..Stamp::now(3, 4).about(Subtype::LOSS)
    };
    let grid = Array { shape: vec![2, 3], values: Numbers::F32(vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.5]) };
    let histogram = |bins| Content::Histogram(Histogram { bins, counts: Numbers::I64(vec![7, 1 << 40]) });
    let statistics = SummaryStatistics {
        bitmask: 5,
        min: Some((-1.0).into()),
        mean: 0.5,
        stdev: 2.0,
        count_nan: 3,
        count_inf: 4,
        ..Default::default()
    };
    let [grid_read, counts] = [
        json!({ "info": [2, 2, 3, 3, 1, 8192, 1, 99], "values": [1.0, 2.0, 3.0, 4.0, 5.0, 6.5] }),
        json!({ "info": [1, 2, 1, 262_144, 1, 99], "values": [7, 1_u64 << 40] }),
    ];
    let scalar = |value: f64| json!({ "info": [0, 0, 1, 16384, 1, 99], "values": [value] });
    let all = [
        (1, Content::Scalar(0.25.into()), scalar(0.25)),
        (2, Content::Array(grid.clone()), grid_read.clone()),
        (3, Content::ArrayList(vec![grid.clone(), 1.0.into()]), json!({ "list": [grid_read, scalar(1.0)] })),
        (
            4,
            histogram(Bins::Discrete { labels: vec!["a".into(), HOSTILE.into()] }),
            json!({ "type": 0, "numbins": 2, "y": counts, "binlabels": ["a", HOSTILE] }),
        ),
        (
            4,
            histogram(Bins::EqualSpacing { min: 0.0, max: 8.0 }),
            json!({ "type": 1, "numbins": 2, "y": counts, "binranges": { "info": [1, 2, 1, 16384, 1, 99], "values": [0.0, 8.0] } }),
        ),
        (
            4,
            histogram(Bins::Custom { lower: vec![0.0, 4.0], upper: vec![1.0, 9.0] }),
            json!({ "type": 2, "numbins": 2, "y": counts, "binranges": { "info": [2, 2, 2, 2, 1, 16384, 1, 99], "values": [0.0, 4.0, 1.0, 9.0] } }),
        ),
        (5, Content::Image(grid.clone()), grid_read.clone()),
        (
            6,
            Content::SummaryStatistics(statistics),
            json!({ "bitmask": 5, "min": scalar(-1.0), "mean": 0.5, "stdev": 2.0, "countzero": 0, "countpositive": 0, "countnegative": 0, "countnan": 3, "countinf": 4 }),
        ),
        (7, Content::OpTiming(grid), grid_read.clone()),
        (
            8,
            Content::HardwareState(HardwareState { gpu_memory: vec![1, 2], host_memory: 3 }),
            json!({ "gpuMemory": [1, 2], "hostMemory": 3 }),
        ),
    ];
    for (_, content, _) in &all {
        log.write_event(HOSTILE, &stamp, content).unwrap();
    }

    let schema = format!("{ROOT}/tests/fixtures/nd4j/log.fbs");
    output(Command::new("flatc").args(["--python", "--gen-object-api", "-o"]).arg(&folder).arg(schema)).ok();
    let read = python("nd4j_log", &[&folder, &folder.join("ours")]);
    let (op, made) = (format!("{HOSTILE}_1"), format!("{HOSTILE}_1:0"));
    assert_eq!([&read[0][1]["inputs"], &read[0][1]["outputs"]], [&json!(["input_9"]), &json!([made])]);
    assert_eq!(
        ["name", "opName", "inputs"].map(|field| read[0][1]["ops"][1][field].clone()),
        [json!(op), json!(HOSTILE), json!(["load_0:0"])]
    );
    let variable = json!({ "id": { "first": 1, "second": 2 }, "name": "load_0:0", "type": 2, "datatype": 0, "shape": [-1, 3], "outputOfOp": "load_0", "inputsForOp": [op], "constantValue": scalar(2.5) });
    assert_eq!(read[0][1]["variables"][0], variable);
    assert_eq!(
        [&read[1], &read[2]],
        [&json!([{ "infoType": 1 }, { "physicalCores": 8 }]), &json!([{ "infoType": 2 }, null])]
    );
    assert_eq!((&read[4][0]["nameIdx"], &read[4][1]), (&json!(-1), &json!({ "nameIdx": 1, "name": HOSTILE })));
    for (index, (event_type, _, content)) in all.iter().enumerate() {
        let header = json!({ "eventType": event_type, "eventSubType": 2, "nameIdx": 1, "timestamp": 1_u64 << 40, "iteration": 3, "epoch": 4, "variableId": -1, "frameIter": { "frame": "loop", "iteration": 60_000 }, "plugin": 9 });
        assert_eq!(read[5 + index], json!([header, content]));
    }
    assert!(events(&folder.join("ours")).events[2..].iter().map(|event| &event.content).eq(all.iter().map(|it| &it.1)));
    assert_eq!(read_static(File::open(folder.join("ours")).unwrap()).unwrap().infos[0], Info::Graph(graph));
}
