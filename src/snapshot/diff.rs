//! The change between two snapshots.

use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use super::site::Sites;
use super::{Buffer, Site, Snapshot, text};

/// What changed from one [`Snapshot`] to a later one.
///
/// A block that is in both cancels exactly, so a large steady heap adds nothing
/// to the error of a small change.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// let earlier = heaptally::snapshot();
/// let kept = std::hint::black_box(vec![0_u8; 1 << 20]);
/// let grown = heaptally::snapshot().diff(&earlier);
/// assert_eq!(grown.sites()[0].live_bytes().value, 1048576.0);
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Diff {
    net_bytes: i64,
    elapsed: Duration,
    sites: Vec<Site>,
    buffers: Vec<Buffer>,
}

impl Diff {
    pub(super) fn between(earlier: &Snapshot, later: &Snapshot) -> Self {
        let buffers: Vec<Buffer> = only_in(later, earlier).cloned().collect();
        let mut sites = Sites::default();
        sites.add_live(&buffers);
        sites.add_freed(only_in(earlier, later));
        sites.add_allocated(&later.allocated, 1.0, false);
        sites.add_allocated(&earlier.allocated, -1.0, false);
        let mut sites = sites.finish();
        sites.retain(|site| !site.live.is_nothing());
        Self {
            net_bytes: later.bytes_in_use as i64 - earlier.bytes_in_use as i64,
            elapsed: Duration::from_nanos(later.time.abs_diff(earlier.time)),
            sites,
            buffers,
        }
    }

    /// The sites whose live memory changed, most growth first. Those that shrank are negative.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// Those sites merged as in [`Snapshot::operations`].
    pub fn operations(&self) -> Vec<Site> {
        crate::engine::own(|| Site::by_operation(&self.sites))
    }

    /// The tracked blocks that are new, largest first.
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// The change in bytes in use, by the exact counters.
    pub fn net_bytes(&self) -> i64 {
        self.net_bytes
    }

    /// The time between the two snapshots.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }
}

fn only_in<'a>(snapshot: &'a Snapshot, other: &Snapshot) -> impl Iterator<Item = &'a Buffer> + use<'a> {
    let others: HashSet<(u64, u64, u32)> = other.buffers.iter().map(Buffer::identity).collect();
    snapshot.buffers.iter().filter(move |buffer| !others.contains(&buffer.identity()))
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::show(f, |out, most| {
            out.line(format_args!("{} in {}", text::Signed(self.net_bytes as f64), text::Time(self.elapsed)));
            out.sites(&self.sites, most, true);
            out.missing_lines(&self.sites);
        })
    }
}
