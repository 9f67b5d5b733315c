//! Leaves an exiting thread's name where it can be found for as long as the thread's stack is mapped.
//!
//! The C library puts a thread's thread-locals at the top of its stack, and keeps that until the thread is joined. So a
//! thread-local is all that is needed, and no table grows with the number of threads.

use std::cell::Cell;
use std::ops::Range;

use crate::sys::{self, ThreadName};

const MAGIC: usize = 0x6570_6974;
const WORD: usize = size_of::<usize>();
/// The control block starts within this many bytes of the top of the stack.
const SEARCHED_BYTES: usize = 8 << 10;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Epitaph {
    /// This value's own address, mixed with `MAGIC`.
    mark: usize,
    name: ThreadName,
}

thread_local! {
    static EPITAPH: Cell<Epitaph> = const { Cell::new(Epitaph { mark: 0, name: ThreadName([0; 16]) }) };
}

impl Epitaph {
    pub(super) fn write(name: ThreadName) {
        EPITAPH.with(|place| place.set(Self { mark: place.as_ptr().addr() ^ MAGIC, name }));
    }

    /// The name of the thread that has exited on this `stack`. `read` copies memory. Allocates.
    pub(crate) fn find(stack: Range<usize>, read: &dyn Fn(usize, &mut [u8]) -> bool) -> Option<ThreadName> {
        // Every thread has its epitaph at the same distance from its control block.
        let below = sys::thread_control_block().saturating_sub(EPITAPH.with(|place| place.as_ptr().addr()));
        let end = stack.end.checked_sub(below.saturating_sub(size_of::<Self>()))?;
        let start = end.saturating_sub(SEARCHED_BYTES).max(stack.start);
        let mut bytes = vec![0; end.checked_sub(start)?];
        read(start, &mut bytes).then_some(())?;
        let is_mark = |&at: &usize| bytes[at..at + WORD] == ((start + at) ^ MAGIC).to_ne_bytes();
        let at = (0..=bytes.len().checked_sub(size_of::<Self>())?).step_by(WORD).find(is_mark)?;
        Some(ThreadName(*bytes[at + WORD..].first_chunk()?))
    }
}
