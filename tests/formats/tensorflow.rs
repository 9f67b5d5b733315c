//! TensorFlow's allocator statistics, and TensorBoard's event files.

use std::fs::{self, File};

use heaptally::export::tensorboard::EventWriter;
use heaptally::export::tensorflow::MemAllocatorStats;
use heaptally::tensor::{Monitor, Statistic, Watch};
use serde_json::json;

use crate::common::project::scratch;
use crate::common::{Case, HOSTILE};
use crate::{block, cases, python};

pub const CASES: &[Case] = cases![
    stats_have_the_known_encoding_and_keep_unknown_fields,
    tensorflow_reads_ours_and_we_read_its => needs("the Python package tensorflow-protobuf"),
    tensorboard_loads_our_events => needs("the Python package tensorboard"),
];

const KNOWN: &[u8] = b"\x08\x03\x10\x80\x08\x18\x80\x10\x20\x80\x04\x2d\x00\x00\x80\x3e";
/// A string in field 6, a group in field 7, and field 2 with the wrong type.
const UNKNOWN: &[u8] = b"\x32\x02hi\x3b\x08\x01\x3c\x15\x01\x02\x03\x04";

fn example() -> MemAllocatorStats {
    let stats = MemAllocatorStats::default().with_num_allocs(3).with_bytes_in_use(1024).with_peak_bytes_in_use(2048);
    stats.with_largest_alloc_size(512).with_fragmentation_metric(0.25)
}

fn stats_have_the_known_encoding_and_keep_unknown_fields() {
    let encode = |stats: &MemAllocatorStats| {
        let mut bytes = Vec::new();
        stats.write(&mut bytes).map(|()| bytes).unwrap()
    };
    assert_eq!(encode(&example()), KNOWN);
    let parsed = MemAllocatorStats::parse(&[UNKNOWN, KNOWN].concat()).unwrap();
    assert_eq!((parsed.bytes_in_use, encode(&parsed)), (1024, [KNOWN, UNKNOWN].concat()));
    let delimited = [&[16], KNOWN].concat();
    assert!((1..17).all(|cut| MemAllocatorStats::read_delimited(&delimited[..cut]).is_err()));
    assert_eq!(MemAllocatorStats::read_delimited(&delimited[..]).unwrap(), Some(example()));
}

fn tensorflow_reads_ours_and_we_read_its() {
    let [bare, delimited, answer] = ["bare", "delimited", "answer"].map(|name| scratch("tensorflow").join(name));
    let (_kept, now, stats) = (block!(3 << 20), MemAllocatorStats::now().unwrap(), heaptally::stats());
    now.write(File::create(&bare).unwrap()).unwrap();
    let messages =
        [example(), MemAllocatorStats::default(), MemAllocatorStats::parse(&[KNOWN, &UNKNOWN[..4]].concat()).unwrap()];
    let file = File::create(&delimited).unwrap();
    messages.iter().for_each(|message| message.write_delimited(&file).unwrap());

    let read = python("tensorflow_stats", &[&bare, &delimited, &answer]);
    let ours =
        json!([stats.num_allocs, stats.bytes_in_use, stats.peak_bytes_in_use, 3 << 20, now.fragmentation_metric]);
    assert_eq!(read, json!([ours, [3, 1024, 2048, 512, 0.25], [0, 0, 0, 0, 0.0], [3, 1024, 2048, 512, 0.25]]));
    let mut rest = &fs::read(answer).unwrap()[..];
    let theirs: Vec<_> = std::iter::from_fn(|| MemAllocatorStats::read_delimited(&mut rest).unwrap()).collect();
    assert_eq!(
        theirs[0],
        MemAllocatorStats::default().with_num_allocs(1 << 62).with_bytes_in_use(-1).with_fragmentation_metric(0.75)
    );
    assert_eq!(theirs[1..], messages);
}

fn tensorboard_loads_our_events() {
    let folder = scratch("tensorboard");
    let (mut events, mut kept, mut live) = (EventWriter::create(&folder).unwrap(), Vec::with_capacity(3), [0; 3]);
    for step in 0..3 {
        kept.push(heaptally::tag(HOSTILE, || block!(1 << 20)));
        drop(block!(1 << 20));
        live[step as usize] = heaptally::stats().bytes_in_use;
        events.scalar("loss", step, step as f64 / 2.0).and_then(|()| events.memory(step)).unwrap();
    }
    for (name, statistic) in [("rms", Statistic::Rms), ("range", Statistic::MinMax), ("bins", Statistic::Histogram(2))]
    {
        let monitor = Monitor::new(1, ".*", statistic).unwrap();
        let probe = monitor.install(name, Watch::Outputs);
        monitor.tic();
        probe.output("relu", &[3.0_f32, -3.0, 3.0]);
        events.readings(&monitor.toc()).unwrap();
    }
    let read = python("tensorboard_events", &[&folder]);
    let curve = |values: [u64; 3]| json!([[0, values[0] as f64], [1, values[1] as f64], [2, values[2] as f64]]);
    assert_eq!(read["loss"], json!([[0, 0.0], [1, 0.5], [2, 1.0]]));
    assert_eq!(read["memory/live_bytes"], curve(live));
    assert_eq!(read[format!("memory/tag/{HOSTILE}")], curve([1 << 20, 2 << 20, 3 << 20]));
    let lifetimes = &read["memory/lifetime_seconds"];
    assert!(lifetimes["count"].as_f64().unwrap() >= 3.0 && lifetimes["min"].as_f64().unwrap() < 1.0, "{lifetimes}");
    assert_eq!(
        [&read["monitor/rms.relu.output"], &read["monitor/range.relu.output/min"]],
        [&json!([[0, 3.0]]), &json!([[0, -3.0]])]
    );
    assert_eq!(
        read["monitor/bins.relu.output"],
        json!({ "min": -3.0, "count": 3.0, "limits": [0.0, 3.0], "counts": [1.0, 2.0] })
    );
}
