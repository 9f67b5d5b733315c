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
        BadShared(calls: usize) => InvalidData, "a stack shares {calls} calls with one that has fewer";
        TooManyFrames => InvalidData, "the stacks have more than {MAX_FRAMES} frames in all";
    }
}

pub(super) struct StackReader<'a> {
    pub(super) program: Arc<Program>,
    symbols: &'a mut SymbolStore,
    /// The calls of the last stack, outermost first. Each has the hash and the number of frames up to there.
    calls: Vec<(&'a Call, u64, usize)>,
    /// How many frames the stacks so far have.
    frames: usize,
}

impl<'a> StackReader<'a> {
    pub(super) fn new(_: &RecursionGuard, program: Program, symbols: &'a mut SymbolStore) -> Self {
        Self { program: symbols.set_program(program), symbols, calls: Vec::new(), frames: 0 }
    }

    /// The stack of the calls with these `ids`, innermost first, and then of the `shared` outermost calls of the last stack.
    /// `call` gives the file's call for an id.
    pub(super) fn stack(
        &mut self,
        source: Source,
        ids: &[u64],
        shared: usize,
        call: impl Fn(u64) -> Option<&'a Call>,
    ) -> Result<Arc<Stack>, StackError> {
        if shared > self.calls.len() {
            return Err(StackError::BadShared(shared));
        }
        self.calls.truncate(shared);
        let (mut hash, mut frames) = self.calls.last().map_or((0, 0), |&(_, hash, frames)| (hash, frames));
        for &id in ids.iter().rev() {
            let call = call(id).ok_or(StackError::UnknownCall(id))?;
            (hash, frames) = (Stack::hash_of_calls(hash, call), frames.saturating_add(call.len()));
            self.calls.push((call, hash, frames));
        }
        self.frames = self.frames.saturating_add(frames);
        if self.frames > MAX_FRAMES {
            return Err(StackError::TooManyFrames);
        }
        let make = || Stack::stored(&self.program, source, &Vec::from_iter(self.calls.iter().rev().map(|it| it.0)));
        Ok(self.symbols.stack(hash ^ source as u64, &make))
    }
}
