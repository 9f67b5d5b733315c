//! The fallback for platforms other than Linux. It uses only the standard library, and answers "unknown" where
//! that cannot tell.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use super::{Mapping, Module, ModuleData, PAGE, PageCount, Registers, ResidentSize, ThreadName, ThreadState};
use crate::error::error_type;

error_type! { PlatformError { NotLinux => Unsupported, "only Linux is supported"; } }

/// Takes `len` bytes from the system allocator.
pub(crate) fn map(len: usize) -> Option<NonNull<u8>> {
    let layout = Layout::from_size_align(len.max(1), PAGE).ok()?;
    // SAFETY: the layout's size is not zero.
    NonNull::new(unsafe { System.alloc(layout) })
}

/// Gives memory back.
///
/// # Safety
/// `start` and `len` are those of one [`map`] call, and the memory is not used again.
pub(crate) unsafe fn unmap(start: *mut u8, len: usize) {
    // SAFETY: `map` made this layout and allocated `start` with it.
    unsafe { System.dealloc(start, Layout::from_size_align_unchecked(len.max(1), PAGE)) }
}

pub(crate) fn keep_sparse<T>(_table: &'static T) {}

/// Nanoseconds on a clock that never goes back.
pub(crate) fn now() -> u64 {
    static START: OnceLock<Instant> = OnceLock::new();
    START.get_or_init(Instant::now).elapsed().as_nanos() as u64
}

pub(crate) fn quick_now() -> u64 {
    now()
}

/// A number for the calling thread, counted from 1.
pub(crate) fn thread_id() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    thread_local!(static ID: Cell<u32> = const { Cell::new(0) });
    if ID.get() == 0 {
        ID.set(NEXT.fetch_add(1, Ordering::Relaxed));
    }
    ID.get()
}

pub(crate) fn nap() {
    std::thread::sleep(std::time::Duration::from_micros(50));
}

pub(crate) fn current_thread_name() -> ThreadName {
    ThreadName::default()
}

pub(crate) fn set_thread_name(_name: &std::ffi::CStr) {}

pub(crate) fn thread_name(_id: u32) -> Option<String> {
    None
}

pub(crate) fn is_busy(_id: u32) -> bool {
    false
}

pub(crate) fn thread_ids() -> Option<Vec<u32>> {
    None
}

/// Arranges for `hook` to run when this thread exits. Returns false if that failed.
pub(crate) fn at_thread_exit(hook: fn()) -> bool {
    struct Exit(Cell<Option<fn()>>);
    impl Drop for Exit {
        fn drop(&mut self) {
            if let Some(hook) = self.0.get() {
                hook();
            }
        }
    }
    // Since Rust 1.93, registering a destructor does not use the global allocator.
    thread_local!(static EXIT: Exit = const { Exit(Cell::new(None)) });
    EXIT.try_with(|exit| exit.0.set(Some(hook))).is_ok()
}

pub(crate) fn resident() -> Option<ResidentSize> {
    None
}

pub(crate) fn program_paths() -> (String, String) {
    let path = std::env::current_exe().unwrap_or_default().to_string_lossy().into_owned();
    (path.clone(), path)
}

pub(crate) fn modules() -> Vec<(Module, u64)> {
    Vec::new()
}

pub(crate) fn real_arguments() -> Vec<std::ffi::OsString> {
    Vec::new()
}

#[cfg(feature = "record-lean")]
pub(crate) fn thread_time() -> std::time::Duration {
    std::time::Duration::ZERO
}

pub(crate) fn pin_this_library() {}

pub(crate) fn pause_module_search() {}

pub(crate) fn resume_module_search(_in_child: bool) {}

pub(crate) fn is_privileged() -> bool {
    #[cfg(all(unix, not(miri)))]
    // SAFETY: these calls only return numbers.
    return unsafe { libc::geteuid() != libc::getuid() || libc::getegid() != libc::getgid() };
    #[cfg(not(all(unix, not(miri))))]
    false
}

pub(crate) fn module_data() -> Vec<ModuleData> {
    Vec::new()
}

pub(crate) fn read_words(_address: usize, _words: &mut [usize]) -> io::Result<usize> {
    Err(PlatformError::NotLinux.into())
}

/// Keeps the pages and returns false, since there is no portable way to give them back.
///
/// # Safety
/// None is needed here. The signature is that of the Linux version.
pub(crate) unsafe fn purge(_block: *mut u8, _size: usize) -> bool {
    false
}

pub(crate) fn has_room_below(_pointer: usize, _bytes: usize) -> bool {
    false
}

pub(crate) fn thread_control_block() -> usize {
    0
}

pub(crate) fn thread_state(_id: u32) -> Option<ThreadState> {
    None
}

pub(crate) fn all_mappings() -> Vec<Mapping> {
    Vec::new()
}

#[allow(dead_code, reason = "only some backends ask")]
pub(crate) fn resident_within(_range: Range<usize>) -> u64 {
    0
}

/// There is no value of this type, since the platform does not tell which pages are resident.
pub(crate) enum Pages {}

impl Pages {
    pub(crate) fn open() -> Option<Self> {
        None
    }

    pub(crate) fn has_pagemap(&self) -> bool {
        match *self {}
    }

    pub(crate) fn page_size(&self) -> usize {
        match *self {}
    }

    pub(crate) fn count(&mut self, _range: Range<usize>, _mapping_end: usize) -> PageCount {
        match *self {}
    }

    pub(crate) fn read(&self, _address: usize, _bytes: &mut [u8]) -> bool {
        match *self {}
    }
}

pub(crate) fn gives_huge_pages(_is_asked: bool) -> bool {
    false
}

impl Registers {
    pub(crate) fn here() -> Self {
        Self { stack_pointer: 0, registers: [0; 11] }
    }
}
