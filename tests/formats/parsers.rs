//! Each parser, with all that can then be done with what it returns. The fuzzer runs these too.

use std::io::{self, Cursor, sink};

use heaptally::Snapshot;
use heaptally::export::tensorflow::MemAllocatorStats;
use heaptally::export::{Measure, Profile, Symbols, nd4j};

pub type Parser = fn(&[u8]) -> io::Result<()>;

pub const PARSERS: [(&str, Parser); 6] = [
    ("snapshot", snapshot),
    ("series", series),
    ("pprof", pprof),
    ("tensorflow", tensorflow),
    ("nd4j", log),
    ("limit", limit),
];

fn use_profile(profile: &Profile) {
    let mut again = Vec::new();
    profile.write_pprof(&mut again).unwrap();
    assert_eq!(Profile::from_pprof(&again).unwrap().samples().len(), profile.samples().len());
    profile.write_folded(sink(), Measure::AllocatedBytes).unwrap();
    let _ = (profile.write_flame_graph(sink(), Measure::LiveBytes), format!("{profile}{}", profile.diff(profile)));
}

fn snapshot(bytes: &[u8]) -> io::Result<()> {
    let snapshot = Snapshot::from_json(bytes)?;
    let _ = (format!("{snapshot}{}", snapshot.diff(&snapshot)), snapshot.ages().quantile(0.5), snapshot.operations());
    snapshot.write_json(sink(), Symbols::Later).unwrap();
    use_profile(&snapshot.profile(Symbols::Later));
    Ok(())
}

fn series(bytes: &[u8]) -> io::Result<()> {
    if let Ok(scan) = heaptally::__command::Scan::read(bytes) {
        scan.outline.write(&mut Default::default(), 10);
    }
    heaptally::__command::read_series(bytes).map(drop)
}

fn pprof(bytes: &[u8]) -> io::Result<()> {
    Profile::from_pprof(bytes).map(|profile| use_profile(&profile))
}

fn tensorflow(bytes: &[u8]) -> io::Result<()> {
    let _ = MemAllocatorStats::read_delimited(bytes);
    let [mut once, mut twice] = [Vec::new(), Vec::new()];
    MemAllocatorStats::parse(bytes)?.write(&mut once).unwrap();
    MemAllocatorStats::parse(&once).unwrap().write(&mut twice).unwrap();
    assert_eq!(once, twice);
    Ok(())
}

fn log(bytes: &[u8]) -> io::Result<()> {
    let (block, events) = (nd4j::read_static(Cursor::new(bytes))?, nd4j::read_events(Cursor::new(bytes), 0)?);
    let end = if block.has_marker { events.end } else { block.end };
    assert_eq!(end.offset + end.torn_bytes, bytes.len() as u64);
    Ok(())
}

fn limit(bytes: &[u8]) -> io::Result<()> {
    String::from_utf8_lossy(bytes).parse::<heaptally::Limit>().map(drop)
}
