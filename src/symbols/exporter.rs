//! Prepares stacks to be written to a file, with or without their symbols.

use std::sync::Arc;

use super::frame::{Call, Frame};
use super::location::UserCrates;
use super::origin::BuildPaths;
use super::process::{self, CapturedCalls};
use super::stack::{Program, Stack};
use crate::engine::RecursionGuard;

/// Whether what is written has function names and lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Symbols {
    /// Resolve them in this process, which loads tens of megabytes of debug information.
    Resolve,
    /// Write addresses and build ids, for the `heaptally` command or `pprof` to
    /// resolve later. That works on Linux; elsewhere this is `Resolve`.
    Later,
}

/// The function that finds this process's symbols, or `None` to leave them for later. Writers take this in place of
/// [`Symbols`], so that a program that never asks for symbols does not link the code that reads debug information.
pub(crate) type Resolve = Option<fn(&RecursionGuard, &[u64]) -> Vec<Call>>;

impl Symbols {
    #[inline]
    pub(crate) fn resolver(self) -> Resolve {
        // A later reader needs the list of loaded modules, which is known only on Linux.
        (self == Self::Resolve || !cfg!(all(target_os = "linux", not(miri)))).then_some(process::resolve)
    }
}

pub(crate) struct StackExporter<'a> {
    guard: &'a RecursionGuard,
    pub(crate) program: Arc<Program>,
    resolve: Resolve,
    /// Used if the symbols are left for later. It finds each address's module, and nothing more.
    unresolved: CapturedCalls,
}

impl<'a> StackExporter<'a> {
    /// An exporter for the stacks of a `stored` program, or else for those of this process.
    pub(crate) fn new(guard: &'a RecursionGuard, stored: Option<Arc<Program>>, resolve: Resolve) -> Self {
        let unresolved = CapturedCalls::new(guard);
        let program = stored.unwrap_or_else(|| {
            let (paths, crates) = (BuildPaths::current(guard), UserCrates::current(guard));
            Arc::new(Program { paths, crates, modules: unresolved.modules.all() })
        });
        Self { guard, resolve, unresolved, program }
    }

    /// The same stack in stored form, which no longer depends on this process.
    pub(crate) fn export(&mut self, stack: &Arc<Stack>) -> Arc<Stack> {
        let calls = match self.resolve {
            _ if stack.stored.is_some() => return stack.clone(),
            None => self.unresolved.get(self.guard, &stack.addresses, &mut Frame::unresolved),
            Some(resolve) => resolve(self.guard, &stack.addresses),
        };
        Stack::stored(&self.program, stack.source, &Vec::from_iter(&calls))
    }
}
