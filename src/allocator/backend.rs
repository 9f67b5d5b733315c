//! How an allocator tells us about its own memory.

/// Teaches [`fragmentation`](crate::fragmentation) about an allocator.
///
/// Its methods are never called from inside the allocator, so they may allocate.
///
/// ```
/// use heaptally::{Backend, Held, Tally};
/// # use std::alloc::System as MyAllocator;
/// # fn my_allocator_mapped_bytes() -> u64 { 1 << 20 }
///
/// struct MyBackend;
///
/// impl Backend for MyBackend {
///     fn held(&self) -> Option<Held> {
///         Some(Held::new(my_allocator_mapped_bytes()))
///     }
/// }
///
/// #[global_allocator]
/// static ALLOCATOR: Tally<MyAllocator> = Tally::new(MyAllocator).with_backend(&MyBackend);
///
/// # fn main() {
/// assert_eq!(heaptally::fragmentation().unwrap().held_bytes, 1 << 20);
/// # }
/// ```
pub trait Backend: Sync {
    /// The memory that the allocator holds now, or `None` if it cannot tell.
    fn held(&self) -> Option<Held>;

    /// As [`held`](Self::held), for the logger, the recorder and metrics, which ask again and again. Override it if
    /// `held` locks the allocator for a time that grows with the heap.
    fn held_without_stalling(&self) -> Option<Held> {
        self.held()
    }

    /// How many of the held bytes are in physical memory, if known. It must not stall the allocator.
    fn resident(&self) -> Option<u64> {
        None
    }

    /// The size of the block that a request for `size` bytes really gets, if known.
    fn rounded_size(&self, size: usize) -> Option<usize> {
        let _ = size;
        None
    }
}

/// A [`Backend`]'s answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Held {
    pub(crate) bytes: u64,
    pub(crate) in_use: Option<u64>,
}

impl Held {
    /// The allocator has taken `bytes` from the operating system and not given them back.
    pub const fn new(bytes: u64) -> Self {
        Self { bytes, in_use: None }
    }

    /// Says how many of those bytes are handed out. Give this if the allocator
    /// also serves C code, whose blocks heaptally's counters leave out.
    #[must_use]
    pub const fn in_use(self, bytes: u64) -> Self {
        Self { in_use: Some(bytes), ..self }
    }
}
