//! Linux: a child that holds a frozen copy of the process's memory, and serves it over a socket.
//!
//! The child is made by a raw `clone` with no exit signal. So no fork handler runs, no `SIGCHLD` is sent, and the
//! program's `wait` calls pass it over. In return, any lock may be held for ever in the child. The child therefore
//! makes only system calls, except that it lists and counts the blocks under a watchdog.
//!
//! The child sends a word for whether the allocator listed the blocks, the number of [`Run`]s, and the runs. Then it
//! reads pairs of an address and a length, and answers each with that many bytes.
//! Memory that cannot be read is sent as zeros. A length of zero ends the child.
//!
//! The child's `/proc/self/mem` goes with the first word, if the child may open it. Reading from that file needs no
//! round trip, which is ten times faster where each block says where the next is, as in a linked list.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, ptr};

use super::socket::{is_hung_up, send_with_file};
use crate::sys::{BlockLister, Mapping, PAGE};

/// Blocks of one size that follow each other: the first one's address, their size, and their number.
pub(crate) type Run = [usize; 3];

/// Where the child gets its list of blocks.
#[derive(Clone, Copy)]
pub(crate) struct Listing<'a> {
    pub(crate) allocator: Option<Lister>,
    /// The blocks that `allocator` does not list.
    pub(crate) given: &'a [Run],
}

/// Its list fails if it has fewer blocks than `least_blocks` returns in the child.
#[derive(Clone, Copy)]
pub(crate) struct Lister {
    pub(crate) list: BlockLister,
    pub(crate) max_runs: usize,
    pub(crate) least_blocks: fn() -> u64,
}

/// How the child ended. Each value is also its exit status.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    /// The other end has all that it wanted.
    Released,
    /// The allocator hung, crashed or left blocks out. Nothing was sent, so another child can try.
    ListingFailed,
    /// The conversation broke off.
    Broken,
}

/// The watchdog gives up after this many ticks without a new block. A tick arrives only while the child can run.
const MAX_IDLE_TICKS: usize = 5;
const TICK_MICROSECONDS: i32 = 10_000;
static IDLE_TICKS: AtomicUsize = AtomicUsize::new(0);

/// Makes the child, and waits for it. Returns how it ended, and for how long the process was held up. The calling thread
/// must have its signals blocked.
pub(crate) fn serve_frozen(
    stream: &UnixStream,
    listing: Listing<'_>,
    limit: Duration,
) -> io::Result<(Ending, Duration)> {
    let (socket, files, started) = (stream.as_raw_fd(), mapped_data_files(), Instant::now());
    // SAFETY: with no flags, the child gets its own copy of all memory, as with `fork`. It never returns from `in_child`.
    let child = match unsafe { libc::syscall(libc::SYS_clone, 0_usize, 0_usize, 0_usize, 0_usize, 0_usize) } {
        // SAFETY: this is the new child.
        0 => unsafe { in_child(socket, &files, listing, limit) },
        ..0 => return Err(io::Error::last_os_error()),
        child => child as libc::pid_t,
    };
    let (pause, mut status, mut flags) = (started.elapsed(), -1, libc::__WALL | libc::WNOHANG);
    // SAFETY: the pointer is to a local. The child's id is not reused before this call has reaped it.
    while unsafe { libc::waitpid(child, &mut status, flags) } == 0 {
        if is_hung_up(stream, Duration::from_millis(5)) || started.elapsed() > limit {
            // SAFETY: as above.
            unsafe { libc::kill(child, libc::SIGKILL) };
            flags = libc::__WALL;
        }
    }
    if libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == libc::SIGABRT {
        return Ok((Ending::ListingFailed, pause));
    }
    let is_it = |ending: &Ending| libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == *ending as c_int;
    Ok(([Ending::Released, Ending::ListingFailed].into_iter().find(is_it).unwrap_or(Ending::Broken), pause))
}

/// Where files without code are mapped. A mapping keeps its file open, with any `flock` on it.
fn mapped_data_files() -> Vec<Range<usize>> {
    let all = super::all_mappings();
    let code: Vec<&str> = all.iter().filter(|it| it.is_executable).map(|it| it.name.as_str()).collect();
    let is_memory = |it: &Mapping| ["/anon_hugepage", "/dev/zero"].iter().any(|name| it.name.starts_with(name));
    let is_data = |it: &&Mapping| it.name.starts_with('/') && !is_memory(it) && !code.contains(&it.name.as_str());
    all.iter().filter(is_data).map(|it| it.range.clone()).collect()
}

fn exit(ending: Ending) -> ! {
    // SAFETY: `_exit` runs no handler.
    unsafe { libc::_exit(ending as c_int) }
}

/// # Safety
/// The caller is a new child with one thread. Nothing else uses its descriptors, or the memory in `files`.
unsafe fn in_child(socket: c_int, files: &[Range<usize>], listing: Listing<'_>, limit: Duration) -> ! {
    // SAFETY: as the caller promises.
    let memory = unsafe { withdraw(socket, files) };
    let runs = [listing.allocator.map_or(&[][..], list_runs), listing.given];
    on_signals(libc::SIG_DFL, limit.as_secs() as i32, 0);
    let head = [usize::from(listing.allocator.is_some()), runs[0].len() + runs[1].len()];
    let sent = memory.map_or(0, |file| send_with_file(socket, &head, file));
    send(socket, head.as_ptr().expose_provenance() + sent, size_of_val(&head) - sent);
    runs.into_iter().for_each(|runs| send(socket, runs.as_ptr().expose_provenance(), size_of_val(runs)));
    loop {
        let mut request = [0_usize; 2];
        // SAFETY: the kernel writes at most the local's size, and any bits are valid in it.
        let got = unsafe { libc::recv(socket, request.as_mut_ptr().cast(), size_of_val(&request), libc::MSG_WAITALL) };
        match request {
            // The socket's timeout means nothing here: a client that reads the memory file is silent.
            _ if got < 0 && matches!(errno(), libc::EINTR | libc::EAGAIN) => {}
            _ if got != size_of_val(&request) as isize => exit(Ending::Broken),
            [_, 0] => exit(Ending::Released),
            [address, len] => send(socket, address, len),
        }
    }
}

/// Lets go of all that the child shares with the program, and makes the child harmless. Returns the file of its memory.
///
/// # Safety
/// As `in_child`.
unsafe fn withdraw(socket: c_int, files: &[Range<usize>]) -> Option<OwnedFd> {
    // SAFETY: the pointers are to literals and locals, and all zeros is a valid `sigset_t`. No descriptor that is closed
    // here is used again, and nothing else owns the one that is returned. If a range has been reused for the heap since
    // it was listed, the watchdog catches the fault.
    unsafe {
        let mut all: libc::sigset_t = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_BLOCK, &all, ptr::null_mut());
        // Closing the descriptors can be slow, so these come first. Opening a file takes a free descriptor.
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
        libc::close(c_int::from(socket == 0));
        let score = libc::open(c"/proc/self/oom_score_adj".as_ptr(), libc::O_WRONLY);
        libc::write(score, c"1000".as_ptr().cast(), 4);
        libc::close(score);
        let close =
            |first: c_int, last: c_int| first > last || libc::syscall(libc::SYS_close_range, first, last, 0) == 0;
        if !(close(0, socket - 1) && close(socket + 1, c_int::MAX)) {
            let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
            (0..limit.rlim_max.min(1 << 20) as c_int).filter(|&it| it != socket).for_each(|it| _ = libc::close(it));
        }
        // This file cannot be opened once the child is no longer dumpable.
        let memory = libc::open(c"/proc/self/mem".as_ptr(), libc::O_RDONLY);
        libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
        files.iter().for_each(|it| _ = libc::munmap(ptr::without_provenance_mut(it.start), it.len()));
        libc::chdir(c"/".as_ptr());
        libc::prctl(libc::PR_SET_NAME, c"heaptally-copy".as_ptr());
        (memory >= 0).then(|| OwnedFd::from_raw_fd(memory))
    }
}

/// Sends faults and the timer's signal to `handler`, in place of the program's handlers, and starts the timer.
fn on_signals(handler: libc::sighandler_t, seconds: i32, microseconds: i32) {
    use libc::{SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    let period = libc::timeval { tv_sec: seconds.into(), tv_usec: microseconds.into() };
    let timer = libc::itimerval { it_interval: period, it_value: period };
    // SAFETY: all zeros is valid for both structures, and the pointers are to locals. The handler is the default or
    // `watchdog`, which only counts and exits.
    unsafe {
        let (mut action, mut signals): (libc::sigaction, libc::sigset_t) = std::mem::zeroed();
        action.sa_sigaction = handler;
        // The timer is set first, so that a tick of the old one cannot reach the new handler.
        libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &raw const timer, 0_usize);
        // The C library would take a lock for this signal. To the kernel, zeros mean the default action.
        libc::syscall(libc::SYS_rt_sigaction, SIGABRT, [0_u64; 4].as_ptr(), 0_usize, size_of::<u64>());
        for signal in [SIGALRM, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS] {
            libc::sigaction(signal, &action, ptr::null_mut());
            libc::sigaddset(&mut signals, signal);
        }
        libc::sigprocmask(libc::SIG_UNBLOCK, &signals, ptr::null_mut());
    }
}

extern "C" fn watchdog(signal: c_int) {
    if signal != libc::SIGALRM || IDLE_TICKS.fetch_add(1, Relaxed) >= MAX_IDLE_TICKS {
        exit(Ending::ListingFailed);
    }
}

fn list_runs(Lister { list, max_runs, least_blocks }: Lister) -> &'static [Run] {
    let Some(memory) = super::map(max_runs.saturating_mul(size_of::<Run>())) else { exit(Ending::ListingFailed) };
    // SAFETY: the mapping is new, zeroed, aligned to a page and of this size, and it is never unmapped.
    let runs = unsafe { std::slice::from_raw_parts_mut(memory.as_ptr().cast::<Run>(), max_runs) };
    let mut count = 0_usize;
    on_signals(watchdog as extern "C" fn(c_int) as libc::sighandler_t, 0, TICK_MICROSECONDS);
    let add = &mut |address: usize, size: usize| {
        IDLE_TICKS.store(0, Relaxed);
        match runs.get_mut(count.wrapping_sub(1)) {
            Some([first, each, blocks])
                if *each == size && first.wrapping_add(size.wrapping_mul(*blocks)) == address =>
            {
                *blocks += 1
            }
            _ => {
                *runs.get_mut(count).unwrap_or_else(|| exit(Ending::ListingFailed)) = [address, size, 1];
                count += 1;
            }
        }
    };
    // SAFETY: the child has one thread. The allocator's state may be torn, which the watchdog turns into an exit.
    let is_done = unsafe { list(add) };
    let is_whole = |runs: &&[Run]| runs.iter().map(|run| run[2] as u64).sum::<u64>() >= least_blocks();
    runs.get(..count).filter(|_| is_done).filter(is_whole).unwrap_or_else(|| exit(Ending::ListingFailed))
}

fn errno() -> c_int {
    io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

/// Sends `len` bytes from `address`. The kernel reads them, so a bad address cannot cause a fault.
fn send(socket: c_int, mut address: usize, mut len: usize) {
    static ZEROS: [u8; 512] = [0; 512];
    // SAFETY: the kernel checks the address, and only reads there.
    let try_send =
        |from: usize, len: usize| unsafe { libc::send(socket, from as *const c_void, len, libc::MSG_NOSIGNAL) };
    while len > 0 {
        // A call fails as a whole if any page near its start is unreadable.
        let in_page = len.min(PAGE - address % PAGE);
        let tries =
            [(address, len), (address, in_page), (ZEROS.as_ptr().expose_provenance(), in_page.min(ZEROS.len()))];
        let is_final = |sent: &isize| *sent > 0 || errno() != libc::EFAULT;
        let sent = match tries.into_iter().map(|(from, len)| try_send(from, len)).find(is_final) {
            Some(sent @ 1..) => sent as usize,
            _ if errno() == libc::EINTR => 0,
            _ => exit(Ending::Broken),
        };
        (address, len) = (address.wrapping_add(sent), len - sent);
    }
}
