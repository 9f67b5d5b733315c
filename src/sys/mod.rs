//! All talk with the operating system.
//!
//! Each platform file offers the same functions. Those that the engine calls
//! from inside the allocator never use the global allocator; the others say so.

#[cfg(all(target_os = "linux", not(miri)))]
mod linux;
#[cfg(all(target_os = "linux", not(miri)))]
pub(crate) use linux::*;

#[cfg(all(target_os = "linux", not(miri)))]
pub(crate) mod elf;
#[cfg(all(target_os = "linux", not(miri)))]
pub(crate) use elf::{data_of_modules, modules, pause_module_search, pin_this_library, resume_module_search};

#[cfg(all(target_os = "linux", not(miri)))]
mod peek;
#[cfg(all(target_os = "linux", not(miri)))]
pub(crate) use peek::*;

#[cfg(not(all(target_os = "linux", not(miri))))]
mod portable;
#[cfg(not(all(target_os = "linux", not(miri))))]
pub(crate) use portable::*;

#[cfg(feature = "record")]
mod cgroup;
#[cfg(feature = "record")]
mod signal;
#[cfg(feature = "record")]
pub(crate) use cgroup::memory_limit;
#[cfg(feature = "record")]
pub(crate) use signal::{SignalCount, signal_number};

mod file;
mod process;
#[allow(unused_imports, reason = "only some features write files")]
pub(crate) use file::{about_file, replace_file};
pub(crate) use process::*;

use std::ops::Range;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex, poisoned or not: a panic in a user's callback leaves nothing of ours half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The alignment that [`map`] promises.
pub(crate) const PAGE: usize = 4096;

/// A thread's name as the operating system keeps it, padded with zeros.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ThreadName([u8; 16]);

impl ThreadName {
    /// The name as text, if there is one. Allocates.
    pub(crate) fn text(&self) -> Option<String> {
        let name = self.0.split(|&byte| byte == 0).next()?;
        (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned())
    }
}

/// A loaded executable or shared library.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub struct Module {
    pub path: String,
    /// In hexadecimal.
    pub build_id: Option<String>,
    /// The addresses of its code.
    pub code: Range<u64>,
    /// Where in the file the first of those is.
    pub file_offset: u64,
    /// What the loader added to the addresses in the file.
    pub bias: u64,
}

/// How much of the process is in physical memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Resident {
    pub(crate) total: u64,
    /// The part that no file backs: heaps and stacks, but not code.
    pub(crate) anonymous: u64,
}

/// Where a module keeps its variables.
pub(crate) struct DataOfModule {
    /// For the program, one that opens even after the file has been replaced.
    pub(crate) path: String,
    /// Whether heaptally is in it.
    pub(crate) is_ours: bool,
    pub(crate) bias: usize,
    pub(crate) writable: Vec<Range<usize>>,
    /// Those of the calling thread.
    pub(crate) thread_locals: Option<Range<usize>>,
}

/// What a function's registers hold. The stack pointer is zero if they cannot be read.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pub(crate) stack_pointer: usize,
    pub(crate) registers: [usize; 11],
}

/// Equal at two moments only if the thread has not run in between, or runs at both.
#[derive(PartialEq)]
pub(crate) struct ThreadState {
    /// Known only while it is blocked.
    pub(crate) stack_pointer: Option<usize>,
    pub(crate) registers: Vec<usize>,
    pub(crate) switches: u64,
}
