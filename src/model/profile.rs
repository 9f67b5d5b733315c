//! A heap as sums by stack, with no single blocks.

use std::sync::Arc;
use std::time::SystemTime;

use super::{Estimate, Site, TensorInfo};
use crate::engine::Lazy;
use crate::symbols::{Frame, Program};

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
    pub(crate) sites: Lazy<Vec<Site>>,
}

/// The blocks that share a stack, a tag and a tensor label.
#[derive(Clone)]
pub struct Sample {
    /// The stack and the figures. It has at most one tensor label.
    pub(crate) site: Site,
    pub(crate) tag: Option<Arc<str>>,
}

impl Profile {
    /// The samples, in no order.
    pub fn samples(&self) -> &[Sample] {
        &self.samples
    }
}

impl Sample {
    /// Its stack and figures as a site, which knows the user's line.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// Its stack, innermost frame first.
    pub fn frames(&self) -> &[Frame] {
        self.site.frames()
    }

    /// The [tag](crate::tag) that its live blocks were allocated under.
    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    /// The label of its live blocks. One read from pprof has only its name.
    pub fn tensor(&self) -> Option<&TensorInfo> {
        self.site.tensors.first()
    }

    /// The bytes that it holds. A pprof file has no errors, so figures read from one have none.
    pub fn live_bytes(&self) -> Estimate {
        self.site.live_bytes()
    }

    /// The blocks that it holds.
    pub fn live_blocks(&self) -> Estimate {
        self.site.live_blocks()
    }

    /// The bytes ever allocated. heaptally keeps these by stack alone, on the sample with no labels.
    pub fn allocated_bytes(&self) -> Estimate {
        self.site.allocated_bytes()
    }

    /// The blocks ever allocated. These too are only on the sample with no labels.
    pub fn allocated_blocks(&self) -> Estimate {
        self.site.allocated_blocks()
    }
}

impl_debug!(Profile, |it| { samples: it.samples.len() });

impl_debug!(Sample, |it| { live_bytes: it.live_bytes(), tag: it.tag, tensor: it.tensor() });
