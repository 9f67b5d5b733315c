//! Builds the stacks of a file that is being read, from the calls that the file lists.

use std::sync::Arc;

use crate::engine::RecursionGuard;
use crate::error::error_type;
use crate::symbols::{Call, Program, Stack};

/// The most frames that all the stacks of one file may have together, inlined ones included.
const MAX_FRAMES: usize = 50_000_000;

error_type! {
    StackError {
        UnknownCall(id: u64) => InvalidData, "a stack has the unknown location {id}";
        TooManyFrames => InvalidData, "the stacks have more than {MAX_FRAMES} frames in all";
    }
}

/// A file's calls, by the id that its stacks use for them.
pub(super) type Calls = std::collections::HashMap<u64, Call>;

pub(super) struct StackReader {
    pub(super) program: Arc<Program>,
    calls: Calls,
    /// How many frames the stacks so far have.
    frames: usize,
}

impl StackReader {
    pub(super) fn new(_: &RecursionGuard, program: Program, calls: Calls) -> Self {
        Self { program: Arc::new(program), calls, frames: 0 }
    }

    pub(super) fn stack(&mut self, ids: &[u64]) -> Result<Arc<Stack>, StackError> {
        let call = |id: &u64| {
            let call = self.calls.get(id).ok_or(StackError::UnknownCall(*id))?;
            self.frames += call.len();
            if self.frames > MAX_FRAMES { Err(StackError::TooManyFrames) } else { Ok(call.clone()) }
        };
        Ok(Stack::stored(&self.program, ids.iter().map(call).collect::<Result<_, _>>()?))
    }
}
