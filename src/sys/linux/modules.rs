//! Linux: the modules that the loader has mapped.

use std::ffi::{CStr, c_int, c_void};
use std::ops::{ControlFlow, Range};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::{mem, slice};

use object::NativeEndian;
use object::elf::{ELF_NOTE_GNU, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;

use crate::sys::{ElfHeader, Module, ModuleData, PAGE, TAG_BITS};

#[cfg(target_pointer_width = "64")]
type Header = libc::Elf64_Phdr;
#[cfg(target_pointer_width = "32")]
type Header = libc::Elf32_Phdr;

/// One module, as the loader describes it during [`for_each_loaded`].
struct Loaded<'a> {
    name: &'a CStr,
    bias: usize,
    headers: &'a [Header],
    /// The calling thread's block of this module's thread-locals, or zero.
    thread_locals: usize,
}

impl Loaded<'_> {
    fn segments(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.bias.wrapping_add(header.p_vaddr as usize);
            start..start + header.p_memsz as usize
        })
    }

    fn range(&self) -> Range<usize> {
        self.segments(libc::PT_LOAD).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }

    /// The address of its first page.
    fn start(&self) -> usize {
        self.range().start / PAGE * PAGE
    }

    fn describe(&self, path: String) -> Module {
        let code =
            || self.headers.iter().filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_X != 0);
        let address = |in_file: usize| self.bias.wrapping_add(in_file) as u64;
        // The range starts at a page boundary, as the kernel lists it and as pprof expects.
        let (start, file_offset) = code().next().map_or((0, 0), |first| {
            let slack = first.p_offset as usize % PAGE;
            (address((first.p_vaddr as usize).wrapping_sub(slack)), (first.p_offset as usize - slack) as u64)
        });
        let end = code().map(|header| address((header.p_vaddr + header.p_memsz) as usize)).max().unwrap_or(0);
        Module { path, build_id: self.build_id(), code: start..end, file_offset, bias: self.bias as u64 }
    }

    fn build_id(&self) -> Option<String> {
        let is_mapped = |notes: &Range<usize>| {
            self.segments(libc::PT_LOAD).any(|loaded| loaded.start <= notes.start && notes.end <= loaded.end)
        };
        self.segments(libc::PT_NOTE).filter(is_mapped).find_map(|notes| {
            // SAFETY: the notes lie in a loaded segment, which nothing writes to and
            // which stays mapped while the loader's lock is held.
            let notes = unsafe { slice::from_raw_parts(notes.start as *const u8, notes.len()) };
            let mut notes =
                NoteIterator::<ElfHeader>::new(NativeEndian, 4_u8.into(), notes).ok()?.map_while(Result::ok);
            let note =
                notes.find(|note| note.name() == ELF_NOTE_GNU && note.n_type(NativeEndian) == NT_GNU_BUILD_ID)?;
            Some(hex::encode(note.desc()))
        })
    }
}

/// Visits the modules, the program first. Takes the loader's lock.
fn for_each_loaded<F: FnMut(&Loaded<'_>) -> ControlFlow<()>>(mut visit: F) {
    unsafe extern "C" fn step<F: FnMut(&Loaded<'_>) -> ControlFlow<()>>(
        info: *mut libc::dl_phdr_info,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: `visit` is the closure passed below. The loader keeps `info`,
        // its name and its `dlpi_phnum` headers valid during this call.
        unsafe {
            let info = &*info;
            if info.dlpi_phdr.is_null() {
                return 0;
            }
            let loaded = Loaded {
                name: if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) },
                bias: info.dlpi_addr as usize,
                headers: slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
                thread_locals: info.dlpi_tls_data.addr(),
            };
            (*visit.cast::<F>())(&loaded).is_break().into()
        }
    }
    // SAFETY: `step::<F>` matches the closure, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(step::<F>), (&raw mut visit).cast()) };
}

/// The path of the program's file, and a path that opens that file even after a new build has replaced it. Allocates.
pub(crate) fn program_paths() -> (String, String) {
    // SAFETY: `getauxval` only returns a number.
    let [loader, entry] = [libc::AT_BASE, libc::AT_ENTRY].map(|key| unsafe { libc::getauxval(key) } as usize);
    // If the loader was run as a command, it is the loader that `/proc/self/exe` names.
    let mapped = || super::all_mappings().into_iter().find(|mapping| mapping.range.contains(&entry));
    let exe = std::env::current_exe().unwrap_or_default().to_string_lossy().into_owned();
    let path = (loader == 0).then(mapped).flatten().map_or_else(|| exe.clone(), |mapping| mapping.name);
    let lasting = if path == exe { "/proc/self/exe".to_owned() } else { path.clone() };
    // The kernel appends this after a new build has replaced the program's file.
    (path.trim_end_matches(" (deleted)").to_owned(), lasting)
}

/// The loaded modules with their [tags](module_tag), the program first. Allocates.
pub(crate) fn modules() -> Vec<(Module, u64)> {
    let (mut program, mut modules) = (Some(program_paths().0), Vec::new());
    for_each_loaded(|loaded| {
        let module = loaded.describe(program.take().unwrap_or_else(|| loaded.name.to_string_lossy().into_owned()));
        // SAFETY: the loader's lock keeps the module loaded, and it has a first page if it has code.
        let tag = if module.code.is_empty() { 0 } else { unsafe { module_tag(loaded.start()) } };
        modules.push((module, tag));
        ControlFlow::Continue(())
    });
    modules
}

/// Where each loaded module keeps its variables. Allocates.
pub(crate) fn module_data() -> Vec<ModuleData> {
    let (mut program, mut modules) = (Some(program_paths().1), Vec::new());
    for_each_loaded(|loaded| {
        let flags = loaded.headers.iter().filter(|header| header.p_type == libc::PT_LOAD).map(|header| header.p_flags);
        let writable = loaded.segments(libc::PT_LOAD).zip(flags).filter(|(_, flags)| flags & libc::PF_W != 0);
        let locals = loaded.segments(libc::PT_TLS).next().filter(|_| loaded.thread_locals != 0);
        modules.push(ModuleData {
            path: program.take().unwrap_or_else(|| loaded.name.to_string_lossy().into_owned()),
            is_ours: loaded.range().contains(&(pin_this_library as fn() as usize)),
            bias: loaded.bias,
            writable: writable.map(|(segment, _)| segment).collect(),
            thread_locals: locals.map(|template| loaded.thread_locals..loaded.thread_locals + template.len()),
        });
        ControlFlow::Continue(())
    });
    modules
}

/// Prevents the shared library that contains heaptally from being unloaded, because threads call into it as they
/// exit. Does nothing if heaptally is part of the executable.
pub(crate) fn pin_this_library() {
    let here = pin_this_library as fn() as usize;
    let (mut is_program, mut name) = (true, ptr::null());
    for_each_loaded(|loaded| {
        if loaded.range().contains(&here) {
            name = loaded.name.as_ptr();
            return ControlFlow::Break(());
        }
        is_program = false;
        ControlFlow::Continue(())
    });
    if !is_program && !name.is_null() {
        // SAFETY: the name lives as long as this library. `RTLD_NOLOAD` loads
        // nothing, so no foreign constructor runs.
        unsafe { libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}

/// The first pages of the modules that the program was started with, if they are known, and then zeros.
static INITIAL: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; 256];

/// Notes that the modules now loaded are never unloaded. That holds until the first `dlopen`.
#[allow(dead_code, reason = "only the `malloc` family can know that")]
pub(crate) fn note_initial_modules() {
    let mut places = INITIAL.iter();
    for_each_loaded(|loaded| {
        places.next().inspect(|place| place.store(loaded.start(), Ordering::Relaxed));
        ControlFlow::Continue(())
    });
}

/// Whether the module at `start` is never unloaded: the program, this library, the C library or a known initial one.
pub(crate) fn is_permanent_module(start: usize) -> bool {
    if INITIAL.iter().map(|it| it.load(Ordering::Relaxed)).take_while(|&it| it != 0).any(|it| it == start) {
        return true;
    }
    static STARTS: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];
    STARTS.iter().enumerate().any(|(index, known)| {
        if known.load(Ordering::Relaxed) == 0 {
            let libc = libc::getpid as unsafe extern "C" fn() -> libc::pid_t as *mut c_void;
            let module = match index {
                0 => program_start(),
                1 => module_of(NonNull::new(pin_this_library as fn() as *mut c_void)),
                _ => module_of(NonNull::new(libc)),
            };
            known.store(module.unwrap_or(0), Ordering::Relaxed);
        }
        known.load(Ordering::Relaxed) == start
    })
}

/// A number within [`TAG_BITS`] that tells a module from others that are loaded at the same address at other times.
/// It is a hash of the module's first bytes, which have its headers and its build id, and it is never zero.
///
/// # Safety
/// A module that stays loaded during the call starts at the page `start`.
pub(crate) unsafe fn module_tag(start: usize) -> u64 {
    // SAFETY: a module's first page is readable, and nothing writes to its headers.
    let words = unsafe { slice::from_raw_parts(start as *const u64, 128) };
    let hash = words.iter().fold(0_u64, |sum, word| (sum.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    (hash & TAG_BITS).max(1 << TAG_BITS.trailing_zeros())
}

/// glibc's `_dl_find_object`, or null.
static FIND_OBJECT: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

/// The link map and the first page of the program, and of the loader. The kernel maps those two, and may leave gaps between
/// their segments. `_dl_find_object` then gives the start of a segment, and not of the module.
static KERNEL_MAPPED: [[AtomicUsize; 2]; 2] = [const { [const { AtomicUsize::new(0) }; 2] }; 2];

/// `struct dl_find_object` on x86-64 and AArch64.
#[repr(C)]
#[derive(Default)]
struct Found {
    flags: u64,
    start: usize,
    end: usize,
    link_map: usize,
    eh_frame_hdr: usize,
    reserved: [u64; 7],
}

/// # Safety
/// `function` is `_dl_find_object`.
unsafe fn find_object(function: *mut c_void, address: usize) -> Option<Found> {
    type FindObject = unsafe extern "C" fn(usize, *mut Found) -> c_int;
    let mut found = Found::default();
    // SAFETY: the function has this type. It accepts any address, and writes only to `found`.
    (unsafe { mem::transmute::<*mut c_void, FindObject>(function)(address, &mut found) } == 0).then_some(found)
}

/// Looks for the lock-free module search of glibc 2.35 and later.
pub(crate) fn look_for_dl_find_object() {
    let Some(function) = optional_function(c"_dl_find_object") else { return };
    for (key, [link_map, start]) in [libc::AT_PHDR, libc::AT_BASE].into_iter().zip(&KERNEL_MAPPED) {
        // SAFETY: `getauxval` only returns a number, which here is an address in the module's first segment.
        if let Some(found) = unsafe { find_object(function.as_ptr(), libc::getauxval(key) as usize) } {
            link_map.store(found.link_map, Ordering::Relaxed);
            start.store(found.start, Ordering::Relaxed);
        }
    }
    FIND_OBJECT.store(function.as_ptr(), Ordering::Release);
}

/// The addresses of a module's first page and of its `.eh_frame_hdr` section.
pub(crate) struct LoadedModule {
    pub(crate) start: usize,
    pub(crate) eh_frame_hdr: usize,
}

/// The module that holds `address`, if it has unwind tables.
///
/// Without `_dl_find_object` this takes the loader's lock, so call it with no
/// lock of ours held.
pub(crate) fn find_module(address: usize) -> Option<LoadedModule> {
    let function = FIND_OBJECT.load(Ordering::Acquire);
    if !function.is_null() {
        // SAFETY: the pointer came from `dlsym` for that name.
        let found = unsafe { find_object(function, address) }.filter(|found| found.eh_frame_hdr != 0)?;
        let known = KERNEL_MAPPED.iter().find(|[link_map, _]| link_map.load(Ordering::Relaxed) == found.link_map);
        let start = known.map_or(found.start, |[_, start]| start.load(Ordering::Relaxed));
        return Some(LoadedModule { start: start / PAGE * PAGE, eh_frame_hdr: found.eh_frame_hdr });
    }
    let mut module = None;
    if SEARCHERS.fetch_add(1, Ordering::Acquire) & FORKING != 0 {
        SEARCHERS.fetch_sub(1, Ordering::Release);
        return None;
    }
    for_each_loaded(|loaded| {
        if !loaded.range().contains(&address) {
            return ControlFlow::Continue(());
        }
        let index = loaded.segments(libc::PT_GNU_EH_FRAME).next();
        module = index.map(|index| LoadedModule { start: loaded.start(), eh_frame_hdr: index.start });
        ControlFlow::Break(())
    });
    SEARCHERS.fetch_sub(1, Ordering::Release);
    module
}

/// How many threads are searching with `dl_iterate_phdr`, plus the bit `FORKING` while a thread is about to fork.
static SEARCHERS: AtomicUsize = AtomicUsize::new(0);
const FORKING: usize = 1 << (usize::BITS - 1);

/// Stops new searches with `dl_iterate_phdr` and waits for running ones, because a child forked during one would
/// inherit the loader's lock. Callers must hold a lock.
pub(crate) fn pause_module_search() {
    SEARCHERS.fetch_or(FORKING, Ordering::Relaxed);
    while SEARCHERS.load(Ordering::Acquire) != FORKING {
        std::thread::yield_now();
    }
}

/// Allows searches again. In a child it also clears the count, since the threads that were counted do not exist
/// there.
pub(crate) fn resume_module_search(in_child: bool) {
    SEARCHERS.fetch_and(if in_child { 0 } else { !FORKING }, Ordering::Release);
}

/// The address of a C library function that older or static builds lack.
/// Takes the loader's lock.
pub(crate) fn optional_function(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: `name` ends in a zero byte.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}

/// As [`optional_function`], among the modules that come after heaptally's.
#[cfg(target_env = "gnu")]
#[allow(dead_code, reason = "only the `malloc` family needs it")]
pub(crate) fn next_function(name: &CStr, version: Option<&CStr>) -> Option<NonNull<c_void>> {
    // SAFETY: both strings end in a zero byte.
    NonNull::new(unsafe {
        match version {
            Some(version) => libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), version.as_ptr()),
            None => libc::dlsym(libc::RTLD_NEXT, name.as_ptr()),
        }
    })
}

/// The first page of the module that has this `function`.
pub(crate) fn module_of(function: Option<NonNull<c_void>>) -> Option<usize> {
    Some(find_module(function?.addr().get())?.start)
}

/// The first page of the executable.
pub(crate) fn program_start() -> Option<usize> {
    // SAFETY: `getauxval` only returns a number.
    module_of(NonNull::new(unsafe { libc::getauxval(libc::AT_ENTRY) } as *mut c_void))
}
