//! Blocks grouped by the stack that allocated them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::estimate::Amount;
use super::stack::SameFrames;
use super::{Buffer, Estimate, Frame, Sample, Stack, TensorInfo, text};

/// The blocks allocated by one stack. In a [`Diff`](crate::Diff), each figure is a change.
///
/// `Display` prints the figures and the user's line; `{site:#}` adds the whole stack.
#[derive(Clone)]
pub struct Site {
    pub(crate) stack: Arc<Stack>,
    pub(super) live: Amount,
    allocated: Amount,
    oldest: Option<Duration>,
    tensors: Vec<TensorInfo>,
    pub(super) seen_at_label: bool,
}

impl Site {
    /// The bytes that it holds.
    pub fn live_bytes(&self) -> Estimate {
        self.live.bytes.estimate()
    }

    /// The blocks that it holds.
    pub fn live_blocks(&self) -> Estimate {
        self.live.blocks.estimate()
    }

    /// The bytes that it has ever allocated.
    pub fn allocated_bytes(&self) -> Estimate {
        self.allocated.bytes.estimate()
    }

    /// The blocks that it has ever allocated.
    pub fn allocated_blocks(&self) -> Estimate {
        self.allocated.blocks.estimate()
    }

    /// The age of its oldest tracked block, if any is live.
    pub fn oldest_age(&self) -> Option<Duration> {
        self.oldest
    }

    /// The different labels on its live blocks, most bytes first. In a diff, those on its freed blocks follow.
    pub fn tensors(&self) -> &[TensorInfo] {
        &self.tensors
    }

    /// Its stack, innermost frame first.
    pub fn frames(&self) -> &[Frame] {
        self.stack.frames()
    }

    /// The innermost frame in the user's own code: not in the standard
    /// library, a dependency or heaptally. See [`set_user_crates`](crate::set_user_crates).
    pub fn location(&self) -> Option<&Frame> {
        self.stack.location()
    }

    /// The function of a dependency that the user's line called, such as `Tensor::matmul`.
    pub fn operation(&self) -> Option<&Frame> {
        self.stack.operation()
    }

    /// Merges the sites of each line. Use it inside `own`, like the next two.
    pub(crate) fn by_line<'a>(sites: impl IntoIterator<Item = &'a Self>) -> Vec<(String, Self)> {
        Self::merge_by(sites, |_, site| site.stack.line())
    }

    /// Merges the sites in which one line called one function of a dependency.
    pub(super) fn by_operation<'a>(sites: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let key = |index: usize, site: &Self| site.operation().map(|_| site.line_and_operation()).ok_or(index);
        Self::merge_by(sites, key).into_iter().map(|(_, site)| site).collect()
    }

    pub(super) fn line_and_operation(&self) -> (String, Option<String>) {
        (self.stack.line(), self.operation().and_then(Frame::callee_name))
    }

    /// Most live bytes first. A merged site keeps the stack of its first.
    pub(super) fn merge_by<'a, K: Ord>(
        sites: impl IntoIterator<Item = &'a Self>,
        key: impl Fn(usize, &Self) -> K,
    ) -> Vec<(K, Self)> {
        let mut merged: BTreeMap<K, Self> = BTreeMap::new();
        for (index, site) in sites.into_iter().enumerate() {
            merged.entry(key(index, site)).and_modify(|sum| sum.add(site)).or_insert_with(|| site.clone());
        }
        let mut merged: Vec<(K, Self)> = merged.into_iter().collect();
        for (_, site) in &mut merged {
            let mut seen = HashSet::new();
            site.tensors.retain(|tensor| seen.insert(tensor.clone()));
        }
        merged.sort_by(|(_, a), (_, b)| {
            b.live.bytes.value.total_cmp(&a.live.bytes.value).then(b.live.blocks.value.total_cmp(&a.live.blocks.value))
        });
        merged
    }

    /// The sites of some buffers.
    pub(super) fn of<'a>(buffers: impl IntoIterator<Item = &'a Buffer>) -> Vec<Self> {
        let mut sites = Sites::default();
        sites.add_live(buffers);
        sites.finish()
    }

    fn add(&mut self, other: &Self) {
        self.live += other.live;
        self.allocated += other.allocated;
        self.oldest = self.oldest.max(other.oldest);
        self.tensors.extend(other.tensors.iter().cloned());
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole_stack = f.alternate();
        text::show(f, |out, _| {
            out.line(format_args!("{}", text::Holding { site: self, signed: false }));
            if whole_stack {
                self.frames().iter().for_each(|frame| out.line(format_args!("    at {frame}")));
            } else {
                out.line(format_args!("    {}", text::Where(self)));
            }
        })
    }
}

impl fmt::Debug for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Site")
            .field("live_bytes", &self.live_bytes())
            .field("location", &self.location())
            .finish_non_exhaustive()
    }
}

/// Gathers blocks into sites. Use it inside `own`.
#[derive(Default)]
pub(super) struct Sites {
    sites: Vec<(Site, HashMap<TensorInfo, u64>)>,
    by_stack: HashMap<*const Stack, usize>,
    by_frames: HashMap<SameFrames, usize>,
}

impl Sites {
    fn site(&mut self, stack: &Arc<Stack>) -> &mut (Site, HashMap<TensorInfo, u64>) {
        let index = *self.by_stack.entry(Arc::as_ptr(stack)).or_insert_with(|| {
            *self.by_frames.entry(SameFrames(stack.clone())).or_insert_with(|| {
                let (live, allocated) = Default::default();
                let site = Site {
                    stack: stack.clone(),
                    live,
                    allocated,
                    oldest: None,
                    tensors: Vec::new(),
                    seen_at_label: false,
                };
                self.sites.push((site, HashMap::new()));
                self.sites.len() - 1
            })
        });
        &mut self.sites[index]
    }

    pub(super) fn add_live<'a>(&mut self, buffers: impl IntoIterator<Item = &'a Buffer>) {
        for buffer in buffers {
            let (site, tensors) = self.site(&buffer.stack);
            site.live += Amount::of([buffer]);
            site.oldest = site.oldest.max(Some(buffer.age()));
            site.seen_at_label |= buffer.seen_at_label;
            if let Some(tensor) = buffer.tensor() {
                let bytes = tensors.entry(tensor.clone()).or_default();
                *bytes = bytes.saturating_add(buffer.size);
            }
        }
    }

    pub(super) fn add_samples(&mut self, samples: &[Sample]) {
        for sample in samples {
            let (site, tensors) = self.site(&sample.stack);
            site.live += sample.live;
            site.allocated += sample.allocated;
            if let Some(tensor) = &sample.tensor {
                let bytes = tensors.entry(tensor.clone()).or_default();
                *bytes = bytes.saturating_add(sample.live.bytes.value as u64);
            }
        }
    }

    /// Takes away blocks that were freed. Their errors add to the others'.
    pub(super) fn add_freed<'a>(&mut self, buffers: impl IntoIterator<Item = &'a Buffer>) {
        for buffer in buffers {
            let (site, tensors) = self.site(&buffer.stack);
            site.live += Amount::of([buffer]).scaled(-1.0, 1.0);
            if let Some(tensor) = buffer.tensor() {
                tensors.entry(tensor.clone()).or_default();
            }
        }
    }

    /// Adds running totals, or with `sign` −1 takes away an earlier part of them.
    /// Unless `new_sites` is set, only to the sites already here.
    pub(super) fn add_allocated(&mut self, totals: &[(Arc<Stack>, Amount)], sign: f64, new_sites: bool) {
        for (stack, amount) in totals {
            if new_sites || self.by_frames.contains_key(&SameFrames(stack.clone())) {
                self.site(stack).0.allocated += amount.scaled(sign, sign);
            }
        }
    }

    /// The sites, most live bytes first.
    pub(super) fn finish(self) -> Vec<Site> {
        let with_tensors = |(site, tensors): (Site, HashMap<TensorInfo, u64>)| {
            let mut tensors: Vec<(TensorInfo, u64)> = tensors.into_iter().collect();
            tensors.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.key().cmp(&b.0.key())));
            Site { tensors: tensors.into_iter().map(|(tensor, _)| tensor).collect(), ..site }
        };
        let mut sites: Vec<Site> = self.sites.into_iter().map(with_tensors).collect();
        sites.sort_by(|a, b| {
            let by_live = b.live.bytes.value.total_cmp(&a.live.bytes.value);
            by_live.then(b.allocated.bytes.value.total_cmp(&a.allocated.bytes.value))
        });
        sites
    }
}
