//! `heaptally export`.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};

use heaptally::Snapshot;
use heaptally::export::nd4j::{LogWriter, Stamp, Subtype};
use heaptally::export::recording::Recording;
use heaptally::export::tensorboard::EventWriter;
use heaptally::export::tensorflow::MemAllocatorStats;
use heaptally::export::{self, Symbols};

use crate::input::{Heap, Input, Sources};
use crate::moment::{Moment, MomentParser};
use crate::symbols::Store;
use crate::{dhat, output, recording};

#[derive(Args)]
pub struct Arguments {
    /// A recording, a folder of recordings, a snapshot or a pprof heap profile
    path: PathBuf,
    /// What to write
    #[arg(short, long, value_enum)]
    format: Format,
    /// Where to write it: a file, which is replaced unless it is an ND4J log, or for TensorBoard a folder to
    /// add a file to [default: standard output]
    #[arg(short, long, value_name = "PATH", required_if_eq_any = [("format", "tensorboard"), ("format", "nd4j")])]
    out: Option<PathBuf>,
    /// Which moment of a recording, or a time such as `90s` [default: peak, or end for `dhat`]
    #[arg(long, value_name = "MOMENT|TIME", value_parser = MomentParser)]
    at: Option<Moment>,
    /// What a frame's width stands for, in `folded` and `svg`
    #[arg(long, value_enum, default_value = "live-bytes")]
    measure: Measure,
    /// With `nd4j`, add a histogram of the blocks' lifetimes. ND4J's own `LogFileWriter` cannot read a log that has one
    #[arg(long)]
    histogram: bool,
    #[command(flatten)]
    sources: Sources,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// A gzipped heap profile, for `go tool pprof`
    Pprof,
    /// A profile for Valgrind's viewer `dh_view.html`
    Dhat,
    /// Folded stacks, one a line
    Folded,
    /// A flame graph
    Svg,
    /// A snapshot with its symbols, which opens without the binary
    Json,
    /// TensorFlow's MemAllocatorStats
    Tensorflow,
    /// An event file with every snapshot of a recording; a step is a millisecond
    Tensorboard,
    /// A UI log with the series of a recording
    Nd4j,
}

#[derive(Clone, Copy, ValueEnum)]
enum Measure {
    LiveBytes,
    LiveBlocks,
    AllocatedBytes,
    AllocatedBlocks,
}

pub fn run(Arguments { path, format, out, at, measure, histogram, sources }: &Arguments) -> Result<()> {
    let symbols = &mut sources.symbols()?;
    let input = sources.open(path, symbols)?;
    if matches!(format, Format::Tensorboard | Format::Nd4j) && out.as_deref() == Some("-".as_ref()) {
        bail!("this format cannot go to standard output; name a path with --out");
    }
    match (&input, format, out) {
        (Input::Recording(recording), Format::Tensorboard, Some(out)) => {
            return tensorboard(recording, out, symbols);
        }
        (Input::Recording(recording), Format::Nd4j, Some(out)) => return nd4j(recording, out, *histogram, symbols),
        _ => {}
    }
    let heap = input.at(at.unwrap_or(if *format == Format::Dhat { Moment::End } else { Moment::Peak }), symbols)?;
    symbols.symbolizer.check()?;
    let measure = match measure {
        Measure::LiveBytes => export::Measure::LiveBytes,
        Measure::LiveBlocks => export::Measure::LiveBlocks,
        Measure::AllocatedBytes => export::Measure::AllocatedBytes,
        Measure::AllocatedBlocks => export::Measure::AllocatedBlocks,
    };
    let mut bytes = Vec::new();
    match (format, &heap) {
        (Format::Pprof, _) => heap.profile().write_pprof(&mut bytes)?,
        (Format::Dhat, _) => {
            serde_json::to_writer(&mut bytes, &dhat::document(path, &heap, input.recording(), symbols))?
        }
        (Format::Folded, _) => heap.profile().write_folded(&mut bytes, measure)?,
        (Format::Svg, _) => heap.profile().write_flame_graph(&mut bytes, measure)?,
        (Format::Json, Heap::Snapshot(snapshot)) => snapshot.write_json(&mut bytes, Symbols::Resolve)?,
        (Format::Tensorflow, Heap::Snapshot(snapshot)) => {
            allocator_stats(snapshot, input.recording()).write(&mut bytes)?
        }
        (Format::Json | Format::Tensorflow, _) => {
            bail!("a pprof profile has no counters or blocks, and this format needs them")
        }
        (Format::Tensorboard | Format::Nd4j, _) => bail!("this format holds a series, so it takes a recording"),
    }
    match out.as_ref().filter(|out| out.as_os_str() != "-") {
        Some(out) => output::write_file(out, path, &bytes),
        None if matches!(format, Format::Pprof | Format::Tensorflow) && io::stdout().is_terminal() => {
            bail!("this format is binary; name a file with --out")
        }
        None => Ok(output::stdout().write_all(&bytes)?),
    }
}

/// A snapshot does not say what the allocator held, so that is taken from the next point of its recording.
fn allocator_stats(snapshot: &Snapshot, recording: Option<&Recording>) -> MemAllocatorStats {
    let next_point = |recording: &Recording| {
        let ms = recording.time_of(snapshot).as_millis() as u64;
        recording.points.iter().find(|point| point.ms >= ms).or(recording.points.last()).copied()
    };
    let held =
        recording.and_then(next_point).and_then(|point| point.committed).filter(|&held| held > snapshot.bytes_in_use());
    let ratio = held.map(|held| 1.0 - snapshot.bytes_in_use() as f32 / held as f32);
    let stats = MemAllocatorStats::from(snapshot.stats()).with_bytes_in_use(snapshot.bytes_in_use() as i64);
    stats.with_fragmentation_metric(ratio.unwrap_or(0.0))
}

fn tensorboard(recording: &Recording, folder: &Path, symbols: &mut Store) -> Result<()> {
    let mut events = EventWriter::create(folder)?;
    for file in &recording.snapshots {
        if let Some(snapshot) = recording::if_whole(file.load(symbols)) {
            events.snapshot(recording.time_of(&snapshot).as_millis() as u64, &snapshot)?;
        }
    }
    Ok(())
}

fn nd4j(recording: &Recording, path: &Path, histogram: bool, symbols: &mut Store) -> Result<()> {
    let last = histogram.then(|| Moment::End.of(recording, symbols)).transpose()?;
    let mut log = LogWriter::create(path).context("cannot start a new log")?;
    log.start_events()?;
    let mut stamp = Stamp::now(0, 0).about(Subtype::PROFILING);
    for (iteration, point) in (0..).zip(&recording.points) {
        (stamp.iteration, stamp.timestamp) =
            (iteration, recording.header.started_unix_ms.saturating_add(point.ms) as i64);
        let series = [
            ("live_bytes", Some(point.live)),
            ("committed_bytes", point.committed),
            ("resident_bytes", point.resident),
        ];
        for (name, bytes) in series.into_iter().filter_map(|(name, bytes)| Some((name, bytes?))) {
            log.register_name(name)?;
            log.write_scalar(name, &stamp, bytes as f64)?;
        }
    }
    if let Some(last) = last {
        log.register_name("lifetime_nanoseconds")?;
        log.write_histogram("lifetime_nanoseconds", &stamp, &last.lifetimes().into())?;
    }
    Ok(())
}
