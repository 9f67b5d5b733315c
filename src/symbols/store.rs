//! What a reader of files keeps, so that a recording's snapshots share their frames and stacks.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use foldhash::fast::FixedState;

use super::calls::{Calls, Symbolizer};
use super::frame::Call;
use super::origin::BuildPaths;
use super::stack::{Program, Stack};
use super::symbol::Symbol;
use crate::engine::Source;
use crate::sys::Module;

/// Turns addresses into [`Frame`](crate::Frame)s, and asks its [`Symbolizer`] about each address only once.
/// Use one store for all the snapshots of a recording.
pub struct SymbolStore<S: ?Sized = dyn Symbolizer> {
    calls: Calls,
    /// The stacks that were read, by their id, so that a recording's snapshots share them.
    stacks: HashMap<u64, Weak<Stack>, FixedState>,
    /// Where the symbols come from.
    pub symbolizer: S,
}

impl<S: Symbolizer> SymbolStore<S> {
    /// An empty store. `SymbolStore::new(())` keeps the symbols that a file has, and adds none.
    pub fn new(symbolizer: S) -> Self {
        Self { calls: Calls::default(), stacks: HashMap::default(), symbolizer }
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

    /// The stack of these calls, innermost first.
    pub(crate) fn stack(&mut self, program: &Arc<Program>, source: Source, calls: &[&Call]) -> Arc<Stack> {
        let known = self.stacks.entry(Stack::id_of(source, calls)).or_default();
        let is_alike = |stack: &Arc<Stack>| {
            stack.stored.as_ref().is_some_and(|(other, _)| {
                other.crates == program.crates && other.modules.first() == program.modules.first()
            })
        };
        known.upgrade().filter(is_alike).unwrap_or_else(|| {
            let stack = Stack::stored(program, source, calls);
            // The frames are in the processor's cache now, and will not be later.
            stack.location();
            *known = Arc::downgrade(&stack);
            stack
        })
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
