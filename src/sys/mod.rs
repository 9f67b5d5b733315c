//! All talk with the operating system.
//!
//! `linux` and `portable` offer the same functions. A function or file whose comment says "Allocates" uses the
//! global allocator. No other does, so the engine may call the others from inside the allocator.

pub(crate) mod cgroup;
#[cfg(any(feature = "bench", feature = "record-lean"))]
pub(crate) mod file;
#[cfg(feature = "record-lean")]
pub(crate) mod file_lock;
#[cfg(all(target_os = "linux", not(miri)))]
mod linux;
mod mapping;
#[cfg(not(all(target_os = "linux", not(miri))))]
mod portable;
mod process;
#[cfg(feature = "record-lean")]
pub(crate) mod signal;
pub(crate) mod symbol_table;

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

#[cfg(all(target_os = "linux", not(miri)))]
pub(crate) use linux::*;
pub(crate) use mapping::Mapping;
#[cfg(not(all(target_os = "linux", not(miri))))]
pub(crate) use portable::*;
pub(crate) use process::*;

/// The kind of ELF file that this process is made of.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
pub(crate) type ElfHeader = object::elf::FileHeader64<object::NativeEndian>;
#[cfg(all(target_os = "linux", target_pointer_width = "32"))]
pub(crate) type ElfHeader = object::elf::FileHeader32<object::NativeEndian>;

/// Locks a mutex and ignores poisoning, since a panic in a user's callback never leaves our state half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The bits of a captured return address that are no part of the address. The fast unwinder keeps the tag of the
/// address's module there, if that module can be unloaded.
pub(crate) const TAG_BITS: u64 = 0xffff << 48;

/// Calls its argument with the address and usable size of each of an allocator's blocks, and returns whether it could.
/// Only a process with one thread may call it.
pub(crate) type BlockLister = unsafe fn(&mut dyn FnMut(usize, usize)) -> bool;

/// The alignment that [`map`] promises.
pub(crate) const PAGE: usize = 4096;

/// More than the size of the C library's thread control block, which holds the values of the first pthread keys.
pub(crate) const CONTROL_BLOCK_BYTES: usize = 2560;

/// A thread's name as the operating system keeps it, padded with zeros.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ThreadName(pub(crate) [u8; 16]);

impl ThreadName {
    /// The name as text, if there is one. Allocates.
    pub(crate) fn text(&self) -> Option<String> {
        let name = self.0.split(|&byte| byte == 0).next()?;
        (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned())
    }
}

/// A loaded executable or shared library.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Module {
    /// The file that it was loaded from.
    pub path: String,
    /// The GNU build id, in hexadecimal.
    pub build_id: Option<String>,
    /// The addresses of its code in memory.
    pub code: Range<u64>,
    /// The offset in the file of the first byte of `code`.
    pub file_offset: u64,
    /// What the loader added to the addresses in the file.
    pub bias: u64,
}

/// How much of the process is in physical memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ResidentSize {
    pub(crate) total: u64,
    /// The part that no file backs: heaps and stacks, but not code.
    pub(crate) anonymous: u64,
}

/// The resident bytes of a range of addresses.
#[derive(Clone, Copy, Default)]
pub(crate) struct PageCount {
    /// In pages that are mapped only here.
    pub(crate) exclusive: u64,
    pub(crate) shared: u64,
    /// Of those two, in pages that are not a file's.
    pub(crate) anonymous: u64,
}

impl PageCount {
    pub(crate) fn bytes(self) -> u64 {
        self.exclusive + self.shared
    }
}

/// Where a module keeps its variables.
pub(crate) struct ModuleData {
    /// A path to the module's file. For the executable it is `/proc/self/exe`, which opens even after the file
    /// has been replaced.
    pub(crate) path: String,
    /// Whether this module contains heaptally.
    pub(crate) is_ours: bool,
    pub(crate) bias: usize,
    /// The segments that hold its statics.
    pub(crate) writable: Vec<Range<usize>>,
    /// The calling thread's copy of the module's thread-locals.
    pub(crate) thread_locals: Option<Range<usize>>,
}

/// A function's stack pointer and callee-saved registers. The stack pointer is zero on a processor where we
/// cannot read them.
#[derive(Clone, Copy)]
pub(crate) struct Registers {
    pub(crate) stack_pointer: usize,
    pub(crate) registers: [usize; 11],
}

/// What a thread is doing. Two readings are equal only if the thread did not run between them, or was running at
/// both.
#[derive(PartialEq)]
pub(crate) struct ThreadState {
    /// Known only while the thread is blocked.
    pub(crate) stack_pointer: Option<usize>,
    pub(crate) registers: Vec<usize>,
    /// How many context switches the thread has had.
    pub(crate) switches: u64,
}
