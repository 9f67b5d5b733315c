//! A heap as sums by stack, with no single blocks.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use super::estimate::Amount;
use super::site::Sites;
use super::stack::SameFrames;
use super::{Estimate, Frame, Program, Sampling, Site, Snapshot, Stack, Symbols, TensorInfo, text};
use crate::engine::own;

/// What each stack holds and has allocated, split by tag and tensor: the content
/// of a pprof heap profile or a flame graph. `Display` prints the largest sites.
///
/// ```
/// use heaptally::export::Symbols;
///
/// heaptally::install!();
///
/// # fn main() {
/// let cache = heaptally::tag("cache", || std::hint::black_box(vec![0_u8; 1 << 20]));
/// let profile = heaptally::snapshot().profile(Symbols::Resolve);
/// let sample = profile.samples().iter().find(|sample| sample.tag() == Some("cache")).unwrap();
/// assert_eq!(sample.live_bytes().value, 1048576.0);
/// # }
/// ```
#[derive(Clone)]
#[cfg_attr(not(feature = "pprof"), allow(dead_code))]
pub struct Profile {
    pub(crate) program: Arc<Program>,
    pub(crate) samples: Vec<Sample>,
    /// The mean bytes from one sampled block to the next, or zero.
    pub(crate) period: u64,
    pub(crate) date: Option<SystemTime>,
    pub(crate) sites: OnceLock<Vec<Site>>,
}

/// The blocks that share a stack, a tag and a tensor label.
#[derive(Clone)]
pub struct Sample {
    pub(crate) stack: Arc<Stack>,
    pub(crate) tag: Option<Arc<str>>,
    pub(crate) tensor: Option<TensorInfo>,
    pub(crate) live: Amount,
    pub(crate) allocated: Amount,
}

impl Profile {
    pub(super) fn of(snapshot: &Snapshot, symbols: Symbols) -> Self {
        let program = snapshot.program(symbols);
        let live = snapshot.buffers.iter().map(|buffer| Sample {
            stack: buffer.stack.clone(),
            tag: buffer.tag.clone(),
            tensor: buffer.tensor.clone(),
            live: Amount::of([buffer]),
            allocated: Amount::default(),
        });
        let allocated = snapshot.allocated.iter().map(|(stack, amount)| Sample {
            stack: stack.clone(),
            tag: None,
            tensor: None,
            live: Amount::default(),
            allocated: *amount,
        });
        let mut samples = merge(live.chain(allocated), Arc::as_ptr);
        if snapshot.program.is_none() {
            for sample in &mut samples {
                sample.stack = Arc::new(Stack::of(&program, sample.stack.addresses().to_vec()));
            }
        }
        let period = match snapshot.sampling {
            Sampling::Every(bytes) => bytes,
            Sampling::All => 1,
            Sampling::Off => 0,
        };
        Self { program, samples, period, date: Some(snapshot.date), sites: OnceLock::new() }
    }

    /// The samples, in no order.
    pub fn samples(&self) -> &[Sample] {
        &self.samples
    }

    /// The samples summed by stack, most live bytes first.
    pub fn sites(&self) -> &[Site] {
        super::lazily::<Vec<Site>>(&self.sites, || {
            let mut sites = Sites::default();
            sites.add_samples(&self.samples);
            sites.finish()
        })
    }

    /// The change since an `earlier` profile, of this process or another. What shrank is negative.
    ///
    /// The errors of the two add up. For one process, [`Snapshot::diff`] has smaller ones.
    pub fn diff(&self, earlier: &Self) -> Self {
        own(|| {
            let taken_away = earlier.samples.iter().map(|sample| Sample {
                live: sample.live.scaled(-1.0, 1.0),
                allocated: sample.allocated.scaled(-1.0, 1.0),
                ..sample.clone()
            });
            let mut samples = merge(self.samples.iter().cloned().chain(taken_away), |stack| SameFrames(stack.clone()));
            samples.retain(|sample| !(sample.live.is_nothing() && sample.allocated.is_nothing()));
            Self {
                program: self.program.clone(),
                samples,
                period: self.period,
                date: self.date,
                sites: OnceLock::new(),
            }
        })
    }
}

/// Sums the samples that have the same labels, and stacks of the same `key`.
fn merge<K: std::hash::Hash + Eq>(
    samples: impl Iterator<Item = Sample>,
    key: impl Fn(&Arc<Stack>) -> K,
) -> Vec<Sample> {
    let (mut merged, mut places) = (Vec::<Sample>::new(), HashMap::new());
    for sample in samples {
        let place =
            *places.entry((key(&sample.stack), sample.tag.clone(), sample.tensor.clone())).or_insert(merged.len());
        match merged.get_mut(place) {
            Some(sum) => {
                sum.live += sample.live;
                sum.allocated += sample.allocated;
            }
            None => merged.push(sample),
        }
    }
    merged
}

impl Sample {
    /// Its stack, innermost frame first.
    pub fn frames(&self) -> &[Frame] {
        self.stack.frames()
    }

    /// The [tag](crate::tag) that its live blocks were allocated under.
    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    /// The label of its live blocks. One read from pprof has only its name.
    pub fn tensor(&self) -> Option<&TensorInfo> {
        self.tensor.as_ref()
    }

    /// The bytes that it holds. A pprof file has no errors, so figures read from one have none.
    pub fn live_bytes(&self) -> Estimate {
        self.live.bytes.estimate()
    }

    /// The blocks that it holds.
    pub fn live_blocks(&self) -> Estimate {
        self.live.blocks.estimate()
    }

    /// The bytes ever allocated. heaptally keeps these by stack alone, on the sample with no labels.
    pub fn allocated_bytes(&self) -> Estimate {
        self.allocated.bytes.estimate()
    }

    /// The blocks ever allocated, likewise.
    pub fn allocated_blocks(&self) -> Estimate {
        self.allocated.blocks.estimate()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::show(f, |out, most| {
            let live: Vec<Site> = self.sites().iter().filter(|site| !site.live.is_nothing()).cloned().collect();
            let mut total = Amount::default();
            live.iter().for_each(|site| total += site.live);
            let (bytes, sign) = (total.bytes.estimate(), if total.bytes.value < 0.0 { "-" } else { "" });
            out.line(format_args!("{sign}{} live at {}", text::About(bytes), text::Count(live.len() as u64, "site")));
            out.sites(&live, most, false);
        })
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile").field("samples", &self.samples.len()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sample")
            .field("live_bytes", &self.live_bytes())
            .field("tag", &self.tag)
            .field("tensor", &self.tensor)
            .finish_non_exhaustive()
    }
}
