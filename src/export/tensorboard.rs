//! TensorBoard event files: memory beside the loss curve.
//!
//! ```
//! use heaptally::export::tensorboard::EventWriter;
//!
//! heaptally::install!();
//!
//! # fn main() -> std::io::Result<()> {
//! # let logdir = std::env::temp_dir().join(format!("heaptally-doc-{}", std::process::id()));
//! let mut events = EventWriter::create(&logdir)?;
//! for step in 0..3 {
//!     events.scalar("loss", step, 1.0 / (step + 1) as f64)?;
//!     events.memory(step)?;
//! }
//! # std::fs::remove_dir_all(logdir)
//! # }
//! ```

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use prost::Message;

use super::since_epoch;
use crate::engine::{RecursionGuard, guarded};
use crate::error::in_file;
use crate::model::{Histogram, Snapshot};
#[cfg(feature = "monitor")]
use crate::tensor::{Reading, Value};
use crate::{capture, sys};

#[derive(Clone, PartialEq, Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Clone, PartialEq, Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<Entry>,
}

#[derive(Clone, PartialEq, Message)]
struct Entry {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    scalar: Option<f32>,
    #[prost(message, optional, tag = "5")]
    histogram: Option<Buckets>,
}

/// TensorBoard's histogram. Each bucket reaches from the previous limit, or from `min`, to its own limit.
#[derive(Clone, PartialEq, Message)]
struct Buckets {
    #[prost(double, tag = "1")]
    min: f64,
    #[prost(double, tag = "2")]
    max: f64,
    #[prost(double, tag = "3")]
    count: f64,
    #[prost(double, tag = "4")]
    sum: f64,
    #[prost(double, tag = "5")]
    sum_squares: f64,
    #[prost(double, repeated, tag = "6")]
    limits: Vec<f64>,
    #[prost(double, repeated, tag = "7")]
    counts: Vec<f64>,
}

fn scalar(tag: impl Into<String>, value: f64) -> Entry {
    Entry { tag: tag.into(), scalar: Some(value as f32), histogram: None }
}

/// Builds a histogram from the two edges and the count of each bucket, in rising order. `None` if there are no
/// buckets.
fn histogram(tag: impl Into<String>, buckets: impl Iterator<Item = (f64, f64, f64)>) -> Option<Entry> {
    let mut buckets = buckets.peekable();
    let min = buckets.peek()?.0;
    let mut all = Buckets { min, max: min, ..Buckets::default() };
    for (low, high, count) in buckets {
        if low > all.max {
            all.limits.push(low);
            all.counts.push(0.0);
        }
        all.limits.push(high);
        all.counts.push(count);
        let middle = f64::midpoint(low, high);
        (all.max, all.count) = (high, all.count + count);
        (all.sum, all.sum_squares) = (all.sum + count * middle, all.sum_squares + count * middle * middle);
    }
    Some(Entry { tag: tag.into(), scalar: None, histogram: Some(all) })
}

fn in_seconds(tag: &str, nanoseconds: &Histogram) -> Option<Entry> {
    let edge = |value: u64| value as f64 / 1e9;
    let buckets = nanoseconds.buckets();
    histogram(tag, buckets.map(|(range, count)| (edge(*range.start()), edge(range.end().saturating_add(1)), count)))
}

/// Writes one event file. Each call reaches the file before it returns, so TensorBoard can follow a run.
///
/// TensorBoard keeps scalars as 32-bit floats, which have about seven digits.
#[derive(Debug)]
pub struct EventWriter {
    file: File,
    path: PathBuf,
}

impl EventWriter {
    /// Starts a new file in `folder`, which is made if need be. Give the writer a folder of its own, such as
    /// `runs/1/memory`: TensorBoard stops reading a folder's file as soon as a newer one appears beside it.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn create(folder: impl AsRef<Path>) -> io::Result<Self> {
        static FILES: AtomicU64 = AtomicU64::new(0);
        let folder = folder.as_ref();
        guarded(|_| {
            let (now, process) = (SystemTime::now(), std::process::id());
            let (seconds, number) = (since_epoch(now).as_secs(), FILES.fetch_add(1, Ordering::Relaxed));
            let path = folder.join(format!("events.out.tfevents.{seconds}.heaptally.{process}.{number}"));
            let file = fs::create_dir_all(folder).and_then(|()| File::create_new(&path));
            let mut writer = Self { file: file.map_err(in_file(&path))?, path };
            let file_version = Some("brain.Event:2".to_owned());
            writer.append(&Event { wall_time: since_epoch(now).as_secs_f64(), file_version, ..Event::default() })?;
            Ok(writer)
        })
    }

    /// The file's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes one point of a curve of your own, such as the loss.
    ///
    /// # Errors
    /// If the file cannot be written. It then holds all the events before, as with the other methods.
    pub fn scalar(&mut self, tag: &str, step: u64, value: f64) -> io::Result<()> {
        self.write(step, SystemTime::now(), &|_| vec![scalar(tag, value)])
    }

    /// Writes the heap as it is now: what [`snapshot`](Self::snapshot) writes,
    /// and the committed and resident bytes. It resolves no symbols.
    ///
    /// # Errors
    /// If heaptally is not the global allocator, or the file cannot be written.
    pub fn memory(&mut self, step: u64) -> io::Result<()> {
        crate::allocator::require_installed()?;
        let snapshot = capture::snapshot();
        self.write(step, snapshot.date, &|guard| {
            let resident = sys::resident().map(|resident| resident.total);
            let process = [("memory/committed_bytes", capture::held_bytes(guard)), ("memory/resident_bytes", resident)];
            let process = process.into_iter().filter_map(|(tag, bytes)| Some(scalar(tag, bytes? as f64)));
            entries(&snapshot).into_iter().chain(process).collect()
        })
    }

    /// Writes a snapshot's counters and its bytes by tag and by device as
    /// scalars under `memory/`, and its lifetimes and ages as histograms.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn snapshot(&mut self, step: u64, snapshot: &Snapshot) -> io::Result<()> {
        self.write(step, snapshot.date, &|_| entries(snapshot))
    }

    /// Writes what a [`Monitor`](crate::tensor::Monitor) read, each at its own step, under `monitor/`.
    ///
    /// # Errors
    /// If the file cannot be written.
    #[cfg(feature = "monitor")]
    pub fn readings(&mut self, readings: &[Reading]) -> io::Result<()> {
        let mut steps = readings.chunk_by(|a, b| a.step == b.step);
        steps.try_for_each(|step| {
            self.write(step[0].step, SystemTime::now(), &|_| step.iter().flat_map(reading).collect())
        })
    }

    fn write(
        &mut self,
        step: u64,
        date: SystemTime,
        entries: &dyn Fn(&RecursionGuard) -> Vec<Entry>,
    ) -> io::Result<()> {
        let (wall_time, step) = (since_epoch(date).as_secs_f64(), i64::try_from(step).unwrap_or(i64::MAX));
        guarded(|guard| {
            let summary = Some(Summary { entries: entries(guard) });
            self.append(&Event { wall_time, step, file_version: None, summary })
        })
    }

    /// A record is its length and its data, each followed by a checksum.
    fn append(&mut self, event: &Event) -> io::Result<()> {
        let checksum = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
        let data = event.encode_to_vec();
        let length = (data.len() as u64).to_le_bytes();
        let end = self.file.seek(io::SeekFrom::End(0))?;
        self.file.write_all(&[&length[..], &checksum(&length), &data, &checksum(&data)].concat()).map_err(|error| {
            // Cut off a partly written record, which would hide all later ones from readers.
            let _ = self.file.set_len(end);
            in_file(&self.path)(error)
        })
    }
}

fn entries(snapshot: &Snapshot) -> Vec<Entry> {
    let stats = snapshot.stats();
    let counters = [
        ("live_bytes", snapshot.bytes_in_use()),
        ("live_blocks", stats.blocks_in_use),
        ("peak_bytes", stats.peak_bytes_in_use),
        ("allocations", stats.num_allocs),
        ("allocated_bytes", stats.bytes_allocated),
    ];
    let mut entries: Vec<Entry> = counters.map(|(name, value)| scalar(format!("memory/{name}"), value as f64)).into();
    entries.extend(snapshot.tags().iter().map(|tag| scalar(format!("memory/tag/{}", tag.name), tag.live_bytes.value)));
    entries.extend(snapshot.devices().iter().map(|total| {
        let kind = if total.external { "external" } else { "tensors" };
        scalar(format!("memory/{kind}/{}", total.device), total.bytes as f64)
    }));
    entries.extend(in_seconds("memory/lifetime_seconds", snapshot.lifetimes()));
    entries.extend(in_seconds("memory/age_seconds", &snapshot.ages()));
    entries
}

#[cfg(feature = "monitor")]
fn reading(reading: &Reading) -> Vec<Entry> {
    let tag = |part: &str| format!("monitor/{}{part}", reading.name);
    match reading.value {
        Value::Scalar(value) => vec![scalar(tag(""), value)],
        Value::Bytes(bytes) => vec![scalar(tag(""), bytes as f64)],
        Value::Range { min, max } => vec![scalar(tag("/min"), min), scalar(tag("/max"), max)],
        Value::NonFinite { nan, infinite } => {
            vec![scalar(tag("/nan"), nan as f64), scalar(tag("/infinite"), infinite as f64)]
        }
        Value::Histogram { min, max, ref counts } => {
            let edge = |index: usize| min + (max - min) * index as f64 / counts.len() as f64;
            let buckets = counts.iter().enumerate().map(|(index, &count)| (edge(index), edge(index + 1), count as f64));
            histogram(tag(""), buckets).into_iter().collect()
        }
        Value::Empty | Value::Unreadable => Vec::new(),
    }
}
