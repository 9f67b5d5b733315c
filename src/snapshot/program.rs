//! The code behind a set of stacks, as a value that can be stored and read back.

#![cfg_attr(not(all(feature = "json", feature = "pprof")), allow(dead_code))]

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use super::origin::{Classifier, Crates, Home};
use super::symbols::{self, call_before, module_of};
use super::{Frame, Stack, Symbol};
use crate::sys::{self, Module};

/// The most frames that all the stacks of one file may have, inlined ones included.
const MOST_FRAMES: usize = 50_000_000;

/// Whether what is written has function names and lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Symbols {
    /// Resolve them in this process, which takes tens of megabytes for good.
    Resolve,
    /// Write addresses and build ids, for the `heaptally` command or `pprof` to
    /// resolve later. That works on Linux; elsewhere this is `Resolve`.
    Later,
}

/// Finds the symbols of a call that was stored without any, from its module and its address in memory.
#[doc(hidden)]
pub type Resolve<'a> = &'a mut dyn FnMut(&Module, u64) -> Vec<Symbol>;

#[derive(Default)]
pub(crate) struct Program {
    classifier: Classifier,
    pub(crate) crates: Crates,
    /// The program itself comes first.
    pub(crate) modules: Vec<Arc<Module>>,
    /// By return address, or by whatever else a file's stacks are made of.
    calls: HashMap<u64, Box<[Frame]>>,
}

impl Program {
    pub(crate) fn new(home: Home, crates: Crates, modules: Vec<Arc<Module>>) -> Self {
        Self { classifier: Classifier::new(home), crates, modules, calls: HashMap::new() }
    }

    /// As much of this process as `stacks` need.
    pub(super) fn this_process<'a>(stacks: impl Iterator<Item = &'a Arc<Stack>>, symbols: Symbols) -> Self {
        let modules = crate::engine::without_fork(sys::modules).into_iter().map(Arc::new).collect();
        let mut program = Self::new(Home::find(), Crates::find(), modules);
        let resolves = symbols == Symbols::Resolve || program.modules.is_empty();
        let mut seen = std::collections::HashSet::new();
        for &address in stacks.filter(|stack| seen.insert(Arc::as_ptr(stack))).flat_map(|stack| stack.addresses()) {
            program.calls.entry(address).or_insert_with(|| {
                if resolves {
                    return symbols::resolve(&[address]).into();
                }
                let call = call_before(address);
                Frame::all_at(call, module_of(&program.modules, call), Vec::new(), &mut program.classifier)
            });
        }
        program
    }

    pub(crate) fn home(&self) -> &Home {
        &self.classifier.home
    }

    /// Adds the call at `address`, which stacks will name by `key`. Symbols that it lacks come from `resolve`.
    pub(crate) fn add_call(
        &mut self,
        key: u64,
        address: u64,
        module: Option<&Arc<Module>>,
        mut symbols: Vec<Symbol>,
        resolve: Resolve<'_>,
    ) {
        if let Some(module) = module.filter(|_| symbols.is_empty()) {
            symbols = resolve(module, address);
        }
        self.calls.insert(key, Frame::all_at(address, module, symbols, &mut self.classifier));
    }

    pub(crate) fn call(&self, key: u64) -> &[Frame] {
        self.calls.get(&key).map_or(&[], |frames| frames)
    }

    pub(super) fn resolve(&self, keys: &[u64]) -> Vec<Frame> {
        keys.iter().flat_map(|&key| self.call(key)).cloned().collect()
    }

    /// A stack from a file. `frames` counts those of the file's stacks so far.
    pub(crate) fn stack(self: &Arc<Self>, keys: Vec<u64>, frames: &mut usize) -> io::Result<Arc<Stack>> {
        let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
        for key in &keys {
            *frames +=
                self.calls.get(key).ok_or_else(|| invalid(format!("a stack has the unknown location {key}")))?.len();
            if *frames > MOST_FRAMES {
                return Err(invalid(format!("the stacks have more than {MOST_FRAMES} frames in all")));
            }
        }
        Ok(Arc::new(Stack::of(self, keys)))
    }
}
