//! Blocks grouped by the stack that allocated them.

use std::sync::Arc;
use std::time::Duration;

use super::{Buffer, Estimate, TensorInfo};
use crate::engine::{Amount, Churn, Source};
use crate::symbols::{Frame, Stack};

/// The blocks allocated by one stack. In a [`Diff`](crate::Diff), each figure is a change.
///
/// `Display` prints the figures and the user's line; `{site:#}` adds the whole stack.
#[derive(Clone)]
pub struct Site {
    pub(crate) stack: Arc<Stack>,
    pub(crate) live: Amount,
    pub(crate) allocated: Amount,
    /// `None` if the file that the site is from does not tell. Sites that have freed nothing share one value.
    pub(crate) churn: Option<Arc<Churn>>,
    pub(crate) oldest: Option<Duration>,
    pub(crate) tensors: Vec<TensorInfo>,
    /// Whether the stack is that of a call to `tensor::label`, and not of the allocation.
    pub(crate) seen_at_label: bool,
    /// The exact live bytes of the whole heap, if they are known. The site is never printed as holding more.
    pub(crate) whole: u64,
}

impl Site {
    pub(crate) fn new(stack: &Arc<Stack>, live: Amount, allocated: Amount) -> Self {
        let (stack, tensors) = (stack.clone(), Vec::new());
        Self { stack, live, allocated, churn: None, oldest: None, tensors, seen_at_label: false, whole: u64::MAX }
    }

    pub(crate) fn part_of(self, whole: u64) -> Self {
        Self { whole, ..self }
    }

    /// The site to add in order to subtract this one.
    pub(crate) fn negated(self) -> Self {
        Self { tensors: self.tensors, ..Self::new(&self.stack, self.live.negated(), self.allocated.negated()) }
    }

    /// Adds another site's figures. The stack and the labels stay as they are.
    pub(crate) fn add(&mut self, other: &Self) {
        self.live += other.live;
        self.allocated += other.allocated;
        self.oldest = self.oldest.max(other.oldest);
        match (&mut self.churn, &other.churn) {
            (Some(own), Some(other)) => *Arc::make_mut(own) += **other,
            (None, other) => self.churn = other.clone(),
            (_, None) => {}
        }
    }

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

    /// The blocks that it has ever allocated. Each `realloc` counts as one.
    #[doc(alias = "allocations")]
    pub fn allocated_blocks(&self) -> Estimate {
        self.allocated.blocks.estimate()
    }

    /// How many of its blocks were *temporary*: their thread freed or reallocated them in its very next call to the
    /// allocator.
    ///
    /// This and the next four are `None` for a site of a [`Profile`](crate::export::Profile), or of a snapshot that
    /// [lacks them](crate::Snapshot::has_churn).
    ///
    /// ```
    /// heaptally::install!();
    ///
    /// # fn main() {
    /// (0..10).for_each(|_| drop(std::hint::black_box(vec![0_u8; 1 << 20])));
    /// let snapshot = heaptally::snapshot();
    /// assert!(snapshot.all_sites().iter().any(|site| site.temporaries().unwrap().value == 10.0));
    /// # }
    /// ```
    pub fn temporaries(&self) -> Option<Estimate> {
        Some(self.churn.as_ref()?.lives.temporaries.estimate())
    }

    /// How often it called `realloc`.
    pub fn reallocs(&self) -> Option<Estimate> {
        Some(self.churn.as_ref()?.reallocs.blocks.estimate())
    }

    /// The bytes of the blocks that those calls moved to another address.
    pub fn copied_bytes(&self) -> Option<Estimate> {
        Some(self.churn.as_ref()?.reallocs.bytes.estimate())
    }

    /// The size in bytes that about three in four of its reallocated buffers do not outgrow, if any was tracked at its
    /// last size. For merged sites, it is that of the stack with the most reallocations.
    pub fn usual_size(&self) -> Option<u64> {
        Some(self.churn.as_ref()?.usual_size).filter(|&size| size > 0)
    }

    /// The mean lifetime of its freed blocks in seconds, if any tracked block was freed.
    pub fn mean_lifetime(&self) -> Option<Estimate> {
        let lives = Some(self.churn.as_ref()?.lives).filter(|lives| lives.freed.blocks.value >= 0.5)?;
        let Amount { bytes: nanos, blocks } = lives.freed;
        let mean = nanos.value / blocks.value;
        // This is the variance of a ratio of two sums, to first order. One sample has no spread to go by.
        let spread = nanos.variance - 2.0 * mean * lives.covariance + mean * mean * blocks.variance;
        let is_lone_sample = blocks.variance > 0.0 && blocks.value.powi(2) < 1.5 * (blocks.variance + blocks.value);
        let error = if is_lone_sample { mean } else { spread.max(0.0).sqrt() / blocks.value };
        // A rare sample finds the cold path out of the cache, and that time is part of its life.
        let error = if blocks.variance > 0.0 { error.hypot(mean.min(2e3)) } else { error };
        Some(Estimate { value: mean / 1e9, std_error: error / 1e9 })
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

    /// The frame that stands for the site in a listing: its [`location`](Self::location) if it has one, and
    /// otherwise the innermost frame of a dependency or of the standard library.
    pub fn headline(&self) -> Option<&Frame> {
        self.stack.headline()
    }

    /// The function of a dependency that the user's line called, such as `Tensor::matmul`.
    pub fn operation(&self) -> Option<&Frame> {
        self.stack.operation()
    }

    /// Whether its stack ends in Rust's allocator or in `malloc`.
    pub fn source(&self) -> Source {
        self.stack.source
    }

    /// For a site of C's, the C or C++ function that the user's line called, directly or through a dependency.
    pub fn c_function(&self) -> Option<&Frame> {
        self.stack.c_function()
    }
}

impl Buffer {
    /// This block alone as a site, with the bytes and blocks that it stands for.
    pub fn site(&self) -> Site {
        let (oldest, tensors) = (Some(self.age()), Vec::from_iter(self.tensor.clone()));
        let site = Site::new(&self.stack, self.amount(), Amount::default());
        Site { oldest, tensors, seen_at_label: self.seen_at_label, ..site }
    }
}

impl_debug!(Site, |it| { live_bytes: it.live_bytes(), location: it.location() });
