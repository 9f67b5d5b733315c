//! Finds the threads' stacks among the mappings, and tells whose each is.

use crate::engine::{self, Epitaph};
use crate::model::sort_by_number;
use crate::sys::{self, Mapping, Pages};

/// A stack follows a guard of at most this size, which cannot be read.
const MAX_GUARD: usize = 64 << 10;
/// A smaller stack that no thread is known to run on is taken for one that handles signals.
const MIN_UNKNOWN_STACK: usize = 64 << 10;

/// An address within the stack of each running thread but the main one, with the thread's id, in order of address.
pub(super) struct Threads(Vec<(usize, u32)>);

impl Threads {
    /// The threads that have allocated. The address is that of the control block, which lies at the top of the stack.
    pub(super) fn now() -> Self {
        let (mut threads, main) = (Vec::new(), std::process::id());
        engine::for_each_thread(|id, addresses| threads.extend((id != main).then_some((addresses.control_block, id))));
        sort_by_number(&mut threads, |thread| thread.0 as u64);
        Self(threads)
    }

    /// Adds the other threads that are blocked, by their stack pointers.
    pub(super) fn find_the_rest(&mut self) {
        let mut known = Vec::from_iter(self.0.iter().map(|thread| thread.1).chain([std::process::id()]));
        sort_by_number(&mut known, |&id| id.into());
        let others = sys::thread_ids().unwrap_or_default().into_iter().filter(|id| known.binary_search(id).is_err());
        self.0.extend(others.filter_map(|id| Some((sys::thread_state(id)?.stack_pointer?, id))));
        sort_by_number(&mut self.0, |thread| thread.0 as u64);
    }

    fn last_in(&self, mapping: &Mapping) -> Option<(usize, u32)> {
        let below = &self.0[..self.0.partition_point(|thread| thread.0 < mapping.range.end)];
        below.last().copied().filter(|thread| mapping.range.contains(&thread.0))
    }

    /// If the anonymous mapping at `index` starts with a stack, the address at which that ends.
    pub(super) fn top_of_stack(&self, mappings: &[Mapping], index: usize) -> Option<usize> {
        let mapping = &mappings[index];
        let is_guard = |it: &Mapping| {
            !it.is_readable && it.is_anonymous() && it.range.end == mapping.range.start && it.range.len() <= MAX_GUARD
        };
        match self.last_in(mapping) {
            Some((top, _)) => Some(mapping.range.end.min((top + sys::CONTROL_BLOCK_BYTES).next_multiple_of(sys::PAGE))),
            None => mappings[..index].last().is_some_and(is_guard).then_some(mapping.range.end),
        }
    }

    /// The name of the thread that has this `stack`, and whether it has ended.
    pub(super) fn owner_of(&self, stack: &Mapping, pages: &Pages) -> (String, bool) {
        let running =
            if stack.name == "[stack]" { Some(std::process::id()) } else { self.last_in(stack).map(|it| it.1) };
        if let Some(id) = running {
            return (sys::thread_name(id).unwrap_or_default(), false);
        }
        match Epitaph::find(stack.range.clone(), &|address, bytes| pages.read(address, bytes)) {
            Some(name) => (name.text().unwrap_or_default(), true),
            None => (if stack.range.len() < MIN_UNKNOWN_STACK { "(for signals)" } else { "" }.to_owned(), false),
        }
    }
}
