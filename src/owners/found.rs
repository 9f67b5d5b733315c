//! What a scan found, as plain data. `text::outline` prints it.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::engine::{Amount, guarded};
use crate::model::Site;
use crate::symbols::Frame;

/// Who keeps the heap alive, from one scan. `Display` prints the ten largest
/// owners as a tree, and the lost memory; a precision sets how many.
#[derive(Clone)]
pub struct Retainers(pub(crate) Arc<Found>);

#[derive(Default)]
pub(crate) struct Found {
    /// When the scan listed the blocks, in nanoseconds on the clock of `sys::now`.
    #[cfg_attr(not(feature = "record-lean"), allow(dead_code))]
    pub(crate) time: u64,
    pub(crate) owners: Vec<Owner>,
    pub(crate) lost: Vec<Lost>,
    /// The blocks for which no root was found, but which cannot be called lost.
    pub(crate) unknown: Vec<Owner>,
    /// The totals of those three kinds. The lists above hold only the largest rows.
    pub(crate) held_size: Amount,
    pub(crate) lost_size: Amount,
    pub(crate) unknown_size: Amount,
    /// The best path to the blocks of each line, by `Stack::line_key`, and of each tensor name.
    pub(super) by_line: IndexMap<String, Chain>,
    pub(super) by_tensor: IndexMap<String, Chain>,
    pub(crate) doubts: Vec<Doubt>,
}

/// A reason why a scan is less reliable than it can be.
#[derive(Clone, Copy)]
pub(crate) enum Doubt {
    TrackingBeganLate,
    ThreadsRan,
    BlocksDropped,
    NoRegisters,
    /// This many blocks left the quarantine while stale pointers to them may remain.
    ReusedEarly(u64),
}

impl Retainers {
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
        self.0.lost_size.bytes.value as u64
    }

    /// The bytes for which no owner was found, and which may still have one:
    /// tracking began late, or another thread ran during the scan.
    pub fn unknown_bytes(&self) -> u64 {
        self.0.unknown_size.bytes.value as u64
    }

    /// A shortest chain from a root to the blocks of a site's line. If there are several, it is the one that
    /// leads to the most bytes. `None` if that line holds nothing.
    pub fn path_to(&self, site: &Site) -> Option<&Chain> {
        self.0.by_line.get(&guarded(|_| site.stack.line_key()))
    }

    /// As [`path_to`](Self::path_to), for the tensors with this name.
    pub fn path_to_tensor(&self, name: &str) -> Option<&Chain> {
        self.0.by_tensor.get(name)
    }
}

/// A root, or a group of similar blocks, with everything that is alive only through it.
#[derive(Clone, Debug)]
pub struct Owner {
    pub(super) chain: Chain,
    pub(crate) size: Amount,
    pub(super) sites: Vec<Site>,
    pub(super) children: Vec<Owner>,
}

impl Owner {
    /// The owner itself. If it holds 99% of its bytes through a single block, the chain goes on to the last such
    /// block.
    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    /// The bytes that would be freed with it, its own included.
    pub fn retained_bytes(&self) -> u64 {
        self.size.bytes.value as u64
    }

    /// The blocks that would be freed with it.
    pub fn retained_blocks(&self) -> u64 {
        self.size.blocks.value as u64
    }

    /// The retained bytes by the line that allocated them, largest first, up to 64 lines.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// What the last holder of its chain holds, largest first. There are up to 64, and none is smaller than a
    /// thousandth of the outermost owner.
    pub fn children(&self) -> &[Owner] {
        &self.children
    }
}

/// A group of similar blocks that nothing reaches, with all that they hold.
#[derive(Clone, Debug)]
pub struct Lost {
    pub(super) holders: Vec<Holder>,
    pub(super) is_cycle: bool,
    pub(crate) size: Amount,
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

    /// The bytes of these blocks and of all that they hold.
    pub fn bytes(&self) -> u64 {
        self.size.bytes.value as u64
    }

    /// The number of these blocks and of all that they hold.
    pub fn blocks(&self) -> u64 {
        self.size.blocks.value as u64
    }
}

/// Holders that each point to the next. It prints as `static CACHE → table (src/cache.rs:31) → tensor "kv"`.
#[derive(Clone, Debug)]
pub struct Chain(pub(super) Vec<Holder>);

impl Chain {
    /// The holders, outermost first. Consecutive blocks of one kind, as in a linked list, are one holder.
    pub fn holders(&self) -> &[Holder] {
        &self.0
    }
}

/// A root, or the blocks of one kind from one line.
#[derive(Clone, Debug)]
pub struct Holder {
    pub(super) name: Arc<str>,
    pub(super) location: Option<Frame>,
    pub(super) field: Option<Field>,
}

/// What the debug information says that some blocks belong to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Field {
    /// A variable has none here, since a root's holder names it.
    pub(super) name: Option<Arc<str>>,
    pub(super) type_name: Arc<str>,
}

impl Holder {
    pub(super) fn root(name: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), location: None, field: None }
    }

    /// Such as `static CACHE`, `stack of main`, `table`, `Arc<Entry>` or `tensor "kv"`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The line that allocated the blocks. A root has none.
    pub fn location(&self) -> Option<&Frame> {
        self.location.as_ref()
    }

    /// The innermost of the user's fields that holds the blocks, such as `Cache.entries`. It takes `debug = 2`.
    pub fn field(&self) -> Option<&str> {
        self.field.as_ref()?.name.as_deref()
    }

    /// The type of that field, or else of the variable that holds the blocks, such as `HashMap<u64, Entry>`.
    pub fn type_name(&self) -> Option<&str> {
        Some(&self.field.as_ref()?.type_name)
    }
}
