//! A snapshot of the heap, as plain data. `analysis` adds the methods that group and compare it.

use std::sync::Arc;
use std::time::SystemTime;

use super::{Buffer, DeviceTotal, Estimate, Histogram, Overhead, Resident, Sampling, Site, Stats, ThreadStats};
use crate::engine::{Amount, Churn, Lazy, guarded};
use crate::symbols::{Program, Stack};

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
    /// The moment pictured, in nanoseconds on the clock of `sys::now`.
    pub(crate) time: u64,
    /// The same moment by the calendar.
    pub(crate) date: SystemTime,
    /// The program that wrote the snapshot, if it was read from a file.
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
    /// The stacks, with what each has allocated.
    pub(crate) allocated: Vec<(Arc<Stack>, Amount)>,
    /// Each stack that has had a tracked block freed, with the longest life of one in nanoseconds.
    pub(crate) longest_lives: Vec<(Arc<Stack>, u64)>,
    /// Each stack that has had a tracked block freed or reallocated. `None` in a file of the first release.
    pub(crate) churn: Option<Vec<(Arc<Stack>, Churn)>>,
    pub(crate) resident: Option<Resident>,
    pub(crate) sizes: Histogram,
    pub(crate) lifetimes: Histogram,
    pub(crate) sites: Lazy<Vec<Site>>,
    pub(crate) all_sites: Lazy<Vec<Site>>,
}

impl Snapshot {
    /// The tracked blocks, largest first.
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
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
        self.buffers.iter().map(Buffer::amount).sum::<Amount>().bytes.estimate()
    }

    /// The counters when the snapshot was taken. In a [`peak_snapshot`](crate::peak_snapshot) too,
    /// these and the other running totals are those of the call, not of the peak.
    pub fn stats(&self) -> Stats {
        self.stats
    }

    /// The moment that the snapshot pictures.
    pub fn date(&self) -> SystemTime {
        self.date
    }

    /// Whether this is a [`peak_snapshot`](crate::peak_snapshot).
    pub fn is_peak(&self) -> bool {
        self.at_peak
    }

    /// Whether its sites know their [temporaries](Site::temporaries), reallocations and lifetimes. Those in a file of
    /// version 0.1.0 do not.
    pub fn has_churn(&self) -> bool {
        self.churn.is_some()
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

    /// The parts of resident memory. The logger's snapshots and most of the recorder's have them. Those that the program
    /// takes itself do not, since it can call [`resident`](crate::resident).
    pub fn resident(&self) -> Option<&Resident> {
        self.resident.as_ref()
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
        guarded(|guard| Histogram::from_weights(guard, self.buffers.iter().map(|it| (it.age, it.weight()))))
    }
}

impl_debug!(Snapshot, |it| { stats: it.stats, buffers: it.buffers.len() });
