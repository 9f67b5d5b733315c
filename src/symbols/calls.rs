//! Turns addresses into frames, each address once. The running process does so, and each reader of recordings.

use std::collections::HashMap;
use std::sync::Arc;

use super::frame::{Call, Frame};
use super::names;
use super::origin::{BuildPaths, Classifier, Origin};
use super::symbol::Symbol;
use crate::sys::Module;

/// A source of function names and lines, for addresses that were stored without them. `()` is one that has none.
pub trait Symbolizer {
    /// The functions at `address`, innermost first, or none if they are unknown.
    /// The address is that in the recorded process: subtract [`Module::bias`] for the one in the module's file.
    fn symbols(&mut self, module: Option<&Module>, address: u64) -> Vec<Symbol>;

    /// The demangled name that the module's symbol table has for `address`. It completes the names of a build that
    /// has only line tables.
    fn table_name(&mut self, _module: Option<&Module>, _address: u64) -> Option<String> {
        None
    }

    /// The file that has the module's debug information, or at least its symbol table. Owners are named from it.
    fn debug_file(&mut self, _module: &Module) -> Option<std::path::PathBuf> {
        None
    }
}

impl Symbolizer for () {
    fn symbols(&mut self, _: Option<&Module>, _: u64) -> Vec<Symbol> {
        Vec::new()
    }
}

/// The calls that have been resolved, for one program.
#[derive(Default)]
pub(super) struct Calls {
    pub(super) classifier: Classifier,
    known: HashMap<u64, Call>,
}

impl Calls {
    pub(super) fn new(paths: BuildPaths) -> Self {
        Self { classifier: Classifier::new(paths), known: HashMap::new() }
    }

    /// The frames at `address`, which is in `module`.
    pub(super) fn resolve<S: Symbolizer + ?Sized>(
        &mut self,
        source: &mut S,
        address: u64,
        module: Option<&Arc<Module>>,
    ) -> Call {
        if let Some(known) = self.known.get(&address).filter(|call| call[0].0.module.as_ref() == module) {
            return known.clone();
        }
        let symbols = source.symbols(module.map(Arc::as_ref), address);
        let call = self.frames(address, module, symbols, &mut || source.table_name(module.map(Arc::as_ref), address));
        self.known.insert(address, call.clone());
        call
    }

    /// The frames for `symbols`. `table_name` gives the symbol table's name for the address.
    pub(super) fn frames(
        &mut self,
        address: u64,
        module: Option<&Arc<Module>>,
        mut symbols: Vec<Symbol>,
        table_name: &mut dyn FnMut() -> Option<String>,
    ) -> Call {
        if symbols.is_empty() {
            symbols.push(Symbol::default());
        }
        let is_users = &mut |symbol: &Symbol| {
            matches!(self.classifier.classify(symbol).0, Origin::RootPackage | Origin::Workspace)
        };
        names::complete(&mut symbols, table_name, is_users);
        Frame::all_at(address, module, symbols, &mut self.classifier)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Names each address after its module, and counts the questions.
    struct Counting(usize);

    impl Symbolizer for Counting {
        fn symbols(&mut self, module: Option<&Module>, _: u64) -> Vec<Symbol> {
            self.0 += 1;
            vec![Symbol { function: module.map(|module| module.path.clone()), ..Symbol::default() }]
        }
    }

    #[test]
    fn an_address_is_looked_up_once_and_again_for_another_module() {
        let (mut calls, mut source) = (Calls::default(), Counting(0));
        let names = ["a", "a", "b"].map(|path| {
            let module = Arc::new(Module { path: path.to_owned(), ..Module::default() });
            calls.resolve(&mut source, 7, Some(&module))[0].function().unwrap().to_owned()
        });
        assert_eq!((names, source.0), (["a", "a", "b"].map(String::from), 2));
    }
}
