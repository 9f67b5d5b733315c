//! One tracked block.

use std::sync::Arc;
use std::time::Duration;

use super::TensorInfo;
use crate::engine::{Amount, Source};
use crate::symbols::{Frame, Stack};

/// A tracked block that was live when its snapshot was taken.
///
/// In a recorder's snapshot of more than 20,000 blocks, one buffer can stand for several of one stack and tag, and of
/// like age. It has their mean size, the age and address of the youngest, and a [weight](Self::weight) that counts them.
#[derive(Clone)]
pub struct Buffer {
    pub(crate) address: u64,
    pub(crate) size: u64,
    /// When it was allocated, in nanoseconds on the clock of `sys::now`.
    pub(crate) born: u64,
    pub(crate) age: u64,
    pub(crate) weight: f32,
    pub(crate) thread: u32,
    pub(crate) stack: Arc<Stack>,
    pub(crate) tensor: Option<TensorInfo>,
    pub(crate) seen_at_label: bool,
    pub(crate) external: bool,
    pub(crate) tag: Option<Arc<str>>,
    pub(crate) summed: Option<Arc<Summed>>,
}

/// The tracked blocks that one [`Buffer`] stands for.
#[cfg_attr(not(feature = "json"), allow(dead_code))]
pub(crate) struct Summed {
    pub(crate) count: u64,
    pub(crate) amount: Amount,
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

    /// Whether Rust or C allocated it.
    pub fn source(&self) -> Source {
        self.stack.source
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

    /// The blocks and bytes that this block stands for.
    pub(crate) fn amount(&self) -> Amount {
        self.summed.as_ref().map_or_else(|| Amount::sample(self.size as f64, self.weight()), |sum| sum.amount)
    }

    /// A key that is equal for the same block in two snapshots, and different for any two other blocks.
    pub(crate) fn identity(&self) -> (u64, u64, u32) {
        (self.address, self.born, self.weight.to_bits())
    }
}

impl_debug!(Buffer, |it| { size: it.size, age: it.age(), weight: it.weight, tensor: it.tensor });
