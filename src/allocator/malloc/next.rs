//! Finds the functions that the program would call without us, and decides whether their blocks can be counted.
//!
//! That happens in the first call, which the loader may make. So no block is freed through us that we did not see
//! allocated. Nothing here uses a thread-local, since reading one from a shared library can call `malloc`.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32};

use super::{chunk, symbols};
use crate::sys;

/// A function of the next allocator. `F` is its type.
pub(super) struct Next<F>(Addresses, std::marker::PhantomData<F>);

struct Addresses {
    found: AtomicPtr<c_void>,
    /// The same, once blocks are counted.
    counted: AtomicPtr<c_void>,
}

impl<F: Copy> Next<F> {
    /// The function, if blocks are counted. For the hot path, this is one load less than asking [`is_counted`] first.
    #[inline(always)]
    pub(super) fn if_counted(&self) -> Option<F> {
        // SAFETY: an address here is that of the function, which has the type `F`.
        NonNull::new(self.0.counted.load(Acquire)).map(|function| unsafe { std::mem::transmute_copy(&function) })
    }

    /// # Safety
    /// [`is_counted`] or [`is_found`] has returned true on this thread.
    #[inline(always)]
    pub(super) unsafe fn get(&self) -> F {
        // SAFETY: `find` has stored the address of the function, which has the type `F`.
        unsafe { std::mem::transmute_copy(&self.0.found.load(Relaxed)) }
    }
}

impl Addresses {
    const fn none() -> Self {
        Self { found: AtomicPtr::new(ptr::null_mut()), counted: AtomicPtr::new(ptr::null_mut()) }
    }
}

macro_rules! next {
    ($($next:ident = $name:literal: $type:ty;)*) => {
        $(pub(super) static $next: Next<$type> = Next(Addresses::none(), std::marker::PhantomData);)*
        const ALL: &[(&Addresses, &CStr)] = &[$((&$next.0, $name)),*];
    };
}

const OLD_VERSIONS: &[&CStr] = &[c"GLIBC_2.2.5", c"GLIBC_2.16", c"GLIBC_2.17"];

type Block = *mut u8;
pub(super) type Handler = Option<extern "C" fn()>;

next! {
    MALLOC = c"malloc": unsafe extern "C" fn(usize) -> Block;
    CALLOC = c"calloc": unsafe extern "C" fn(usize, usize) -> Block;
    REALLOC = c"realloc": unsafe extern "C" fn(Block, usize) -> Block;
    FREE = c"free": unsafe extern "C" fn(Block);
    ALIGNED_ALLOC = c"aligned_alloc": unsafe extern "C" fn(usize, usize) -> Block;
    MEMALIGN = c"memalign": unsafe extern "C" fn(usize, usize) -> Block;
    POSIX_MEMALIGN = c"posix_memalign": unsafe extern "C" fn(*mut Block, usize, usize) -> i32;
    VALLOC = c"valloc": unsafe extern "C" fn(usize) -> Block;
    PVALLOC = c"pvalloc": unsafe extern "C" fn(usize) -> Block;
    USABLE_SIZE = c"malloc_usable_size": unsafe extern "C" fn(Block) -> usize;
    REGISTER_ATFORK = c"__register_atfork": unsafe extern "C" fn(Handler, Handler, Handler, *mut c_void) -> i32;
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unknown,
    Counted,
    InLibrary,
    Replaced,
    NotExported,
    NotGlibc,
}

static STATE: AtomicU8 = AtomicU8::new(State::Unknown as u8);

/// Whether C's allocations are counted.
#[inline(always)]
pub(crate) fn is_counted() -> bool {
    STATE.load(Acquire) == State::Counted as u8
}

/// Finds the functions unless that is done. It returns false only to a call that the search itself makes, which must
/// then fail. glibc before 2.34 makes one, and does without the memory.
#[inline]
pub(super) fn is_found() -> bool {
    STATE.load(Acquire) != State::Unknown as u8 || find_once()
}

#[cold]
fn find_once() -> bool {
    static FINDER: AtomicU32 = AtomicU32::new(0);
    match FINDER.compare_exchange(0, sys::thread_id(), Relaxed, Relaxed) {
        Ok(_) => {
            let _errno = sys::KeptErrno::new();
            STATE.store(find() as u8, Release);
            if is_counted() {
                // `dlopen` allocates, so it has loaded nothing yet. Stacks through these libraries are the quickest to walk.
                sys::note_initial_modules();
                ALL.iter().for_each(|(next, _)| next.counted.store(next.found.load(Relaxed), Release));
            }
        }
        Err(finder) if finder == sys::thread_id() => return false,
        Err(_) => {
            while STATE.load(Acquire) == State::Unknown as u8 {
                sys::nap();
            }
        }
    }
    true
}

fn find() -> State {
    let (module, program) = (sys::module_of, sys::program_start());
    let glibc = module(sys::optional_function(c"gnu_get_libc_version"));
    let is_in_program = module(NonNull::new(find as fn() -> State as *mut c_void)) == program;
    let (mut lost_to, mut is_glibc) = (None, true);
    for (next, name) in ALL {
        let mut function = sys::optional_function(name);
        if function.is_some_and(symbols::is_ours) {
            // glibc's library for checking the heap has these symbols only in their oldest versions.
            let mut in_old_version = OLD_VERSIONS.iter().filter_map(|version| sys::next_function(name, Some(version)));
            function = in_old_version.find(|&it| module(Some(it)) != glibc).or_else(|| sys::next_function(name, None));
        } else {
            lost_to = lost_to.or(module(function));
        }
        next.found.store(function.map_or(ptr::null_mut(), NonNull::as_ptr), Relaxed);
        is_glibc &= module(function) == glibc || *name == c"__register_atfork";
    }
    match () {
        () if !is_in_program => State::InLibrary,
        () if lost_to == program => State::Replaced,
        () if lost_to.is_some() => State::NotExported,
        () if is_glibc && (!chunk::IS_HEADER_READABLE || has_glibcs_headers()) => State::Counted,
        () => State::NotGlibc,
    }
}

/// Valgrind replaces glibc's functions at their own addresses.
fn has_glibcs_headers() -> bool {
    // SAFETY: `find` has stored the functions, and they are in glibc. Each block is freed once.
    [1, 100].into_iter().all(|size| unsafe {
        let block = MALLOC.get()(size);
        let agrees = block.is_null() || chunk::size_from_header(block) == USABLE_SIZE.get()(block);
        FREE.get()(block);
        agrees
    })
}

/// Says why C's allocations are not counted, if they are not.
#[inline]
pub(crate) fn at_start() {
    let is_in = |state: State| is_found() && STATE.load(Acquire) == state as u8;
    let why = match () {
        () if is_in(State::Counted) => return,
        () if is_in(State::InLibrary) => {
            "`install!(malloc)` works only in a program, and heaptally is in a shared library"
        }
        () if is_in(State::NotExported) => "the linker was told not to export `malloc` from the program",
        () if is_in(State::NotGlibc) => "another allocator or a tool replaces `malloc`, as with LD_PRELOAD or Valgrind",
        () => "another allocator in the program replaces `malloc`",
    };
    sys::write_stderr(&format!("heaptally: counting only Rust's allocations, because {why}\n"));
}
