//! Readings of the counters, split by whose calls they count.

/// Which allocator a block came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// Rust's global allocator.
    #[default]
    Rust,
    /// `malloc` and its family, and so C++'s `new`. They are counted under [`install!(malloc)`](crate::install).
    C,
}

/// The counters of one [`Source`]. C's bytes are usable sizes, as `malloc_usable_size` gives them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Allocations, each `realloc` included.
    pub num_allocs: u64,
    /// Frees, each `realloc` included.
    pub num_frees: u64,
    /// Reallocations.
    pub num_reallocs: u64,
    /// Bytes ever allocated.
    pub bytes_allocated: u64,
    /// Bytes allocated less bytes freed. For the whole process, these are the bytes in use. It is negative for a
    /// thread that frees what others allocate.
    pub net_bytes: i64,
}

impl Counters {
    const ZERO: Self = Self { num_allocs: 0, num_frees: 0, num_reallocs: 0, bytes_allocated: 0, net_bytes: 0 };

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            num_allocs: self.num_allocs.wrapping_add(other.num_allocs),
            num_frees: self.num_frees.wrapping_add(other.num_frees),
            num_reallocs: self.num_reallocs.wrapping_add(other.num_reallocs),
            bytes_allocated: self.bytes_allocated.wrapping_add(other.bytes_allocated),
            net_bytes: self.net_bytes.wrapping_add(other.net_bytes),
        }
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        Self {
            num_allocs: self.num_allocs.wrapping_sub(other.num_allocs),
            num_frees: self.num_frees.wrapping_sub(other.num_frees),
            num_reallocs: self.num_reallocs.wrapping_sub(other.num_reallocs),
            bytes_allocated: self.bytes_allocated.wrapping_sub(other.bytes_allocated),
            net_bytes: self.net_bytes.wrapping_sub(other.net_bytes),
        }
    }

    /// Of these totals, the share of one `source`. `c` is C's share, if C's calls are counted.
    pub(crate) fn share(self, c: Option<Self>, source: Source) -> Option<Self> {
        match source {
            Source::Rust => Some(self.minus(c.unwrap_or(Self::ZERO))),
            Source::C => c,
        }
    }

    pub(crate) fn live_blocks(self) -> u64 {
        self.num_allocs.saturating_sub(self.num_frees)
    }
}

/// The counters of one thread or the sum of several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) all: Counters,
    /// C's share of `all`.
    pub(crate) c: Counters,
}

impl Counts {
    pub(crate) const ZERO: Self = Self { all: Counters::ZERO, c: Counters::ZERO };

    pub(crate) fn add(&mut self, other: Self) {
        *self = Self { all: self.all.plus(other.all), c: self.c.plus(other.c) };
    }

    pub(crate) fn since(self, earlier: Self) -> Self {
        Self { all: self.all.minus(earlier.all), c: self.c.minus(earlier.c) }
    }
}
