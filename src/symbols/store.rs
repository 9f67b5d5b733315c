//! What a reader of files keeps, so that a recording's snapshots share their frames and stacks.

use std::sync::{Arc, Weak};

use foldhash::fast::FixedState;
use indexmap::IndexMap;

use super::calls::{Calls, Symbolizer};
use super::frame::Call;
use super::origin::BuildPaths;
use super::stack::{Program, Stack};
use super::symbol::Symbol;
use crate::sys::Module;

/// Turns addresses into [`Frame`](crate::Frame)s, and asks its [`Symbolizer`] about each address only once.
/// Use one store for all the snapshots of a recording.
pub struct SymbolStore<S: ?Sized = dyn Symbolizer> {
    calls: Calls,
    /// The stacks that were read, by their id, so that a recording's snapshots share them.
    stacks: IndexMap<u64, Weak<Stack>, FixedState>,
    /// The position after that of the last stack. Large files list their stacks in one order, so the next is likely there.
    next: usize,
    program: Option<Arc<Program>>,
    /// Where the symbols come from.
    pub symbolizer: S,
}

impl<S: Symbolizer> SymbolStore<S> {
    /// An empty store. `SymbolStore::new(())` keeps the symbols that a file has, and adds none.
    pub fn new(symbolizer: S) -> Self {
        Self { calls: Calls::default(), stacks: IndexMap::default(), next: 0, program: None, symbolizer }
    }
}

impl<S: Symbolizer + ?Sized> SymbolStore<S> {
    /// Says where the program that the next addresses belong to was built.
    pub(crate) fn set_paths(&mut self, paths: &BuildPaths) {
        if self.calls.classifier.paths != *paths {
            self.calls = Calls::new(paths.clone());
            self.stacks.clear();
        }
    }

    /// Says which program the next stacks belong to. They are shared with those of the last file only if it was of the same.
    pub(crate) fn set_program(&mut self, program: Program) -> Arc<Program> {
        let is_alike =
            |last: &Arc<Program>| last.crates == program.crates && last.modules.first() == program.modules.first();
        if !self.program.as_ref().is_some_and(is_alike) {
            self.stacks.clear();
        }
        self.program.insert(Arc::new(program)).clone()
    }

    /// The stack with this id, which `make` gives unless an earlier file had it.
    pub(crate) fn stack(&mut self, id: u64, make: &dyn Fn() -> Arc<Stack>) -> Arc<Stack> {
        let is_next = self.stacks.get_index(self.next).is_some_and(|(next, _)| *next == id);
        let position = if is_next { self.next } else { self.position(id) };
        let known = &mut self.stacks[position];
        self.next = position + 1;
        known.upgrade().unwrap_or_else(|| {
            let stack = make();
            // The frames are in the processor's cache now, and will not be later.
            stack.location();
            *known = Arc::downgrade(&stack);
            stack
        })
    }

    fn position(&mut self, id: u64) -> usize {
        self.stacks.get_index_of(&id).unwrap_or_else(|| self.stacks.insert_full(id, Weak::new()).0)
    }

    /// The frames at `address`: from `stored`, the symbols that a file gives for it, or else from the symbolizer.
    pub(crate) fn call(&mut self, address: u64, module: Option<&Arc<Module>>, stored: Vec<Symbol>) -> Call {
        if stored.is_empty() {
            self.calls.resolve(&mut self.symbolizer, address, module)
        } else {
            self.calls.frames(address, module, stored, &mut || None)
        }
    }
}
