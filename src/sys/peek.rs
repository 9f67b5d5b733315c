//! Linux: looks at memory and at other threads through the kernel, without stopping them.

use std::ffi::c_void;
use std::ops::Range;
use std::{fs, io};

use super::{Caller, ThreadState};

/// Copies words from `address`, and returns how many were there before the first unmapped page.
///
/// The kernel does the reading, so memory that another thread writes, frees or unmaps does no harm.
pub(crate) fn read_words(address: usize, words: &mut [usize]) -> io::Result<usize> {
    let len = size_of_val(words);
    let ours = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: len };
    let theirs = libc::iovec { iov_base: address as *mut c_void, iov_len: len };
    // SAFETY: the kernel writes at most `len` bytes into `words`, where any bits are valid, and
    // checks the other range itself. `errno` is this thread's, and is put back for `free`'s caller.
    unsafe {
        let errno = libc::__errno_location();
        let saved = *errno;
        // The thread's id serves even when the main thread has exited.
        let read = libc::process_vm_readv(super::thread_id() as libc::pid_t, &ours, 1, &theirs, 1, 0);
        match (usize::try_from(read), errno.replace(saved)) {
            (Ok(bytes), _) => Ok(bytes / size_of::<usize>()),
            (Err(_), libc::EFAULT) => Ok(0),
            (Err(_), code) => Err(io::Error::from_raw_os_error(code)),
        }
    }
}

/// Gives back the whole pages within a block, and keeps its addresses. Returns whether it did.
///
/// # Safety
/// The caller owns the block, and has no more use for its contents.
pub(crate) unsafe fn purge_within(block: *mut u8, size: usize) -> bool {
    // SAFETY: `sysconf` only returns a number.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let (start, end) = (block.addr().next_multiple_of(page), (block.addr() + size) / page * page);
    // SAFETY: these pages lie within the caller's block.
    start < end && unsafe { libc::madvise(block.with_addr(start).cast(), end - start, libc::MADV_DONTNEED) } == 0
}

/// Whether a stack goes on for `bytes` below `pointer`, before any guard page.
pub(crate) fn has_room_below(pointer: usize, bytes: usize) -> bool {
    (1..=bytes / super::PAGE).all(|page| super::is_readable(pointer.wrapping_sub(page * super::PAGE)))
}

/// The address of the C library's record of the calling thread. But for the main thread, it tops the stack.
pub(crate) fn thread_record() -> usize {
    // SAFETY: `pthread_self` only returns a number.
    unsafe { libc::pthread_self() as usize }
}

impl Caller {
    /// The registers that calls preserve, and the stack pointer, of the function that this is inlined into.
    #[inline(always)]
    pub(crate) fn here() -> Self {
        let mut caller = Self { stack_pointer: 0, registers: [0; 11] };
        #[cfg(target_arch = "x86_64")]
        // SAFETY: it writes six words into an array of eleven, and changes no register but its output.
        unsafe {
            std::arch::asm!(
                "mov [rdi], rbx", "mov [rdi + 8], rbp", "mov [rdi + 16], r12", "mov [rdi + 24], r13",
                "mov [rdi + 32], r14", "mov [rdi + 40], r15", "mov rax, rsp",
                in("rdi") &raw mut caller.registers, out("rax") caller.stack_pointer, options(preserves_flags),
            );
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: it writes eleven words into an array of eleven, and changes no register but its output.
        unsafe {
            std::arch::asm!(
                "stp x19, x20, [x0]", "stp x21, x22, [x0, 16]", "stp x23, x24, [x0, 32]", "stp x25, x26, [x0, 48]",
                "stp x27, x28, [x0, 64]", "str x29, [x0, 80]", "mov x1, sp",
                in("x0") &raw mut caller.registers, out("x1") caller.stack_pointer, options(preserves_flags),
            );
        }
        std::hint::black_box(&mut caller);
        caller
    }
}

/// What a thread is doing. `None` if it is gone. Allocates.
pub(crate) fn thread_state(id: u32) -> Option<ThreadState> {
    let read = |file: &str| {
        fs::read(format!("/proc/self/task/{id}/{file}")).map(|it| String::from_utf8_lossy(&it).into_owned())
    };
    let status = match read("status") {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => return None,
        Ok(status) if status.contains("\nState:\tZ") => return None,
        Ok(status) => status,
        // All that is known is that it may be running.
        Err(_) => return Some(ThreadState { stack_pointer: None, registers: Vec::new(), switches: 0 }),
    };
    let switches =
        status.lines().filter_map(|line| line.split_once("ctxt_switches:")?.1.trim().parse::<u64>().ok()).sum();
    // A blocked thread has its call's number and arguments there, its stack pointer and its program counter.
    let call = read("syscall").unwrap_or_default();
    let mut words: Vec<usize> =
        call.split_whitespace().filter_map(|word| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect();
    let stack_pointer = words.pop().and(words.pop()).filter(|&address| address != 0);
    Some(ThreadState { stack_pointer, registers: words, switches })
}

/// The writable mappings in rising order, and the main thread's stack. Allocates.
pub(crate) fn mappings() -> (Vec<Range<usize>>, Option<Range<usize>>) {
    let text = fs::read("/proc/thread-self/maps").or_else(|_| fs::read("/proc/self/maps")).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let range = |line: &str| {
        let (start, end) = line.split_once(" rw")?.0.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    (text.lines().filter_map(range).collect(), text.lines().find(|line| line.ends_with("[stack]")).and_then(range))
}
