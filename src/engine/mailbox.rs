//! The mailbox, through which another process asks this one to start a thread that it can talk to.
//!
//! The mailbox has a section of its own, so a tool finds it even in a stripped binary. The tool writes to it through
//! `/proc/PID/mem`, which takes a debugger's rights. Only the cold path looks at it. So that the next allocation goes
//! there, the tool also zeroes the `small_limit` of each slot, as `force_cold_path` does.
//!
//! `control::attach` is the other side. A change to the fields needs a new `VERSION`.

use std::mem::offset_of;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::slot::Slot;

pub(crate) const MAGIC: usize = 0x6865_6170;
pub(crate) const VERSION: usize = 1;
/// How many slots a tool can send to the cold path. The threads of further slots answer when they get there themselves.
pub(crate) const MAX_LIMITS: usize = 256;

/// Whether the process answers, and if not, why.
#[derive(Clone, Copy)]
pub(crate) enum State {
    /// The load-time constructor has not run yet.
    Starting,
    Open,
    NotInstalled,
    NoRecorder,
    TurnedOff,
    Privileged,
}

/// The first three fields are the same in every version.
#[repr(C)]
pub(crate) struct Mailbox {
    pub(crate) magic: usize,
    pub(crate) version: usize,
    pub(crate) state: AtomicUsize,
    /// The address of `LIMITS`.
    pub(crate) limits: AtomicUsize,
    /// A random number, which names the socket that the tool will connect to.
    pub(crate) token: AtomicUsize,
    /// When the request lapses, in seconds since 1970. A tool that is killed cannot withdraw it.
    pub(crate) deadline: AtomicUsize,
    /// The id of the process that is asked, or zero. The tool writes this last.
    pub(crate) request: AtomicUsize,
    /// The error number of the last request that failed.
    pub(crate) error: AtomicUsize,
}

// SAFETY: the section has no meaning to the linker or the loader, and holds only this writable static.
#[cfg_attr(target_os = "linux", unsafe(link_section = ".heaptally"))]
#[used]
pub(crate) static MAILBOX: Mailbox = Mailbox {
    magic: MAGIC,
    version: VERSION,
    state: AtomicUsize::new(State::Starting as usize),
    limits: AtomicUsize::new(0),
    token: AtomicUsize::new(0),
    deadline: AtomicUsize::new(0),
    request: AtomicUsize::new(0),
    error: AtomicUsize::new(0),
};

/// The address of each slot's `small_limit`, and then zeros. Slots are never freed, so the addresses stay valid.
static LIMITS: [AtomicUsize; MAX_LIMITS] = [const { AtomicUsize::new(0) }; MAX_LIMITS];

/// Gets the token and the deadline. It runs inside the allocator and the recursion guard, with none of our locks held.
type Answer = fn(usize, usize);

static ANSWER: OnceLock<Answer> = OnceLock::new();

/// Starts to take requests.
pub(crate) fn open(answer: Answer) {
    ANSWER.get_or_init(|| answer);
    MAILBOX.limits.store(LIMITS.as_ptr().expose_provenance(), Relaxed);
    MAILBOX.state.store(State::Open as usize, Relaxed);
}

/// Tells tools why no request will be taken.
pub(crate) fn refuse(why: State) {
    MAILBOX.state.store(why as usize, Relaxed);
}

pub(super) fn list_slot(slot: &'static Slot) {
    let limit = std::ptr::from_ref(slot).expose_provenance() + offset_of!(Slot, small_limit);
    let is_placed = |entry: &AtomicUsize| match entry.load(Relaxed) {
        0 => entry.compare_exchange(0, limit, Relaxed, Relaxed).is_ok(),
        listed => listed == limit,
    };
    LIMITS.iter().any(is_placed);
}

#[inline]
pub(super) fn has_request() -> bool {
    MAILBOX.request.load(Relaxed) != 0
}

pub(super) fn take_request() {
    // A child that was made without the fork handlers has its parent's request, and with `vfork` even shares it.
    let is_taken = MAILBOX.request.compare_exchange(std::process::id() as usize, 0, Acquire, Relaxed).is_ok();
    if let Some(answer) = ANSWER.get().filter(|_| is_taken) {
        answer(MAILBOX.token.load(Relaxed), MAILBOX.deadline.load(Relaxed));
    }
}
