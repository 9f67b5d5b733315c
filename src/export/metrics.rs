//! The heap's figures as text for Prometheus. Feature `http` serves them.
//!
//! ```
//! use heaptally::export::metrics::{self, Dialect};
//!
//! heaptally::install!();
//!
//! # fn main() -> std::io::Result<()> {
//! let mut text = Vec::new();
//! metrics::write(&mut text, Dialect::OpenMetrics)?;
//! assert!(String::from_utf8_lossy(&text).contains("\nheaptally_live_bytes "));
//! # Ok(())
//! # }
//! ```

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Mutex;

use crate::model::Resident;
use crate::{allocator, capture, engine, sys};

/// How many values a label takes in the life of a process, and how many bytes each may have.
const MAX_VALUES: usize = 32;
const MAX_VALUE_BYTES: usize = 128;
const OTHER: &str = "(other)";

/// Which of the two text formats to write. They name counters differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// OpenMetrics 1.0.
    OpenMetrics,
    /// The older format of Prometheus, which `promtool check metrics` reads.
    Prometheus,
}

impl Dialect {
    /// Its `Content-Type`.
    pub fn content_type(self) -> &'static str {
        match self {
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Self::Prometheus => "text/plain; version=0.0.4; charset=utf-8",
        }
    }
}

/// A label's name, and the values that it has had. The first values keep their place for good, so a series never
/// disappears because another has outgrown it.
struct Label(&'static str, Mutex<Vec<String>>);

static TAG: Label = Label("tag", Mutex::new(Vec::new()));
static DEVICE: Label = Label("device", Mutex::new(Vec::new()));

impl Label {
    fn series<'a>(&self, sizes: impl Iterator<Item = (&'a str, f64)>) -> Vec<(String, f64)> {
        let mut sums: BTreeMap<&str, f64> = BTreeMap::new();
        engine::without_fork_briefly(|| {
            let mut known = sys::lock(&self.1);
            for (name, size) in sizes {
                let name = &name[..name.floor_char_boundary(MAX_VALUE_BYTES)];
                let is_new = !known.iter().any(|other| other == name);
                let has_room = known.len() < MAX_VALUES && !name.is_empty();
                if is_new && has_room {
                    known.push(name.to_owned());
                }
                *sums.entry(if is_new && !has_room { OTHER } else { name }).or_default() += size;
            }
        });
        let quoted = |name: &str| name.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        sums.into_iter().map(|(name, size)| (format!("{{{}=\"{}\"}}", self.0, quoted(name)), size.round())).collect()
    }
}

/// Writes the figures as they are now. It resolves no symbols.
///
/// # Errors
/// If heaptally is not the global allocator, and those of `writer`.
pub fn write(writer: impl Write, dialect: Dialect) -> io::Result<()> {
    allocator::require_installed()?;
    super::emit(writer, |out, guard| {
        let snapshot = capture::snapshot_of(guard, &|block| block.context.tag != 0 || block.label.is_some());
        let (stats, overhead, tags) = (snapshot.stats(), snapshot.overhead(), snapshot.tags());
        let heap = capture::periodic_fragmentation(guard);
        let one = |value: u64| vec![(String::new(), value as f64)];
        let known = |value: Option<u64>| value.map(one).unwrap_or_default();
        let devices = |external: bool| {
            let totals = snapshot.devices().iter().filter(|total| total.external == external);
            DEVICE.series(totals.map(|total| (total.device.as_str(), total.bytes as f64)))
        };
        let by_tag = TAG.series(tags.iter().map(|tag| (&*tag.name, tag.live_bytes.value)));
        let parts = capture::resident_parts(guard, false).into_iter();
        let by_part = |it: Resident| it.parts().map(|(name, bytes)| (format!("{{part=\"{name}\"}}"), bytes as f64));
        let families = [
            ("live_bytes", "Bytes allocated and not yet freed.", one(stats.bytes_in_use)),
            ("live_blocks", "Blocks allocated and not yet freed.", one(stats.blocks_in_use)),
            ("peak_bytes", "The most live bytes at once.", one(stats.peak_bytes_in_use)),
            ("largest_allocation_bytes", "The largest single allocation.", one(stats.largest_alloc_size)),
            ("allocations_total", "Allocations, reallocations included.", one(stats.num_allocs)),
            ("frees_total", "Frees, reallocations included.", one(stats.num_frees)),
            ("reallocations_total", "Reallocations.", one(stats.num_reallocs)),
            ("allocated_bytes_total", "Bytes ever allocated.", one(stats.bytes_allocated)),
            ("committed_bytes", "Bytes that the allocator holds.", known(heap.map(|it| it.held_bytes))),
            (
                "allocator_resident_bytes",
                "Resident bytes of the allocator.",
                known(heap.and_then(|it| it.held_resident_bytes)),
            ),
            ("resident_bytes", "The resident size of the process.", known(sys::resident().map(|size| size.total))),
            ("resident_part_bytes", "The resident size in parts.", parts.flat_map(by_part).collect()),
            ("c_live_bytes", "C's share of the live bytes.", known(stats.c_bytes())),
            ("c_allocations_total", "C's share of the allocations.", known(stats.c.map(|c| c.num_allocs))),
            ("c_allocated_bytes_total", "C's share of the bytes allocated.", known(stats.c.map(|c| c.bytes_allocated))),
            ("own_bytes", "Bytes that heaptally holds for itself.", one(overhead.own_bytes + overhead.symbol_bytes)),
            ("dropped_blocks_total", "Blocks that heaptally had no memory to track.", one(overhead.dropped_blocks)),
            ("tag_live_bytes", "Estimated live bytes by tag.", by_tag),
            ("tensor_bytes", "Bytes of labelled tensors on the heap.", devices(false)),
            ("external_bytes", "Bytes of external buffers.", devices(true)),
        ];
        for (name, help, series) in families.into_iter().filter(|(_, _, series)| !series.is_empty()) {
            let (family, kind) = match name.strip_suffix("_total") {
                Some(family) if dialect == Dialect::OpenMetrics => (family, "counter"),
                Some(_) => (name, "counter"),
                None => (name, "gauge"),
            };
            writeln!(out, "# HELP heaptally_{family} {help}\n# TYPE heaptally_{family} {kind}")?;
            series.iter().try_for_each(|(labels, value)| writeln!(out, "heaptally_{name}{labels} {value}"))?;
        }
        if dialect == Dialect::OpenMetrics { writeln!(out, "# EOF") } else { Ok(()) }
    })
}
