//! The change between two snapshots.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::FixedState;

use super::sites::{SiteSums, by_operation};
use crate::capture::AllocationMark;
use crate::engine::{Amount, Churn, RecursionGuard, Sum, guarded};
use crate::model::{Buffer, Site, Snapshot};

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
    /// The sites whose live memory changed, most growth first. Those that shrank are negative.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// The [`sites`](Self::sites), merged as in [`Snapshot::operations`].
    pub fn operations(&self) -> Vec<Site> {
        guarded(|guard| by_operation(guard, &self.sites))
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

impl Snapshot {
    /// What changed since an `earlier` snapshot of the same process.
    pub fn diff(&self, earlier: &Self) -> Diff {
        guarded(|guard| {
            let buffers: Vec<Buffer> = only_in(self, earlier).cloned().collect();
            let mut sums = SiteSums::of_buffers(guard, &buffers);
            only_in(earlier, self).for_each(|freed| sums.add(&freed.site().negated()));
            self.allocated.iter().for_each(|(stack, amount)| sums.add_allocated(stack, *amount, false));
            earlier.allocated.iter().for_each(|(stack, amount)| sums.add_allocated(stack, amount.cancelled(), false));
            if self.has_churn() && earlier.has_churn() {
                sums.add_churn(self, |churn| churn, false);
                sums.add_churn(earlier, Churn::cancelled, false);
            }
            let mut sites = sums.finish();
            sites.retain(|site| !site.live.is_zero());
            if self.stats.num_allocs >= earlier.stats.num_allocs {
                sites.iter_mut().for_each(restart_if_folded);
            }
            let net_bytes = self.bytes_in_use as i64 - earlier.bytes_in_use as i64;
            Diff { net_bytes, elapsed: Duration::from_nanos(self.time.abs_diff(earlier.time)), sites, buffers }
        })
    }
}

impl AllocationMark {
    /// The sites that have allocated since the mark, with how much.
    pub(crate) fn sites_since(&self, guard: &RecursionGuard) -> Vec<Site> {
        let (mut sums, stacks) = (SiteSums::new(guard), self.stacks_since(guard));
        stacks.iter().for_each(|(stack, amount)| sums.add_allocated(stack, *amount, true));
        sums.finish()
    }
}

/// A stack with no live block can be folded into a shorter one, and its sums start again. The difference of two readings is
/// then too low, and is raised to what the site is known to have gained.
fn restart_if_folded(site: &mut Site) {
    let gained = if site.live.blocks.value > 0.0 && !site.seen_at_label { site.live } else { Amount::default() };
    if site.allocated.blocks.value < gained.blocks.value - 0.5 || site.allocated.bytes.value < -0.5 {
        site.allocated =
            Amount { bytes: if gained.bytes.value > 0.0 { gained.bytes } else { Sum::default() }, ..gained };
    }
    if site.churn.as_ref().is_some_and(|churn| churn.lives.freed.blocks.value < -0.5) {
        site.churn = Some(Arc::default());
    }
}

/// The buffers of `snapshot` that are not in `other`.
fn only_in<'a>(snapshot: &'a Snapshot, other: &Snapshot) -> impl Iterator<Item = &'a Buffer> + use<'a> {
    let others: HashSet<(u64, u64, u32), FixedState> = other.buffers.iter().map(Buffer::identity).collect();
    snapshot.buffers.iter().filter(move |buffer| !others.contains(&buffer.identity()))
}
