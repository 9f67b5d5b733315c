//! One tracked block.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::text::{Bytes, Plain};
use super::{Frame, Stack};
use crate::engine::Label;

/// A tracked block that was live when its snapshot was taken.
#[derive(Clone)]
pub struct Buffer {
    pub(crate) address: u64,
    pub(crate) size: u64,
    /// In nanoseconds on `sys::now`'s clock.
    pub(crate) born: u64,
    pub(crate) age: u64,
    pub(crate) weight: f32,
    pub(crate) thread: u32,
    pub(crate) stack: Arc<Stack>,
    pub(crate) tensor: Option<TensorInfo>,
    pub(crate) seen_at_label: bool,
    pub(crate) external: bool,
    pub(crate) tag: Option<Arc<str>>,
}

impl Buffer {
    /// The block's size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// How long it had been live. A `realloc` makes a new block.
    pub fn age(&self) -> Duration {
        Duration::from_nanos(self.age)
    }

    /// Its label, if it is a [labelled tensor](crate::tensor::label).
    pub fn tensor(&self) -> Option<&TensorInfo> {
        self.tensor.as_ref()
    }

    /// The [tag](crate::tag) that it was allocated under.
    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    /// True for an [`External`](crate::tensor::External) buffer or a
    /// [`Handle`](crate::tensor::Handle), whose address is only a serial number.
    pub fn is_external(&self) -> bool {
        self.external
    }

    /// Where the block starts.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// How many blocks like it this one stands for: 1 unless it is a sample.
    pub fn weight(&self) -> f64 {
        self.weight.into()
    }

    /// The thread that allocated it, as in [`ThreadStats::id`](crate::ThreadStats::id).
    pub fn thread_id(&self) -> u64 {
        self.thread.into()
    }

    /// The stack that allocated it, innermost frame first.
    pub fn frames(&self) -> &[Frame] {
        self.stack.frames()
    }

    /// The innermost of those frames that is in the user's own code.
    pub fn location(&self) -> Option<&Frame> {
        self.stack.location()
    }

    /// True for a small tensor that the sampler passed over. Its age, thread
    /// and stack are then those of the call that labelled it.
    pub fn first_seen_at_label(&self) -> bool {
        self.seen_at_label
    }

    /// The same for one block in two snapshots, and different for any other.
    pub(super) fn identity(&self) -> (u64, u64, u32) {
        (self.address, self.born, self.weight.to_bits())
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("size", &self.size)
            .field("age", &self.age())
            .field("weight", &self.weight)
            .field("tensor", &self.tensor)
            .finish_non_exhaustive()
    }
}

/// A tensor's label. It prints as `name f32[2, 3]`.
#[derive(Clone)]
pub struct TensorInfo(pub(crate) Arc<Label>);

impl TensorInfo {
    /// A label of which only the name is known.
    #[cfg(feature = "pprof")]
    pub(crate) fn named(name: &str) -> Self {
        Self(Arc::new(Label { name: name.to_owned(), device: "cpu".to_owned(), ..Label::default() }))
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its shape when it was labelled.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// Its element type, such as `f32`.
    pub fn dtype(&self) -> &str {
        &self.0.dtype
    }

    /// If it was labelled as a view of part of its block, the bytes of its own elements.
    pub fn view_bytes(&self) -> Option<u64> {
        self.0.view.map(|(own, _)| own)
    }

    /// Its device, such as `cpu`.
    pub fn device(&self) -> &str {
        &self.0.device
    }

    pub(super) fn key(&self) -> (&str, &[usize], &str, &str) {
        (self.name(), self.shape(), self.dtype(), self.device())
    }
}

impl PartialEq for TensorInfo {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for TensorInfo {}

impl std::hash::Hash for TensorInfo {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl fmt::Debug for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Plain(self.name()).fmt(f)?;
        if !(self.dtype().is_empty() && self.shape().is_empty()) {
            write!(f, " {}{:?}", Plain(self.dtype()), self.shape())?;
        }
        if let Some((own, block)) = self.0.view {
            write!(f, " (a view of {} that pins {})", Bytes(own), Bytes(block))?;
        }
        if self.device() != "cpu" {
            write!(f, " on {}", Plain(self.device()))?;
        }
        Ok(())
    }
}
