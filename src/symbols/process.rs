//! Resolves the running process's own addresses.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use super::frame::Call;
use super::origin::BuildPaths;
use super::store::{SymbolStore, Symbolizer};
use super::symbol::Symbol;
use crate::engine::{self, RecursionGuard};
use crate::sys::symbol_table::{SymbolKind, TableEntry, symbol_table};
use crate::sys::{self, Module};

/// Locked only inside `without_fork`, so a forked child finds it unlocked.
static PROCESS: Mutex<Option<Resolver<DebugInfo>>> = Mutex::new(None);

/// The memory that resolving has left allocated, in the store and in the `backtrace` crate's caches.
pub(crate) static CACHE_BYTES: AtomicI64 = AtomicI64::new(0);

/// Reads the process's debug information through the `backtrace` crate.
#[derive(Default)]
struct DebugInfo {
    /// The functions in each module's symbol table, by the module's path.
    tables: HashMap<String, Vec<TableEntry>>,
}

impl Symbolizer for DebugInfo {
    fn symbols(&mut self, _: Option<&Module>, address: u64) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        // The crate expects a return address, and subtracts one itself.
        backtrace::resolve(address.wrapping_add(1) as usize as *mut c_void, |symbol| {
            symbols.push(Symbol {
                function: symbol.name().map(|name| format!("{name:#}")),
                file: symbol.filename().map(|file| file.to_string_lossy().into_owned()),
                line: symbol.lineno().filter(|&line| line != 0),
            });
        });
        symbols
    }

    fn table_name(&mut self, module: Option<&Module>, address: u64) -> Option<String> {
        let Module { path, bias, .. } = module?;
        let read = || symbol_table(path, SymbolKind::Function).unwrap_or_default();
        let (table, place) =
            (self.tables.entry(path.clone()).or_insert_with(read), address.wrapping_sub(*bias) as usize);
        let entry = table[..table.partition_point(|entry| entry.place.start <= place)].last()?;
        entry.place.contains(&place).then(|| entry.demangled())?
    }
}

/// A store for this process, with the list of its modules.
pub(super) struct Resolver<S> {
    store: SymbolStore<S>,
    modules: Vec<Arc<Module>>,
}

impl<S: Symbolizer> Resolver<S> {
    pub(super) fn new(guard: &RecursionGuard, symbolizer: S, modules: Vec<Arc<Module>>) -> Self {
        let mut store = SymbolStore::new(symbolizer);
        store.set_paths(&BuildPaths::current(guard));
        Self { store, modules }
    }

    fn module_of(&self, address: u64) -> Option<Arc<Module>> {
        self.modules.iter().find(|module| module.code.contains(&address)).cloned()
    }

    /// The call that returns to `address`. One byte back is inside the call instruction, and so on the caller's line.
    pub(super) fn call_before(&mut self, address: u64) -> Call {
        let address = address.wrapping_sub(1);
        let known = self.store.calls.get(&address).cloned();
        known.unwrap_or_else(|| self.store.call(address, self.module_of(address).as_ref(), Vec::new()))
    }
}

/// The calls for some return addresses, with their symbols.
pub(super) fn resolve(guard: &RecursionGuard, addresses: &[u64]) -> Vec<Call> {
    let mut calls = Vec::with_capacity(addresses.len());
    engine::without_fork(|| {
        let (mut process, before) = (sys::lock(&PROCESS), guard.net_bytes());
        let resolver = process.get_or_insert_with(|| Resolver::new(guard, DebugInfo::default(), Vec::new()));
        for &address in addresses {
            let call = address.wrapping_sub(1);
            // The address may be in a library that was loaded since the list was read.
            if !resolver.store.calls.contains_key(&call) && resolver.module_of(call).is_none() {
                resolver.modules = sys::modules().into_iter().map(Arc::new).collect();
            }
            calls.push(resolver.call_before(address));
        }
        CACHE_BYTES.fetch_add(guard.net_bytes() - before, Ordering::Relaxed);
    });
    calls
}
