//! Stores each distinct stack once, with the total that it has ever allocated and what became of its blocks.
//!
//! The stacks form a hash trie: each node has four children, chosen by two more bits of the hash. A node is
//! published by one `Release` compare-and-swap. After that only its counters change, and it is never freed. So
//! readers need no lock, and there is no table to rebuild.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use allocator_api2::boxed::Box;
use allocator_api2::vec::Vec;

use super::amount::{Amount, AtomicSums};
use super::arena::Arena;
use super::churn::ChurnCounters;
use super::counts::Source;
use super::link::{self, Link};

const ROOT_BITS: u32 = 10;

static ROOTS: [Link<StackNode>; 1 << ROOT_BITS] = [const { Link::new() }; 1 << ROOT_BITS];

/// Stands in for the stacks that there was no room for, by source.
pub(super) static UNKNOWN: [StackNode; 2] = [const { StackNode::new(0) }; 2];

pub(crate) struct StackNode {
    hash: u64,
    children: [Link<StackNode>; 4],
    /// Return addresses, innermost first. Each may have its module's tag in `sys::TAG_BITS`.
    pub(crate) addresses: &'static [u64],
    /// Where each return address lay on the thread's stack, in words above the innermost one, followed by the
    /// offset of the stack's top. `unwind::fast::recent` uses these to recognise the stack. Empty if they are not
    /// known.
    #[allow(dead_code, reason = "the portable unwinder has no use for it")]
    pub(super) offsets: &'static [u16],
    /// Whether the stack ends in a call to `malloc`. It is set before the stack's first block is counted.
    is_c: AtomicBool,
    exact_blocks: AtomicU64,
    exact_bytes: AtomicU64,
    /// The total of the sampled blocks, as `Amount::to_array`.
    sampled: AtomicSums<4>,
    pub(crate) churn: ChurnCounters,
    /// The longest that one of its tracked blocks lived before it was freed, in nanoseconds.
    pub(crate) longest_life: AtomicU64,
}

impl StackNode {
    const fn new(hash: u64) -> Self {
        Self {
            hash,
            children: [const { Link::new() }; 4],
            addresses: &[],
            offsets: &[],
            is_c: AtomicBool::new(false),
            exact_blocks: AtomicU64::new(0),
            exact_bytes: AtomicU64::new(0),
            sampled: AtomicSums::new(),
            churn: ChurnCounters::new(),
            longest_life: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(super) fn mark_as_c(&self) {
        self.is_c.store(true, Relaxed);
    }

    pub(crate) fn source(&self) -> Source {
        if self.is_c.load(Relaxed) { Source::C } else { Source::Rust }
    }

    #[inline]
    pub(super) fn count(&self, size: usize, weight: f32) {
        if weight == 1.0 {
            self.exact_blocks.fetch_add(1, Relaxed);
            self.exact_bytes.fetch_add(size as u64, Relaxed);
            return;
        }
        self.sampled.add(Amount::sample(size as f64, weight.into()).to_array());
    }

    #[inline]
    pub(super) fn note_life(&self, nanos: u64) {
        // A new record is rare, so threads seldom write to the node.
        if nanos > self.longest_life.load(Relaxed) {
            self.longest_life.fetch_max(nanos, Relaxed);
        }
    }

    /// What this stack has ever allocated.
    pub(crate) fn allocated(&self) -> Amount {
        let mut amount = Amount::from_array(self.sampled.read());
        amount += Amount::exact(self.exact_bytes.load(Relaxed) as f64, self.exact_blocks.load(Relaxed) as f64);
        amount
    }
}

/// The one node for these addresses, or `None` if there is no room for it.
#[inline]
pub(super) fn intern(addresses: &[u64], offsets: &[u16]) -> Option<&'static StackNode> {
    let sum = addresses
        .iter()
        .fold(0_u64, |sum, address| (sum.rotate_left(23) ^ address).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let hash = sum ^ (sum >> 32);
    let mut link = &ROOTS[hash as usize % ROOTS.len()];
    let mut path = hash >> ROOT_BITS;
    loop {
        let node = match link.get() {
            Some(node) => node,
            None => publish(link, hash, addresses, offsets)?,
        };
        if node.hash == hash && node.addresses == addresses {
            return Some(node);
        }
        link = &node.children[path as usize % 4];
        path >>= 2;
    }
}

/// Stores a new node in an empty link. Returns the node that the link then holds, which is another thread's if
/// that was first.
#[cold]
fn publish(link: &Link<StackNode>, hash: u64, addresses: &[u64], offsets: &[u16]) -> Option<&'static StackNode> {
    link::charge(size_of::<StackNode>() + size_of_val(addresses) + size_of_val(offsets))?;
    let mut node = Box::try_new_in(StackNode::new(hash), Arena).ok()?;
    (node.addresses, node.offsets) = (copy_to_arena(addresses)?, copy_to_arena(offsets)?);
    link.publish(node)
}

fn copy_to_arena<T: Copy>(items: &[T]) -> Option<&'static [T]> {
    let mut copy = Vec::new_in(Arena);
    copy.try_reserve_exact(items.len()).ok()?;
    copy.extend_from_slice(items);
    Some(copy.leak())
}

/// Visits every stack. Allocates.
pub(crate) fn for_each_stack(mut visit: impl FnMut(&'static StackNode)) {
    let mut pending: std::vec::Vec<&'static StackNode> = ROOTS.iter().filter_map(Link::get).chain(&UNKNOWN).collect();
    while let Some(node) = pending.pop() {
        visit(node);
        pending.extend(node.children.iter().filter_map(Link::get));
    }
}
