//! Each parser, with all that can then be done with what it returns. The fuzzer runs these too.

use std::fs;
use std::io::{self, Cursor, sink};

use heaptally::Snapshot;
use heaptally::export::recording::{Recording, SERIES};
use heaptally::export::tensorflow::MemAllocatorStats;
use heaptally::export::{Measure, Profile, SymbolStore, Symbols, nd4j};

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

/// A recording is read from a folder, so the bytes become both its series and its scan.
fn series(bytes: &[u8]) -> io::Result<()> {
    let folder = std::env::temp_dir().join(format!("heaptally-series-{}", std::process::id()));
    let header = br#"{"format":"heaptally-recording","version":1,"program":"","pid":1,"started_unix_ms":0,"started_clock_ns":0}"#;
    fs::create_dir_all(&folder)?;
    fs::write(folder.join(SERIES), header)?;
    fs::write(folder.join("retainers.json"), bytes)?;
    Recording::open(&folder).unwrap().scans().flatten().for_each(|scan| drop(scan.to_string()));
    fs::write(folder.join(SERIES), bytes)?;
    let trend = Recording::open(&folder).map(|recording| recording.trend(&mut SymbolStore::new(())));
    fs::remove_dir_all(folder).and(trend.map(drop))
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
