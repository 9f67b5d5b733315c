//! Turns addresses into frames, once each.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use super::Frame;
use super::frame::FrameData;
use super::origin::Home;
use crate::engine;
use crate::sys::{self, Module};

/// Locked only inside `without_fork`, so a forked child finds it free.
static SYMBOLS: Mutex<Option<Symbols>> = Mutex::new(None);
static CACHE_BYTES: AtomicI64 = AtomicI64::new(0);

struct Symbols {
    home: Home,
    modules: Vec<(Module, Arc<str>)>,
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
        Self { home: Home::find(), modules: Vec::new(), frames: BTreeMap::new() }
    }

    /// The module that holds `address`, and the address in its file.
    fn place(&mut self, address: u64) -> (Option<Arc<str>>, u64) {
        if !self.modules.iter().any(|(module, _)| module.range.contains(&address)) {
            let with_name = |module: Module| {
                let name = Arc::from(module.path.to_string_lossy());
                (module, name)
            };
            self.modules = sys::modules().into_iter().map(with_name).collect();
        }
        match self.modules.iter().find(|(module, _)| module.range.contains(&address)) {
            Some((module, name)) => (Some(name.clone()), address.wrapping_sub(module.bias)),
            None => (None, address),
        }
    }

    fn learn(&mut self, address: u64) {
        let mut found: Vec<(Option<String>, Option<String>, Option<u32>)> = Vec::new();
        backtrace::resolve(address as usize as *mut c_void, |symbol| {
            found.push((
                symbol.name().map(|name| format!("{name:#}")),
                symbol.filename().map(|file| file.to_string_lossy().into_owned()),
                symbol.lineno().filter(|&line| line != 0),
            ));
        });
        if found.is_empty() {
            found.push((None, None, None));
        }
        // A return address is the one after the call.
        let (module, offset) = self.place(address.wrapping_sub(1));
        let outermost = found.len() - 1;
        let frames = found.into_iter().enumerate().map(|(index, (function, file, line))| {
            let (origin, file_prefix) = self.home.classify(function.as_deref(), file.as_deref());
            let (module, inlined) = (module.clone(), index < outermost);
            Frame(Arc::new(FrameData { function, file, file_prefix, line, module, offset, inlined, origin }))
        });
        self.frames.insert(address, frames.collect());
    }
}
