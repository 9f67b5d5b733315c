//! Linux: thread ids, names, stacks and registers.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, ptr};

#[cfg(feature = "record-lean")]
use crate::sys::process::without_signals;
use crate::sys::{Registers, ThreadName, ThreadState};

/// The kernel's id for the calling thread.
pub(crate) fn thread_id() -> u32 {
    // SAFETY: `gettid` takes no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// Sleeps for 50 µs. Unlike the C library's sleep, this is no cancellation point, which `malloc` must not be.
pub(crate) fn nap() {
    let time = libc::timespec { tv_sec: 0, tv_nsec: 50_000 };
    // SAFETY: the kernel only reads the local.
    unsafe { libc::syscall(libc::SYS_clock_nanosleep, libc::CLOCK_MONOTONIC, 0, &raw const time, 0_usize) };
}

/// The calling thread's name.
pub(crate) fn current_thread_name() -> ThreadName {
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
    let name = fs::read(format!("/proc/self/task/{id}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
}

/// Whether a thread is running or about to, and not waiting for anything. Allocates.
pub(crate) fn is_busy(id: u32) -> bool {
    let status = fs::read(format!("/proc/self/task/{id}/stat")).unwrap_or_default();
    // The state follows the name, which is in brackets and may hold any byte.
    matches!(status.rsplit(|&byte| byte == b')').next(), Some([b' ', b'R' | b'D', ..]))
}

/// The ids of the process's threads, where the platform tells. Allocates.
pub(crate) fn thread_ids() -> Option<Vec<u32>> {
    let entries = fs::read_dir("/proc/self/task").ok()?;
    Some(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

/// Arranges for `hook` to run when this thread exits. Returns false if that failed.
///
/// This uses a pthread key, because registering a thread-local's destructor would take the loader's lock. The key
/// is created on first use, so callers must hold a lock.
pub(crate) fn at_thread_exit(hook: fn()) -> bool {
    /// The pthread key plus one, or zero before the key is created.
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

/// Starts a detached thread with its signals blocked. Unlike `std::thread`, this takes no lock of the standard library's
/// and runs none of its hooks, so the allocator may call it.
#[cfg(feature = "record-lean")]
pub(crate) fn spawn_bare(run: extern "C" fn(*mut c_void) -> *mut c_void, argument: usize) -> std::io::Result<()> {
    // SAFETY: `attributes` is initialised before it is used, the pointers are to locals, and `run` stays loaded: see
    // `pin_this_library`.
    let code = without_signals(|| unsafe {
        let (mut thread, mut attributes, _errno) =
            (MaybeUninit::uninit(), MaybeUninit::uninit(), super::errno::KeptErrno::new());
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_setdetachstate(attributes.as_mut_ptr(), libc::PTHREAD_CREATE_DETACHED);
        libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), 2 << 20);
        let argument = ptr::without_provenance_mut(argument);
        let code = libc::pthread_create(thread.as_mut_ptr(), attributes.as_ptr(), run, argument);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        code
    });
    if code == 0 { Ok(()) } else { Err(std::io::Error::from_raw_os_error(code)) }
}

/// Undoes what the calling thread inherited from one that is pinned or real-time, so that it cannot keep that one from
/// running. It takes the main thread's processors.
#[cfg(feature = "record-lean")]
pub(crate) fn schedule_as_usual() {
    // SAFETY: all zeros is valid for both structures, and the pointers are to locals of the sizes given.
    unsafe {
        let (mut own, mut main, priority): (libc::cpu_set_t, libc::cpu_set_t, libc::sched_param) = std::mem::zeroed();
        // A seccomp filter may forbid the calls that set, so they are made only if there is something to undo.
        if [libc::SCHED_FIFO, libc::SCHED_RR].contains(&(libc::syscall(libc::SYS_sched_getscheduler, 0) as i32)) {
            libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_OTHER, &raw const priority);
        }
        libc::sched_getaffinity(0, size_of_val(&own), &mut own);
        if libc::sched_getaffinity(libc::getpid(), size_of_val(&main), &mut main) == 0 && !libc::CPU_EQUAL(&own, &main)
        {
            libc::sched_setaffinity(0, size_of_val(&main), &main);
        }
    }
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

/// The address of the C library's control block for the calling thread. On every thread but the main one, the
/// block lies at the top of the stack.
pub(crate) fn thread_control_block() -> usize {
    // SAFETY: `pthread_self` only returns a number.
    unsafe { libc::pthread_self() as usize }
}

impl Registers {
    /// Reads the callee-saved registers and the stack pointer of the function that this is inlined into.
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

/// Reads a thread's state from `/proc`. `None` if the thread has exited. Allocates.
pub(crate) fn thread_state(id: u32) -> Option<ThreadState> {
    let read = |file: &str| {
        fs::read(format!("/proc/self/task/{id}/{file}")).map(|it| String::from_utf8_lossy(&it).into_owned())
    };
    let status = match read("status") {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => return None,
        Ok(status) if status.contains("\nState:\tZ") => return None,
        Ok(status) => status,
        // The state cannot be read, so assume that the thread is running.
        Err(_) => return Some(ThreadState { stack_pointer: None, registers: Vec::new(), switches: 0 }),
    };
    let switches =
        status.lines().filter_map(|line| line.split_once("ctxt_switches:")?.1.trim().parse::<u64>().ok()).sum();
    // For a blocked thread, this file lists the system call's number and arguments, then the stack pointer, then
    // the program counter.
    let call = read("syscall").unwrap_or_default();
    let mut words: Vec<usize> =
        call.split_whitespace().filter_map(|word| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect();
    let stack_pointer = words.pop().and(words.pop()).filter(|&address| address != 0);
    Some(ThreadState { stack_pointer, registers: words, switches })
}
