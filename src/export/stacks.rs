//! Builds the stacks of a file that is being read, from the calls that the file lists.

use std::sync::Arc;

use crate::engine::{RecursionGuard, Source};
use crate::error::error_type;
use crate::symbols::{Call, Program, Stack, SymbolStore};

/// The most frames that all the stacks of one file may have together, inlined ones included.
const MAX_FRAMES: usize = 50_000_000;

error_type! {
    StackError {
        UnknownCall(id: u64) => InvalidData, "a stack has the unknown location {id}";
        TooManyFrames => InvalidData, "the stacks have more than {MAX_FRAMES} frames in all";
    }
}

pub(super) struct StackReader<'a> {
    pub(super) program: Arc<Program>,
    symbols: &'a mut SymbolStore,
    /// How many frames the stacks so far have.
    frames: usize,
}

impl<'a> StackReader<'a> {
    pub(super) fn new(_: &RecursionGuard, program: Program, symbols: &'a mut SymbolStore) -> Self {
        Self { program: Arc::new(program), symbols, frames: 0 }
    }

    /// `call` gives the file's call for one of the `ids`.
    pub(super) fn stack<'c>(
        &mut self,
        source: Source,
        ids: &[u64],
        call: impl Fn(u64) -> Option<&'c Call>,
    ) -> Result<Arc<Stack>, StackError> {
        let mut calls = Vec::with_capacity(ids.len());
        for &id in ids {
            calls.push(call(id).ok_or(StackError::UnknownCall(id))?);
        }
        self.frames = calls.iter().fold(self.frames, |sum, call| sum.saturating_add(call.len()));
        if self.frames > MAX_FRAMES {
            Err(StackError::TooManyFrames)
        } else {
            Ok(self.symbols.stack(&self.program, source, &calls))
        }
    }
}
