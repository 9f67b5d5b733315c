//! Groups blocks into sites, and sites into lines.

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::FixedState;
use indexmap::{IndexMap, IndexSet};

use crate::capture;
use crate::engine::{Amount, Churn, Counters, Lazy, RecursionGuard, Source, guarded};
use crate::model::{Buffer, Site, Snapshot, Stats, TagTotal, TensorInfo, largest_first, sort_by};
use crate::symbols::{Frame, Stack};

/// Sums sites whose stacks resolve to the same frames.
pub(crate) struct SiteSums {
    sites: Vec<Site>,
    /// The stack of each site.
    stacks: IndexSet<SameFrames, FixedState>,
    /// The live bytes under each label, by the position of the site.
    tensors: IndexMap<usize, IndexMap<TensorInfo, u64>>,
    /// The position of a site by the address of a `Stack`, which saves comparing frames for each block.
    positions: HashMap<usize, usize, FixedState>,
}

/// A stack as a key. It equals any stack that resolves to the same frames.
struct SameFrames(Arc<Stack>);

impl PartialEq for SameFrames {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || (self.0.frames() == other.0.frames() && self.0.source == other.0.source)
    }
}

impl Eq for SameFrames {}

impl std::hash::Hash for SameFrames {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.frames_hash());
    }
}

impl SiteSums {
    pub(crate) fn new(_: &RecursionGuard) -> Self {
        let (sites, stacks, tensors, positions) = Default::default();
        Self { sites, stacks, tensors, positions }
    }

    pub(crate) fn of_buffers<'a>(guard: &RecursionGuard, buffers: impl IntoIterator<Item = &'a Buffer>) -> Self {
        let mut sums = Self::new(guard);
        buffers.into_iter().for_each(|buffer| sums.add(&buffer.site()));
        sums
    }

    /// The site's stack must stay alive until `finish`, since its address is a key.
    pub(crate) fn add(&mut self, site: &Site) {
        let position = self.positions.entry(Arc::as_ptr(&site.stack).addr());
        let position = *position.or_insert_with(|| self.stacks.insert_full(SameFrames(site.stack.clone())).0);
        if position == self.sites.len() {
            self.sites.push(Site::new(&site.stack, Amount::default(), Amount::default()));
        }
        self.sites[position].add(site);
        self.sites[position].seen_at_label |= site.seen_at_label;
        for tensor in &site.tensors {
            let bytes = self.tensors.entry(position).or_default().entry(tensor.clone()).or_default();
            *bytes = bytes.saturating_add(site.live.bytes.value as u64);
        }
    }

    /// Adds to what a stack has ever allocated. Unless `may_add_site` is set, a stack with no site yet is skipped.
    pub(super) fn add_allocated(&mut self, stack: &Arc<Stack>, amount: Amount, may_add_site: bool) {
        if may_add_site || self.has_site(stack) {
            self.add(&Site::new(stack, Amount::default(), amount));
        }
    }

    /// Adds the churn of a snapshot's stacks, as `add_allocated` does, after `change`. The other sites get zeros.
    pub(super) fn add_churn(&mut self, snapshot: &Snapshot, change: fn(Churn) -> Churn, may_add_site: bool) {
        let Some(all) = &snapshot.churn else { return };
        for (stack, churn) in all {
            if may_add_site || self.has_site(stack) {
                let churn = Some(Arc::new(change(*churn)));
                self.add(&Site { churn, ..Site::new(stack, Amount::default(), Amount::default()) });
            }
        }
        let zeros = Arc::new(Churn::default());
        self.sites.iter_mut().for_each(|site| _ = site.churn.get_or_insert_with(|| zeros.clone()));
    }

    fn has_site(&self, stack: &Arc<Stack>) -> bool {
        self.has(stack) || self.stacks.contains(&SameFrames(stack.clone()))
    }

    /// Whether this very stack has been added. Asking resolves no symbols.
    pub(super) fn has(&self, stack: &Arc<Stack>) -> bool {
        self.positions.contains_key(&Arc::as_ptr(stack).addr())
    }

    /// The sites, most live bytes first, and then most allocated bytes first.
    pub(crate) fn finish(self) -> Vec<Site> {
        let mut sites = self.sites;
        for (position, tensors) in self.tensors {
            let mut tensors = Vec::from_iter(tensors);
            sort_by(&mut tensors, |a, b| b.1.cmp(&a.1).then_with(|| a.0.key().cmp(&b.0.key())));
            sites[position].tensors = tensors.into_iter().map(|(tensor, _)| tensor).collect();
        }
        let key = |site: &Site| (site.live.bytes.value, site.allocated.bytes.value);
        sort_by(&mut sites, |a, b| key(b).0.total_cmp(&key(a).0).then(key(b).1.total_cmp(&key(a).1)));
        sites
    }
}

/// Merges the sites that have the same key, most live bytes first. A merged site has the stack of its first member.
pub(crate) fn merge_by(_: &RecursionGuard, sites: &[Site], key: &dyn Fn(usize, &Site) -> String) -> Vec<Site> {
    let mut merged: IndexMap<String, (Site, IndexSet<TensorInfo>)> = IndexMap::new();
    for (index, site) in sites.iter().enumerate() {
        let entry = merged.entry(key(index, site)).and_modify(|(sum, _)| sum.add(site));
        entry.or_insert_with(|| (site.clone(), IndexSet::new())).1.extend(site.tensors.iter().cloned());
    }
    let mut merged = Vec::from_iter(merged);
    sort_by(&mut merged, |a, b| a.0.cmp(&b.0));
    let mut sites: Vec<Site> =
        merged.into_iter().map(|(_, (site, tensors))| Site { tensors: Vec::from_iter(tensors), ..site }).collect();
    largest_first(&mut sites, |site| site.live.blocks.value);
    largest_first(&mut sites, |site| site.live.bytes.value);
    sites
}

/// A key for a site's line and the function of a dependency that the line called.
pub(super) fn line_and_operation(site: &Site) -> String {
    let callee = site.operation().or(site.c_function()).and_then(Frame::callee_name);
    format!("{} {}", site.stack.line_key(), callee.unwrap_or_default())
}

/// Merges the sites in which one line called one function of a dependency. Other sites stay as they are.
pub(super) fn by_operation(guard: &RecursionGuard, sites: &[Site]) -> Vec<Site> {
    merge_by(guard, sites, &|index, site| match site.operation().or(site.c_function()) {
        Some(_) => line_and_operation(site),
        None => format!("{}{index:020}", char::MAX),
    })
}

/// Whether the sites are in the user's code but have no line numbers, as in a build without debug information.
pub(crate) fn lack_line_numbers(sites: &[Site]) -> bool {
    let mut locations = sites.iter().filter_map(Site::location).peekable();
    locations.peek().is_some() && locations.all(|frame| frame.line().is_none())
}

impl Site {
    /// Merges the sites that have the same [`headline`](Self::headline) line, most live bytes first.
    /// A merged site has the stack of the first of its members.
    pub fn by_line(sites: &[Self]) -> Vec<Self> {
        guarded(|guard| merge_by(guard, sites, &|_, site| site.stack.line_key()))
    }
}

impl Snapshot {
    /// The sites that hold live blocks, most live bytes first.
    pub fn sites(&self) -> &[Site] {
        self.sites.get(|guard| self.group(guard, false))
    }

    /// The [`sites`](Self::sites), followed by the ones whose blocks have all been freed. If there are many thousands of those, the
    /// smallest are summed by their innermost frames.
    pub fn all_sites(&self) -> &[Site] {
        self.all_sites.get(|guard| self.group(guard, true))
    }

    /// The live sites merged by the user's line and the [library operation](Site::operation)
    /// that it called, most live bytes first. This is the view for tensors that have no label.
    pub fn operations(&self) -> Vec<Site> {
        guarded(|guard| by_operation(guard, self.sites()))
    }

    /// The snapshot with the blocks, sites and counters of one `source`. Its peak, threads and histograms stay those of
    /// both. In a snapshot of the peak, the bytes in use are then an estimate.
    #[must_use]
    pub fn only(&self, source: Source) -> Self {
        guarded(|guard| {
            let mut only = Self { sites: Lazy::default(), all_sites: Lazy::default(), ..self.clone() };
            only.buffers.retain(|buffer| buffer.source() == source);
            only.allocated.retain(|(stack, _)| stack.source == source);
            only.churn.iter_mut().for_each(|churn| churn.retain(|(stack, _)| stack.source == source));
            only.devices = capture::labelled_totals(guard, &only.buffers);
            only.devices.extend(self.devices.iter().filter(|total| total.external).cloned());
            let share = self.stats.of(source).unwrap_or_default();
            let Counters { num_allocs, num_frees, num_reallocs, bytes_allocated, net_bytes } = share;
            let (bytes_in_use, blocks_in_use) = (net_bytes.max(0) as u64, share.live_blocks());
            let c = self.stats.c.map(|c| if source == Source::C { c } else { Counters::default() });
            only.stats = Stats {
                num_allocs,
                num_frees,
                num_reallocs,
                bytes_allocated,
                bytes_in_use,
                blocks_in_use,
                c,
                ..self.stats
            };
            only.bytes_in_use = match self.at_peak {
                true if self.stats.c.is_none() && source == Source::Rust => self.bytes_in_use,
                true => self.bytes_in_use.min(only.estimated_bytes().value as u64),
                false => bytes_in_use,
            };
            only
        })
    }

    /// The live memory under each [tag](crate::tag), most bytes first.
    pub fn tags(&self) -> Vec<TagTotal> {
        guarded(|_| {
            let mut amounts: IndexMap<&Arc<str>, Amount> = IndexMap::new();
            for (tag, buffer) in self.buffers.iter().filter_map(|buffer| Some((buffer.tag.as_ref()?, buffer))) {
                *amounts.entry(tag).or_default() += buffer.amount();
            }
            let total = |(name, Amount { bytes, blocks }): (&Arc<str>, Amount)| TagTotal {
                name: name.clone(),
                live_bytes: bytes.estimate(),
                live_blocks: blocks.estimate(),
            };
            let mut totals: Vec<TagTotal> = amounts.into_iter().map(total).collect();
            sort_by(&mut totals, |a, b| b.live_bytes.value.total_cmp(&a.live_bytes.value).then(a.name.cmp(&b.name)));
            totals
        })
    }

    fn group(&self, guard: &RecursionGuard, with_freed: bool) -> Vec<Site> {
        let mut sums = SiteSums::of_buffers(guard, &self.buffers);
        self.allocated.iter().for_each(|(stack, amount)| sums.add_allocated(stack, *amount, with_freed));
        sums.add_churn(self, |churn| churn, with_freed);
        sums.finish().into_iter().map(|site| site.part_of(self.bytes_in_use)).collect()
    }
}
