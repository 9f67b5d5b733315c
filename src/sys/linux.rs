//! Linux: pages, the clock, threads and their stacks.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Resident, ThreadName};

/// Maps `len` bytes of fresh memory.
pub(crate) fn map(len: usize) -> Option<NonNull<u8>> {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: an anonymous mapping at an address of the kernel's choosing
    // touches no existing memory.
    let start = unsafe { libc::mmap(ptr::null_mut(), len, access, kind, -1, 0) };
    if start == libc::MAP_FAILED { None } else { NonNull::new(start.cast()) }
}

/// Removes a mapping.
///
/// # Safety
/// `start` and `len` are those of one [`map`] call, and the memory is not used again.
pub(crate) unsafe fn unmap(start: *mut u8, len: usize) {
    // SAFETY: the caller gives up the whole mapping.
    unsafe { libc::munmap(start.cast(), len) };
}

/// Gives the pages back to the kernel and keeps their addresses.
///
/// # Safety
/// As [`unmap`], except that the memory may be reused, with its contents lost.
pub(crate) unsafe fn purge(start: *mut u8, len: usize) {
    // SAFETY: the caller gives up the contents.
    unsafe { libc::madvise(start.cast(), len, libc::MADV_DONTNEED) };
}

/// Asks that touching one byte of a sparse table not make 2 MiB resident.
pub(crate) fn keep_sparse<T>(table: &'static T) {
    const LARGEST_PAGE: usize = 64 << 10;
    let address = ptr::from_ref(table).addr();
    let start = address.next_multiple_of(LARGEST_PAGE);
    let len = (address + size_of::<T>()).saturating_sub(start) & !(LARGEST_PAGE - 1);
    // SAFETY: this advice changes no contents and no access rights.
    unsafe { libc::madvise(start as *mut c_void, len, libc::MADV_NOHUGEPAGE) };
}

/// Nanoseconds on a clock that never goes back.
pub(crate) fn now() -> u64 {
    let mut time = MaybeUninit::<libc::timespec>::zeroed();
    // SAFETY: the pointer is to a local, and all zeros is a valid `timespec`.
    let time = unsafe {
        libc::clock_gettime(libc::CLOCK_MONOTONIC, time.as_mut_ptr());
        time.assume_init()
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The kernel's id for the calling thread.
pub(crate) fn thread_id() -> u32 {
    // SAFETY: `gettid` takes no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// The calling thread's name.
pub(crate) fn own_thread_name() -> ThreadName {
    let mut name = ThreadName::default();
    // SAFETY: `PR_GET_NAME` writes at most 16 bytes, the size of the buffer.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.0.as_mut_ptr()) };
    name
}

/// Names the calling thread.
pub(crate) fn set_thread_name(name: &CStr) {
    // SAFETY: `PR_SET_NAME` reads up to the zero byte that ends `name`.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
}

/// The name of a running thread. Allocates.
pub(crate) fn thread_name(id: u32) -> Option<String> {
    if id == std::process::id() {
        return Some("main".to_owned());
    }
    let name = std::fs::read(format!("/proc/self/task/{id}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
}

/// Whether a thread is running or about to, and not waiting for anything. Allocates.
pub(crate) fn is_busy(id: u32) -> bool {
    let status = std::fs::read(format!("/proc/self/task/{id}/stat")).unwrap_or_default();
    // The state follows the name, which is in brackets and may hold any byte.
    matches!(status.rsplit(|&byte| byte == b')').next(), Some([b' ', b'R' | b'D', ..]))
}

/// The ids of the process's threads, where the platform tells. Allocates.
pub(crate) fn thread_ids() -> Option<Vec<u32>> {
    let entries = std::fs::read_dir("/proc/self/task").ok()?;
    Some(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

/// Has `hook` called when this thread exits. Returns whether it will be.
///
/// A pthread key serves, because a thread-local with a destructor would take
/// the loader's lock. Callers take turns: the key is made on first use.
pub(crate) fn at_thread_exit(hook: fn()) -> bool {
    /// The key plus one, or zero before there is one.
    static KEY: AtomicUsize = AtomicUsize::new(0);

    unsafe extern "C" fn run(hook: *mut c_void) {
        // SAFETY: the only value ever stored under the key is a `fn()`.
        unsafe { std::mem::transmute::<*mut c_void, fn()>(hook)() }
    }

    if KEY.load(Ordering::Relaxed) == 0 {
        let mut key: libc::pthread_key_t = 0;
        // SAFETY: `key` is a local, and `run` stays loaded: see `pin_this_library`.
        if unsafe { libc::pthread_key_create(&mut key, Some(run)) } != 0 {
            return false;
        }
        KEY.store(key as usize + 1, Ordering::Relaxed);
    }
    let key = (KEY.load(Ordering::Relaxed) - 1) as libc::pthread_key_t;
    // SAFETY: the key was created above and is never deleted.
    unsafe { libc::pthread_setspecific(key, hook as *const c_void) == 0 }
}

/// The lowest address of the calling thread's stack, and the address past its top.
pub(crate) fn stack_bounds() -> Option<(usize, usize)> {
    /// With no stack limit, glibc reports all the space down to the next
    /// mapping, which the heap may later grow into.
    const LARGEST_TRUSTED: usize = 128 << 20;
    let mut attributes = MaybeUninit::<libc::pthread_attr_t>::uninit();
    let (mut low, mut size) = (ptr::null_mut(), 0);
    // SAFETY: `attributes` is read and destroyed only after
    // `pthread_getattr_np` has filled it, and the out-pointers are to locals.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return None;
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut low, &mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    let high = low.addr() + size;
    Some((high - size.min(LARGEST_TRUSTED), high))
}

/// Whether the eight bytes at `address` can be read.
///
/// `rt_sigprocmask` copies the new mask in before it looks at the request, so
/// an invalid request fails with `EFAULT` for a bad address and `EINVAL` for a
/// good one. Sandboxes allow this call, unlike `process_vm_readv`.
pub(crate) fn is_readable(address: usize) -> bool {
    // SAFETY: the request is invalid, so the kernel changes nothing, and it
    // checks the address itself. `errno` is this thread's, and is put back.
    unsafe {
        let errno = libc::__errno_location();
        let saved = *errno;
        libc::syscall(libc::SYS_rt_sigprocmask, -1, address, 0_usize, 8_usize);
        let readable = address != 0 && *errno == libc::EINVAL;
        *errno = saved;
        readable
    }
}

/// The process's resident size. Allocates.
pub(crate) fn resident() -> Option<Resident> {
    let text = std::fs::read_to_string("/proc/self/statm").ok()?;
    let mut pages = text.split(' ').skip(1).map(|field| field.parse::<u64>().ok());
    let (total, shared) = (pages.next()??, pages.next()??);
    // SAFETY: `sysconf` only returns a number.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    Some(Resident { total: total * page, anonymous: total.saturating_sub(shared) * page })
}

/// The address of a C library function that older or static builds lack.
/// Takes the loader's lock.
pub(crate) fn optional_function(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: `name` ends in a zero byte.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}

/// Whether the program runs with rights that its caller lacks.
pub(crate) fn is_privileged() -> bool {
    // SAFETY: `getauxval` only returns a number.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}
