//! A tensor's description, and the cap on all of them together.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// With this much in labels, further ones are dropped until some are freed.
const MOST_BYTES: usize = 64 << 20;

static BYTES_USED: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// It lives in the arena.
#[derive(Debug, Default)]
pub(crate) struct Label {
    pub(crate) name: String,
    pub(crate) shape: Vec<usize>,
    pub(crate) dtype: String,
    pub(crate) device: String,
    /// For a view of part of its block: the bytes of its elements, and of the block.
    pub(crate) view: Option<(u64, u64)>,
    /// The table's era when the block was first labelled.
    pub(crate) era: u64,
    pub(crate) share: Share,
}

/// The part of the cap that a label has taken.
#[derive(Debug, Default)]
pub(crate) struct Share(usize);

impl Drop for Share {
    fn drop(&mut self) {
        BYTES_USED.fetch_sub(self.0, Relaxed);
    }
}

impl Label {
    /// Takes its share of the cap, or counts itself as dropped and returns false.
    pub(super) fn admit(&mut self) -> bool {
        let bytes =
            size_of::<Self>() + self.name.len() + size_of_val(&*self.shape) + self.dtype.len() + self.device.len();
        let (share, before) = (Share(bytes), BYTES_USED.fetch_add(bytes, Relaxed));
        if before + bytes > MOST_BYTES {
            count_dropped();
            return false;
        }
        self.share = share;
        true
    }
}

pub(super) fn count_dropped() {
    DROPPED.fetch_add(1, Relaxed);
}

pub(crate) fn dropped_labels() -> u64 {
    DROPPED.load(Relaxed)
}
