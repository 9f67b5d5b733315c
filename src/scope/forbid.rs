//! Code that must not allocate.

use super::common::{assert_installed, in_place};
use crate::engine::{MAX_FRAMES, StackId, StacksReader, this_thread};
use crate::symbols::Stack;
use crate::text::{self, Bytes, Count, Lines};

/// While a value of this type exists, this thread tracks every block.
pub(crate) struct TrackThread(bool);

impl TrackThread {
    pub(crate) fn start() -> Self {
        Self(this_thread::track_all(true))
    }
}

impl Drop for TrackThread {
    fn drop(&mut self) {
        this_thread::track_all(self.0);
    }
}

/// Saves the first allocation that an outer `forbid_allocs` has seen, while an inner one runs. When dropped, it
/// restores that allocation, or else leaves the inner one's.
struct OuterFirst(Option<(StackId, usize)>);

impl Drop for OuterFirst {
    fn drop(&mut self) {
        let inner = this_thread::replace_first(self.0);
        this_thread::replace_first(self.0.or(inner));
    }
}

/// Runs `work`, and then panics if it allocated on this thread, with the stack
/// of the first allocation. Frees are allowed.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// let mut samples = Vec::with_capacity(64);
/// heaptally::forbid_allocs(|| samples.push(0.5));
/// # }
/// ```
///
/// # Panics
/// Also if heaptally is not the global allocator.
#[track_caller]
pub fn forbid_allocs<T>(work: impl FnOnce() -> T) -> T {
    assert_installed();
    let (value, counts, first) = {
        let (_tracking, _outer) = (TrackThread::start(), OuterFirst(this_thread::replace_first(None)));
        let before = this_thread::counts();
        let value = in_place(work);
        let first = this_thread::replace_first(None);
        this_thread::replace_first(first);
        (value, this_thread::counts().since(before).all, first)
    };
    let Some((stack, size)) = first else { return value };
    let explain = |out: &mut Lines, _| {
        let (allocations, bytes) = (Count(counts.num_allocs, "allocation"), Bytes(counts.bytes_allocated));
        writeln!(out, "{allocations} of {bytes} in all, where none is allowed");
        writeln!(out, "\n  the first, of {}:", Bytes(size as u64));
        out.source_and_stack(&Stack::in_process(StacksReader::default().addresses(stack, MAX_FRAMES), stack.source()));
    };
    panic!("{}", std::fmt::from_fn(|f| text::show(f, explain)));
}
