//! Turns addresses into frames, once each.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use super::Frame;
use super::frame::Symbol;
use super::origin::{Classifier, Home};
use crate::engine;
use crate::sys::{self, Module};

/// Locked only inside `without_fork`, so a forked child finds it free.
static SYMBOLS: Mutex<Option<Symbols>> = Mutex::new(None);
static CACHE_BYTES: AtomicI64 = AtomicI64::new(0);

struct Symbols {
    classifier: Classifier,
    modules: Vec<Arc<Module>>,
    frames: BTreeMap<u64, Box<[Frame]>>,
}

/// The memory that resolving has left allocated, here and in the `backtrace` crate.
pub(super) fn cache_bytes() -> u64 {
    CACHE_BYTES.load(Ordering::Relaxed).max(0) as u64
}

/// The frames for some return addresses, innermost first. Call it inside `own`.
pub(super) fn resolve(addresses: &[u64]) -> Vec<Frame> {
    engine::without_fork(|| {
        let mut symbols = sys::lock(&SYMBOLS);
        let mut frames = Vec::new();
        for &address in addresses {
            if !symbols.as_ref().is_some_and(|symbols| symbols.frames.contains_key(&address)) {
                let ((), grown) = engine::own_measured(|| symbols.get_or_insert_with(Symbols::new).learn(address));
                CACHE_BYTES.fetch_add(grown, Ordering::Relaxed);
            }
            frames.extend(symbols.iter().flat_map(|symbols| symbols.frames[&address].iter().cloned()));
        }
        frames
    })
}

impl Symbols {
    fn new() -> Self {
        Self { classifier: Classifier::new(Home::find()), modules: Vec::new(), frames: BTreeMap::new() }
    }

    fn learn(&mut self, address: u64) {
        let mut found = Vec::new();
        backtrace::resolve(address as usize as *mut c_void, |symbol| {
            found.push(Symbol {
                function: symbol.name().map(|name| format!("{name:#}")),
                file: symbol.filename().map(|file| file.to_string_lossy().into_owned()),
                line: symbol.lineno().filter(|&line| line != 0),
            });
        });
        let call = call_before(address);
        if module_of(&self.modules, call).is_none() {
            self.modules = sys::modules().into_iter().map(Arc::new).collect();
        }
        self.frames.insert(address, Frame::all_at(call, module_of(&self.modules, call), found, &mut self.classifier));
    }
}

/// An address within the call that returns to `address`.
pub(crate) fn call_before(address: u64) -> u64 {
    address.wrapping_sub(1)
}

pub(crate) fn module_of(modules: &[Arc<Module>], address: u64) -> Option<&Arc<Module>> {
    modules.iter().find(|module| module.code.contains(&address))
}
