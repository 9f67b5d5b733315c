//! Who keeps the memory alive.
//!
//! `scan` reads blocks and `roots` into a `graph`. `anchor` decides what holds each
//! block, `dominators` what would go with it, and `fold` makes a few rows of that.

mod anchor;
mod dominators;
mod fold;
mod graph;
mod kinds;
mod outline;
mod roots;
mod scan;
mod statics;
mod summary;

use std::collections::HashMap;
use std::sync::Arc;
use std::{fmt, io};

pub(crate) use scan::scan_from;
#[cfg(feature = "record")]
pub(crate) use {outline::Outline, scan::is_tracking};

use super::text::{self, Plain};
use super::{Frame, Site};
use crate::engine::own;
use crate::sys::Caller;

/// Turns on what [`retainers`] needs, for the rest of the process. `HEAPTALLY_RETAINERS=1` does it before `main`.
///
/// Every block is then tracked, new blocks are zeroed, and freed ones are held
/// back from reuse for a while. Call it before the blocks of interest are allocated.
///
/// See [`retainers`] for an example.
pub fn track_retainers() {
    own(scan::start_tracking);
}

/// Scans the heap, and says who keeps what alive. Other threads run on meanwhile.
///
/// ```
/// use std::sync::Mutex;
///
/// heaptally::install!();
///
/// static CACHE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
///
/// # #[cfg(not(target_os = "linux"))] fn main() {}
/// # #[cfg(target_os = "linux")]
/// # fn main() -> std::io::Result<()> {
/// heaptally::track_retainers();
/// CACHE.lock().unwrap().extend((0..100).map(|_| vec![0; 10_000]));
///
/// let held = heaptally::retainers()?;
/// assert_eq!(held.owners()[0].chain().holders()[0].name(), "static CACHE");
/// assert!(held.owners()[0].retained_bytes() >= 1_000_000);
/// println!("{held}");
/// # Ok(())
/// # }
/// ```
///
/// # Errors
/// If tracking is not on, or memory cannot be read safely: off Linux, or in a sandbox that forbids `process_vm_readv`.
// Inlined, so that the scan of this stack starts at the caller's frame. One of ours would lie over its dead callees'.
#[inline(always)]
pub fn retainers() -> io::Result<Retainers> {
    scan_from(&Caller::here())
}

/// Who keeps the heap alive, from one scan. `Display` prints the ten largest
/// owners as a tree, and the lost memory; a precision sets how many.
#[derive(Clone)]
pub struct Retainers(Arc<Found>);

struct Found {
    /// When the blocks were listed, on `sys::now`'s clock.
    #[cfg_attr(not(feature = "record"), allow(dead_code))]
    time: u64,
    owners: Vec<Owner>,
    lost: Vec<Lost>,
    unknown: Vec<Owner>,
    /// Bytes and blocks of all that was scanned, and of the three parts that have no owner.
    total: Size,
    forgotten: Size,
    in_cycles: Size,
    unknown_size: Size,
    by_line: HashMap<String, Chain>,
    by_tensor: HashMap<String, Chain>,
    /// Why the scan is less sure than it can be.
    doubts: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Size {
    bytes: u64,
    blocks: u64,
}

impl std::ops::AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        (self.bytes, self.blocks) = (self.bytes + other.bytes, self.blocks + other.blocks);
    }
}

impl Retainers {
    #[cfg(feature = "record")]
    pub(crate) fn time(&self) -> u64 {
        self.0.time
    }

    /// The statics, thread-locals and blocks that retain the most, largest first, up to 64. No byte is in two of them.
    pub fn owners(&self) -> &[Owner] {
        &self.0.owners
    }

    /// The blocks that nothing reaches, by line, largest first, up to 64.
    pub fn lost(&self) -> &[Lost] {
        &self.0.lost
    }

    /// The bytes that nothing reaches.
    pub fn lost_bytes(&self) -> u64 {
        self.0.forgotten.bytes + self.0.in_cycles.bytes
    }

    /// The bytes for which no owner was found, and which may still have one:
    /// tracking began late, or another thread ran during the scan.
    pub fn unknown_bytes(&self) -> u64 {
        self.0.unknown_size.bytes
    }

    /// A shortest chain from a root to the blocks of a site's line: the one that
    /// most of their bytes share. `None` if that line holds nothing.
    pub fn path_to(&self, site: &Site) -> Option<&Chain> {
        self.0.by_line.get(&own(|| site.stack.line()))
    }

    /// The same for the tensors of this name.
    pub fn path_to_tensor(&self, name: &str) -> Option<&Chain> {
        self.0.by_tensor.get(name)
    }
}

/// A root or some like blocks, and all that is alive only through them.
#[derive(Clone, Debug)]
pub struct Owner {
    chain: Chain,
    size: Size,
    sites: Vec<Site>,
    children: Vec<Owner>,
}

impl Owner {
    /// What it is, followed by the way to the last single block through which 99% of it is held.
    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    /// The bytes that would be freed with it, its own included.
    pub fn retained_bytes(&self) -> u64 {
        self.size.bytes
    }

    /// The blocks that would be freed with it.
    pub fn retained_blocks(&self) -> u64 {
        self.size.blocks
    }

    /// Those bytes by the line that allocated them, with their tensors, largest first, up to 64.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// What the end of its chain holds, largest first: up to 64, down to a thousandth of its outermost owner.
    pub fn children(&self) -> &[Owner] {
        &self.children
    }
}

/// Like blocks that nothing reaches, with all that they hold.
#[derive(Clone, Debug)]
pub struct Lost {
    holders: Vec<Holder>,
    is_cycle: bool,
    size: Size,
}

impl Lost {
    /// True for `Rc`s or `Arc`s that keep each other alive, and false for blocks that were forgotten.
    pub fn is_cycle(&self) -> bool {
        self.is_cycle
    }

    /// The lines that form the cycle, or the one line of the forgotten blocks.
    pub fn holders(&self) -> &[Holder] {
        &self.holders
    }

    /// Their bytes, and those that they hold.
    pub fn bytes(&self) -> u64 {
        self.size.bytes
    }

    /// Their number, with those that they hold.
    pub fn blocks(&self) -> u64 {
        self.size.blocks
    }
}

/// Holders that each point to the next. It prints as `static CACHE → table (src/cache.rs:31) → tensor "kv"`.
#[derive(Clone, Debug)]
pub struct Chain(Vec<Holder>);

impl Chain {
    /// The holders, outermost first. Like blocks in a row, as in a list, are one.
    pub fn holders(&self) -> &[Holder] {
        &self.0
    }
}

/// A root, or the blocks of one kind from one line.
#[derive(Clone, Debug)]
pub struct Holder {
    name: Arc<str>,
    location: Option<Frame>,
}

impl Holder {
    fn root(name: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), location: None }
    }

    /// Such as `static CACHE`, `stack of main`, `table`, `Arc<Entry>` or `tensor "kv"`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The line that allocated the blocks. A root has none.
    pub fn location(&self) -> Option<&Frame> {
        self.location.as_ref()
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Plain(&self.name).fmt(f)?;
        match self.location().map(|frame| (frame, frame.short_file().zip(frame.line()))) {
            Some((_, Some((file, line)))) => write!(f, " ({}:{line})", Plain(file)),
            Some((frame, None)) => write!(f, " ({frame})"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, it)| write!(f, "{}{it}", if index > 0 { " → " } else { "" }))
    }
}

impl fmt::Display for Retainers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::show(f, |out, most| self.outline().write(out, most))
    }
}

/// As `Display`, so that a failed assertion reads well.
impl fmt::Debug for Retainers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

static_assertions::assert_impl_all!(Retainers: Send, Sync);
