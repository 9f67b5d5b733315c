//! The store of resolved addresses. The running process has one, and so has each reader of recordings.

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
}

impl Symbolizer for () {
    fn symbols(&mut self, _: Option<&Module>, _: u64) -> Vec<Symbol> {
        Vec::new()
    }
}

/// Turns addresses into [`Frame`]s, and asks its [`Symbolizer`] about each address only once.
/// Use one store for all the snapshots of a recording.
pub struct SymbolStore<S: ?Sized = dyn Symbolizer> {
    classifier: Classifier,
    pub(super) calls: HashMap<u64, Call>,
    /// Where the symbols come from.
    pub symbolizer: S,
}

impl<S: Symbolizer> SymbolStore<S> {
    /// An empty store. `SymbolStore::new(())` keeps the symbols that a file has, and adds none.
    pub fn new(symbolizer: S) -> Self {
        Self { classifier: Classifier::default(), calls: HashMap::new(), symbolizer }
    }
}

impl<S: Symbolizer + ?Sized> SymbolStore<S> {
    /// Says where the program that the next addresses belong to was built.
    pub(crate) fn set_paths(&mut self, paths: &BuildPaths) {
        if self.classifier.paths != *paths {
            (self.classifier, self.calls) = (Classifier::new(paths.clone()), HashMap::new());
        }
    }

    /// The frames at `address`: from `stored`, the symbols that a file gives for it, or else from the symbolizer.
    pub(crate) fn call(&mut self, address: u64, module: Option<&Arc<Module>>, stored: Vec<Symbol>) -> Call {
        if !stored.is_empty() {
            return self.frames(address, module, stored, false);
        }
        if let Some(known) = self.calls.get(&address).filter(|call| call[0].0.module.as_ref() == module) {
            return known.clone();
        }
        let symbols = self.symbolizer.symbols(module.map(Arc::as_ref), address);
        let call = self.frames(address, module, symbols, true);
        self.calls.insert(address, call.clone());
        call
    }

    fn frames(
        &mut self,
        address: u64,
        module: Option<&Arc<Module>>,
        mut symbols: Vec<Symbol>,
        asks_table: bool,
    ) -> Call {
        if symbols.is_empty() {
            symbols.push(Symbol::default());
        }
        let Self { classifier, symbolizer, .. } = self;
        names::complete(
            &mut symbols,
            &mut || asks_table.then(|| symbolizer.table_name(module.map(Arc::as_ref), address))?,
            &mut |symbol| matches!(classifier.classify(symbol).0, Origin::RootPackage | Origin::Workspace),
        );
        Frame::all_at(address, module, symbols, classifier)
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
        let mut store = SymbolStore::new(Counting(0));
        let names = ["a", "a", "b"].map(|path| {
            let module = Arc::new(Module { path: path.to_owned(), ..Module::default() });
            store.call(7, Some(&module), Vec::new())[0].function().unwrap().to_owned()
        });
        assert_eq!((names, store.symbolizer.0), (["a", "a", "b"].map(String::from), 2));
    }
}
