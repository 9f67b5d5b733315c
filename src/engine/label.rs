//! What the program has attached to a tracked block, and a cap on the memory of all such labels.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// While labels take this much memory, new ones are refused.
const MAX_BYTES: usize = 64 << 20;

static BYTES_USED: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Label {
    /// The engine only stores this. `capture` knows its type.
    pub(crate) content: Arc<dyn Any + Send + Sync>,
    /// The table's epoch when the block was first labelled.
    pub(crate) epoch: u64,
    /// What this label has added to `BYTES_USED`.
    bytes: usize,
}

impl Label {
    /// A label whose `content` takes `bytes` of memory, or `None` if that would exceed the cap.
    pub(crate) fn new(content: Arc<dyn Any + Send + Sync>, bytes: usize) -> Option<Self> {
        let label = Self { content, epoch: 0, bytes };
        (BYTES_USED.fetch_add(bytes, Relaxed) + bytes <= MAX_BYTES).then_some(label)
    }

    /// A label that does not count toward the cap, to stand in for one that was refused.
    pub(crate) fn placeholder(content: Arc<dyn Any + Send + Sync>) -> Self {
        Self { content, epoch: 0, bytes: 0 }
    }
}

impl Drop for Label {
    fn drop(&mut self) {
        BYTES_USED.fetch_sub(self.bytes, Relaxed);
    }
}
