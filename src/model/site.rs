//! Blocks grouped by the stack that allocated them.

use std::sync::Arc;
use std::time::Duration;

use super::{Buffer, Estimate, TensorInfo};
use crate::engine::{Amount, Source};
use crate::symbols::{Frame, Stack};

/// The blocks allocated by one stack. In a [`Diff`](crate::Diff), each figure is a change.
///
/// `Display` prints the figures and the user's line; `{site:#}` adds the whole stack.
#[derive(Clone)]
pub struct Site {
    pub(crate) stack: Arc<Stack>,
    pub(crate) live: Amount,
    pub(crate) allocated: Amount,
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
        Self { stack, live, allocated, oldest: None, tensors, seen_at_label: false, whole: u64::MAX }
    }

    pub(crate) fn part_of(self, whole: u64) -> Self {
        Self { whole, ..self }
    }

    /// The site of one tracked block.
    pub(crate) fn of_buffer(buffer: &Buffer) -> Self {
        let (oldest, tensors) = (Some(buffer.age()), Vec::from_iter(buffer.tensor.clone()));
        let site = Self::new(&buffer.stack, buffer.amount(), Amount::default());
        Self { oldest, tensors, seen_at_label: buffer.seen_at_label, ..site }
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

impl_debug!(Site, |it| { live_bytes: it.live_bytes(), location: it.location() });
