//! Linux: maps pages, and reads memory through the kernel, where a bad address cannot cause a fault.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::{fs, io};

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
use libc::mmap;

use super::errno::KeptErrno;
use crate::sys::{Mapping, PAGE, ResidentSize};

/// Some kernels have pages this large.
pub(crate) const LARGEST_PAGE: usize = 64 << 10;

/// Copies words from `address`, and returns how many were there before the first unmapped page.
///
/// The kernel does the reading, so memory that another thread writes, frees or unmaps does no harm.
pub(crate) fn read_words(address: usize, words: &mut [usize]) -> io::Result<usize> {
    let (len, _errno) = (size_of_val(words), KeptErrno::new());
    let ours = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: len };
    let theirs = libc::iovec { iov_base: address as *mut c_void, iov_len: len };
    // SAFETY: the kernel writes at most `len` bytes into `words`, where any bits are valid, and
    // checks the other range itself. A thread id names the process too, even after the main thread has exited.
    let read = unsafe { libc::process_vm_readv(super::thread_id() as libc::pid_t, &ours, 1, &theirs, 1, 0) };
    match usize::try_from(read).map_err(|_| io::Error::last_os_error()) {
        Err(error) if error.raw_os_error() == Some(libc::EFAULT) => Ok(0),
        read => read.map(|bytes| bytes / size_of::<usize>()),
    }
}

/// Gives back the whole pages within a block, and keeps its addresses. Returns whether it did.
///
/// # Safety
/// The caller owns the block, and has no more use for its contents.
pub(crate) unsafe fn purge(block: *mut u8, size: usize) -> bool {
    let page = page_size();
    let (start, end) = (block.addr().next_multiple_of(page), (block.addr() + size) / page * page);
    // SAFETY: these pages lie within the caller's block.
    start < end
        && unsafe { libc::syscall(libc::SYS_madvise, block.with_addr(start), end - start, libc::MADV_DONTNEED) } == 0
}

/// Whether the `bytes` below a stack `pointer` are all mapped, which means that no guard page is among them.
pub(crate) fn has_room_below(pointer: usize, bytes: usize) -> bool {
    (1..=bytes.div_ceil(PAGE)).all(|page| super::is_readable(pointer.wrapping_sub(bytes.min(page * PAGE))))
}

/// The process's mappings in order of address. Allocates.
pub(crate) fn all_mappings() -> Vec<Mapping> {
    let text = fs::read("/proc/thread-self/maps").or_else(|_| fs::read("/proc/self/maps")).unwrap_or_default();
    String::from_utf8_lossy(&text).lines().filter_map(Mapping::parse).collect()
}

/// How many bytes of the pages in `range` are in physical memory. Allocates.
#[allow(dead_code, reason = "only some backends ask")]
pub(crate) fn resident_within(range: Range<usize>) -> u64 {
    // The kernel locks the process's mappings during each call, so the calls are short.
    const PAGES_A_CALL: usize = 4096;
    let page = page_size();
    let count = |start: usize| {
        let states = page_states(start, (range.end - start).div_ceil(page).min(PAGES_A_CALL));
        states.iter().filter(|&state| state & 1 == 1).count()
    };
    ((range.start / page * page..range.end).step_by(PAGES_A_CALL * page).map(count).sum::<usize>() * page) as u64
}

/// A byte for each of these pages, whose lowest bit says whether it is in physical memory. Allocates.
pub(super) fn page_states(start: usize, pages: usize) -> Vec<u8> {
    let mut states = vec![0_u8; pages];
    // SAFETY: the kernel writes at most one byte for each page, and checks the range itself.
    unsafe { libc::mincore(start as *mut c_void, pages * page_size(), states.as_mut_ptr()) };
    states
}

/// The arena maps and unmaps under its lock. A library may wrap the C library's functions for that, and call `malloc`
/// from them, so the kernel is called directly.
///
/// # Safety
/// As C's `mmap`.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
unsafe fn mmap(at: *mut c_void, len: usize, access: i32, kind: i32, file: isize, offset: usize) -> *mut c_void {
    // SAFETY: as the caller promises.
    let start = unsafe { libc::syscall(libc::SYS_mmap, at, len, access as isize, kind as isize, file, offset) };
    ptr::with_exposed_provenance_mut(start as usize)
}

/// Maps `len` bytes of fresh memory.
pub(crate) fn map(len: usize) -> Option<NonNull<u8>> {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: an anonymous mapping at an address of the kernel's choosing
    // touches no existing memory.
    let start = unsafe { mmap(ptr::null_mut(), len, access, kind, -1, 0) };
    if start == libc::MAP_FAILED { None } else { NonNull::new(start.cast()) }
}

/// Removes a mapping.
///
/// # Safety
/// `start` and `len` are those of one [`map`] call, and the memory is not used again.
pub(crate) unsafe fn unmap(start: *mut u8, len: usize) {
    // SAFETY: the caller gives up the whole mapping.
    unsafe { libc::syscall(libc::SYS_munmap, start, len) };
}

/// Turns off huge pages for a sparse table, so that touching one byte does not make 2 MiB resident.
pub(crate) fn keep_sparse<T>(table: &'static T) {
    // `madvise` needs whole pages.
    let address = ptr::from_ref(table).addr();
    let start = address.next_multiple_of(LARGEST_PAGE);
    let len = (address + size_of::<T>()).saturating_sub(start) & !(LARGEST_PAGE - 1);
    // SAFETY: this advice changes no contents and no access rights.
    unsafe { libc::madvise(start as *mut c_void, len, libc::MADV_NOHUGEPAGE) };
}

/// Whether the eight bytes at `address` can be read.
///
/// `rt_sigprocmask` copies the new mask in before it looks at the request, so
/// an invalid request fails with `EFAULT` for a bad address and `EINVAL` for a
/// good one. Sandboxes allow this call, unlike `process_vm_readv`.
pub(crate) fn is_readable(address: usize) -> bool {
    let _errno = KeptErrno::new();
    // SAFETY: the request is invalid, so the kernel changes nothing, and it checks the address itself.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1, address, 0_usize, 8_usize) };
    address != 0 && io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}

/// The process's resident size. Allocates.
pub(crate) fn resident() -> Option<ResidentSize> {
    let text = fs::read_to_string("/proc/self/statm").ok()?;
    let mut pages = text.split(' ').skip(1).map(|field| field.parse::<u64>().ok());
    let (total, shared) = (pages.next()??, pages.next()??);
    let page = page_size() as u64;
    Some(ResidentSize { total: total * page, anonymous: total.saturating_sub(shared) * page })
}

pub(super) fn page_size() -> usize {
    // SAFETY: `sysconf` only returns a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
