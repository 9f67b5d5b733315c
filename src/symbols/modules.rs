//! Finds the module that a captured address was in, even if that module has been unloaded since.

use std::sync::{Arc, Mutex};

use crate::engine::{self, RecursionGuard};
use crate::sys::{self, Module, TAG_BITS};

/// How many modules are remembered.
const MAX_MODULES: usize = 4096;

/// The modules that were loaded at the last look, and then those seen at earlier ones. Each has its tag.
#[derive(Default)]
pub(super) struct Modules(Vec<(Arc<Module>, u64)>);

/// It is locked only while no thread can fork.
static KNOWN: Mutex<Option<Arc<Modules>>> = Mutex::new(None);

impl Modules {
    /// Asks the loader what is loaded now.
    pub(super) fn look(_: &RecursionGuard) -> Arc<Self> {
        engine::without_fork(|| {
            let mut known = sys::lock(&KNOWN);
            let mut earlier = known.as_ref().map(|known| known.0.clone()).unwrap_or_default();
            let share = |(module, tag): (Module, u64)| match earlier.iter().position(|it| *it.0 == module) {
                Some(index) => (earlier.remove(index).0, tag),
                None => (Arc::new(module), tag),
            };
            let mut all: Vec<(Arc<Module>, u64)> = sys::modules().into_iter().map(share).collect();
            all.extend(earlier.into_iter().take(MAX_MODULES));
            known.insert(Arc::new(Self(all))).clone()
        })
    }

    /// The executable comes first.
    pub(super) fn all(&self) -> Vec<Arc<Module>> {
        self.0.iter().map(|(module, _)| module.clone()).collect()
    }

    /// The module of a captured return address, and the address of the call. One byte back is inside the call
    /// instruction, and so on the caller's line.
    pub(super) fn find(&self, captured: u64) -> (Option<&Arc<Module>>, u64) {
        let (tag, call) = (captured & TAG_BITS, (captured & !TAG_BITS).wrapping_sub(1));
        let is_it =
            |(module, own_tag): &&(Arc<Module>, u64)| module.code.contains(&call) && (tag == 0 || tag == *own_tag);
        (self.0.iter().find(is_it).map(|(module, _)| module), call)
    }
}
