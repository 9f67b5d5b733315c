//! Plain data about the heap, and its analysis.

#![forbid(unsafe_code)]

mod buffer;
mod capture;
pub(crate) mod devices;
mod diff;
pub(crate) mod estimate;
mod fragmentation;
mod frame;
mod histogram;
pub(crate) mod origin;
mod profile;
mod program;
mod report;
mod report_text;
pub(crate) mod retainers;
mod site;
mod stack;
mod stats;
mod suspects;
pub(crate) mod symbols;
pub(crate) mod tags;
pub mod text;
mod trend;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

pub use buffer::{Buffer, TensorInfo};
pub(crate) use capture::{labelled_buffers, peak_snapshot_of, registered, snapshot_of};
pub use capture::{peak_snapshot, snapshot};
pub use devices::DeviceTotal;
pub use diff::Diff;
pub use estimate::Estimate;
#[allow(unused_imports, reason = "only some features report it")]
pub(crate) use fragmentation::held_bytes;
pub use fragmentation::{Fragmentation, fragmentation};
pub use frame::{Frame, Symbol};
pub use histogram::Histogram;
pub use origin::set_user_crates;
pub use profile::{Profile, Sample};
pub(crate) use program::Program;
#[cfg(any(feature = "json", feature = "pprof"))]
pub use program::Resolve;
pub use program::Symbols;
pub use report::{AgeBin, Listing, Report};
pub(crate) use report::{ReportOptions, Reporter};
pub use site::Site;
pub use stats::{Overhead, Sampling, Stats, ThreadStats, overhead, reset_peak, sampling, set_sampling, stats, threads};
#[cfg(feature = "record")]
pub use suspects::History;
pub use suspects::Suspect;
pub use tags::TagTotal;

use crate::engine::own;
use estimate::Amount;
pub(crate) use stack::Stack;

/// The heap at one moment: the counters, and every tracked block with its stack.
///
/// Symbols are resolved when sites or frames are first asked for. `Display`
/// prints the ten largest sites; a precision, as in `{snapshot:.3}`, sets how many.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// let data = std::hint::black_box(vec![0_u8; 1 << 20]);
/// let snapshot = heaptally::snapshot();
/// assert_eq!(snapshot.sites()[0].live_bytes().value, 1048576.0);
/// println!("{snapshot}");
/// # }
/// ```
#[derive(Clone)]
pub struct Snapshot {
    /// When the heap stood like this, in nanoseconds on `sys::now`'s clock.
    pub(crate) time: u64,
    /// The same moment by the calendar.
    pub(crate) date: SystemTime,
    /// What knows its stacks, if it was read from a file.
    pub(crate) program: Option<Arc<Program>>,
    pub(crate) installed: bool,
    pub(crate) at_peak: bool,
    pub(crate) bytes_in_use: u64,
    pub(crate) stats: Stats,
    pub(crate) sampling: Sampling,
    pub(crate) overhead: Overhead,
    pub(crate) threads: Vec<ThreadStats>,
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) external: Vec<Buffer>,
    pub(crate) handles: Vec<Buffer>,
    pub(crate) devices: Vec<DeviceTotal>,
    /// Every stack, with what it has ever allocated.
    pub(crate) allocated: Vec<(Arc<Stack>, Amount)>,
    pub(crate) sizes: Histogram,
    pub(crate) lifetimes: Histogram,
    pub(crate) sites: OnceLock<Vec<Site>>,
    pub(crate) all_sites: OnceLock<Vec<Site>>,
}

impl Snapshot {
    /// The sites that hold live blocks, most live bytes first.
    pub fn sites(&self) -> &[Site] {
        lazily::<Vec<Site>>(&self.sites, || self.group(false))
    }

    /// Those sites, followed by the ones whose blocks have all been freed.
    pub fn all_sites(&self) -> &[Site] {
        lazily::<Vec<Site>>(&self.all_sites, || self.group(true))
    }

    fn group(&self, with_freed: bool) -> Vec<Site> {
        let mut sites = site::Sites::default();
        sites.add_live(&self.buffers);
        sites.add_allocated(&self.allocated, 1.0, with_freed);
        sites.finish()
    }

    /// The tracked blocks, largest first.
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// The live sites merged by the user's line and the [library operation](Site::operation)
    /// that it called, most live bytes first. This is the view for tensors that have no label.
    pub fn operations(&self) -> Vec<Site> {
        own(|| Site::by_operation(self.sites()))
    }

    /// The [`External`](crate::tensor::External) buffers, largest first. A peak snapshot has none.
    pub fn external(&self) -> &[Buffer] {
        &self.external
    }

    /// The [`Handle`](crate::tensor::Handle)s, oldest first. A peak snapshot has none.
    pub fn handles(&self) -> &[Buffer] {
        &self.handles
    }

    /// Labelled tensors by device, and then external buffers by device.
    pub fn devices(&self) -> &[DeviceTotal] {
        &self.devices
    }

    /// The live memory under each [tag](crate::tag), most bytes first.
    pub fn tags(&self) -> Vec<TagTotal> {
        own(|| tags::totals(&self.buffers))
    }

    /// The bytes in use at the moment pictured, by the exact counters.
    pub fn bytes_in_use(&self) -> u64 {
        self.bytes_in_use
    }

    /// How near the peak that moment was: bytes in use over peak bytes, from 0 to 1.
    pub fn share_of_peak(&self) -> f64 {
        match self.stats.peak_bytes_in_use {
            0 => 1.0,
            peak => (self.bytes_in_use as f64 / peak as f64).min(1.0),
        }
    }

    /// The live bytes that the tracked blocks stand for. It is below
    /// [`bytes_in_use`](Self::bytes_in_use) by what was allocated while sampling was off.
    pub fn estimated_bytes(&self) -> Estimate {
        Amount::of(&self.buffers).bytes.estimate()
    }

    /// The counters when the snapshot was taken. In a [`peak_snapshot`] too,
    /// these and the other running totals are those of the call, not of the peak.
    pub fn stats(&self) -> Stats {
        self.stats
    }

    /// The counters of each thread.
    pub fn threads(&self) -> &[ThreadStats] {
        &self.threads
    }

    /// The sampling mode when the snapshot was taken.
    pub fn sampling(&self) -> Sampling {
        self.sampling
    }

    /// What heaptally itself held when the snapshot was taken.
    pub fn overhead(&self) -> Overhead {
        self.overhead
    }

    /// The sizes in bytes of all blocks ever allocated.
    pub fn sizes(&self) -> &Histogram {
        &self.sizes
    }

    /// How long freed blocks lived, in nanoseconds.
    pub fn lifetimes(&self) -> &Histogram {
        &self.lifetimes
    }

    /// How old the live blocks are, in nanoseconds.
    pub fn ages(&self) -> Histogram {
        own(|| Histogram::from_weights(self.buffers.iter().map(|buffer| (buffer.age, buffer.weight()))))
    }

    /// The heap by stack, tag and tensor, for pprof and flame graphs.
    pub fn profile(&self, symbols: Symbols) -> Profile {
        own(|| Profile::of(self, symbols))
    }

    /// Each of its stacks, some more than once.
    pub(crate) fn stacks(&self) -> impl Iterator<Item = &Arc<Stack>> {
        let buffers = self.buffers.iter().chain(&self.external).chain(&self.handles);
        buffers.map(|buffer| &buffer.stack).chain(self.allocated.iter().map(|(stack, _)| stack))
    }

    /// What knows its stacks. Use it inside `own`.
    pub(crate) fn program(&self, symbols: Symbols) -> Arc<Program> {
        self.program.clone().unwrap_or_else(|| Arc::new(Program::this_process(self.stacks(), symbols)))
    }

    /// When the heap stood like this, on the clock of its blocks' births.
    pub(crate) fn time(&self) -> u64 {
        self.time
    }

    /// The sites that have allocated since an `earlier` snapshot, with how much. Use it inside `own`.
    pub(crate) fn allocated_since(&self, earlier: &Self) -> Vec<Site> {
        let before: HashMap<&[u64], Amount> =
            earlier.allocated.iter().map(|(stack, amount)| (stack.addresses(), *amount)).collect();
        let since = self.allocated.iter().filter_map(|(stack, amount)| {
            let mut change = before.get(stack.addresses()).copied().unwrap_or_default().scaled(-1.0, -1.0);
            change += *amount;
            (change.blocks.value >= 0.5).then(|| (stack.clone(), change))
        });
        let mut sites = site::Sites::default();
        sites.add_allocated(&since.collect::<Vec<_>>(), 1.0, true);
        sites.finish()
    }

    /// What changed since an `earlier` snapshot of the same process.
    pub fn diff(&self, earlier: &Self) -> Diff {
        own(|| Diff::between(earlier, self))
    }
}

/// Fills a cell from our own memory. The value is made outside the cell's
/// lock, which a child forked meanwhile would wait on for ever.
fn lazily<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let value = own(make);
        cell.get_or_init(|| value)
    })
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::show(f, |out, most| {
            if !self.installed {
                return out.line(format_args!("{}", crate::tally::NOT_INSTALLED));
            }
            let (in_use, peak) = (text::Bytes(self.bytes_in_use), text::Bytes(self.stats.peak_bytes_in_use));
            if self.at_peak {
                out.line(format_args!("{in_use} live, {:.1}% of the peak of {peak}", 100.0 * self.share_of_peak()));
            } else {
                out.line(format_args!("{in_use} live in {}, peak {peak}", text::Blocks(self.stats.blocks_in_use)));
            }
            out.tags(&self.tags());
            out.sites(self.sites(), most, false);
            if self.sites().is_empty() && self.bytes_in_use > 0 {
                out.line(format_args!("  no live block is tracked; `HEAPTALLY_SAMPLE=all` tracks every one"));
            }
            out.dropped(self.overhead);
            out.missing_lines(self.sites());
        })
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot")
            .field("stats", &self.stats)
            .field("buffers", &self.buffers.len())
            .finish_non_exhaustive()
    }
}

static_assertions::assert_impl_all!(Snapshot: Send, Sync);
static_assertions::assert_impl_all!(Report: Send, Sync);
