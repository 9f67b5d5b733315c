//! What C programs and the C library do to `malloc`.

#![allow(clippy::undocumented_unsafe_blocks, reason = "each calls C's functions as C would")]

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::ptr::null_mut;

use heaptally::{Counters, Source};

use crate::common::{Case, c_function, c_library, eventually, output, program};
use crate::{block, c_library, cases, churn, rust, show_heap, under_load};

pub const CASES: &[Case] = cases![
    c_library::every_function_counts_its_usable_size_once,
    c_library::rusts_blocks_are_not_counted_as_cs,
    c_library::failures_count_nothing_and_set_errno,
    c_library::errno_survives_the_cold_path => not_in(crate::RETAINERS),
    c_library::looking_changes_none_of_cs_figures,
    c_library::blocks_from_before_main_and_from_the_loader_come_back,
    c_library::program_frees_an_early_block => helper(),
    c_library::fork_handlers_may_allocate_and_wait_for_threads_that_do,
    c_library::program_forks => helper(),
    c_library::a_fork_does_not_deadlock_with_streams,
    c_library::nor_with_the_loaders_lock,
    c_library::nor_with_a_thread_that_registers_handlers,
    c_library::a_wrapper_of_mmap_may_allocate,
    #[cfg(target_arch = "x86_64")]
    c_library::the_cold_path_keeps_the_vector_registers,
    c_library::threads_started_by_c_count_and_leave_no_slot,
    c_library::the_c_library_may_hold_a_threads_lock,
    c_library::a_cancelled_thread_is_not_ended_inside_malloc,
];

unsafe extern "C" {
    fn valloc(size: usize) -> *mut c_void;
    fn pvalloc(size: usize) -> *mut c_void;
}

fn c() -> Counters {
    heaptally::stats().of(Source::C).expect("C is counted")
}

fn errno() -> &'static mut c_int {
    unsafe { &mut *libc::__errno_location() }
}

fn c_churn() {
    let blocks = [24, 3000, 70_000, 200_000].map(|size| black_box(unsafe { libc::malloc(size) }));
    blocks.into_iter().for_each(|block| unsafe { libc::free(black_box(libc::realloc(block, 5000))) });
}

fn every_function_counts_its_usable_size_once() {
    let (mut random, mut blocks) = (fastrand::Rng::with_seed(1), [null_mut::<c_void>(); 200]);
    let (mut expected, mut peak) = (c(), 0);
    heaptally::reset_peak();
    for _ in 0..20_000 {
        let (block, bits) = (&mut blocks[random.usize(..200)], random.u32(..19));
        let (size, align, old) = (random.usize(..1 << bits), 8 << random.u32(..11), *block);
        let (old_size, call) = (unsafe { libc::malloc_usable_size(old) }, random.u8(..9));
        *block = black_box(unsafe {
            match (old.is_null(), call) {
                (_, 0) => libc::realloc(old, size),
                (_, 1) => libc::reallocarray(old, size / 8, 8),
                (false, _) => (libc::free(old), null_mut()).1,
                (true, 2) => libc::calloc(size, 1),
                (true, 3) => libc::memalign(align, size),
                (true, 4) => libc::aligned_alloc(align, size),
                (true, 5) => (assert_eq!(libc::posix_memalign(block, align, size), 0), *block).1,
                (true, 6) => valloc(size),
                (true, 7) => pvalloc(size),
                (true, _) => libc::malloc(size),
            }
        });
        let new_size = unsafe { libc::malloc_usable_size(*block) };
        let wanted = if old.is_null() { [16, 16, 16, align, align, align, 4096, 4096, 16][call as usize] } else { 16 };
        assert!(block.addr().is_multiple_of(wanted) && !(old.is_null() && block.is_null()));
        expected.num_frees += u64::from(!old.is_null());
        expected.num_allocs += u64::from(!block.is_null());
        expected.num_reallocs += u64::from(!old.is_null() && !block.is_null());
        expected.bytes_allocated += new_size as u64;
        expected.net_bytes += new_size as i64 - old_size as i64;
        peak = peak.max(expected.net_bytes);
    }
    assert_eq!((c(), heaptally::stats().peak_bytes_in_use as i64), (expected, peak + rust().net_bytes));
    // Every large block is tracked, and none that was freed.
    let mut large = Vec::from_iter(blocks.map(|it| (it as u64, unsafe { libc::malloc_usable_size(it) } as u64)));
    let snapshot = heaptally::snapshot().only(Source::C);
    let mut tracked = Vec::from_iter(snapshot.buffers().iter().map(|it| (it.address(), it.size())));
    for list in [&mut large, &mut tracked] {
        list.retain(|block| block.1 >= 64 << 10);
        list.sort_unstable();
    }
    assert!(!large.is_empty() && large == tracked, "{large:?} {tracked:?}");
}

fn rusts_blocks_are_not_counted_as_cs() {
    #[repr(align(256))]
    #[derive(Clone, Copy)]
    struct Aligned(u8);
    let before = (c(), rust());
    let (mut plain, mut aligned) = (black_box(vec![0_u8; 100_000]), black_box(vec![Aligned(7)]));
    plain.reserve_exact(100_000);
    aligned.reserve_exact(9);
    assert!(aligned.as_ptr().is_aligned() && aligned[0].0 == 7);
    assert_eq!((c(), rust().net_bytes - before.1.net_bytes), (before.0, 202_560));
}

fn failures_count_nothing_and_set_errno() {
    let (kept, huge) = ([100, 100_000].map(|size| unsafe { libc::malloc(size) }), black_box(usize::MAX / 4));
    let calls: [&dyn Fn() -> *mut c_void; 7] = unsafe {
        [
            &|| libc::malloc(huge),
            &|| libc::calloc(huge, 8),
            &|| libc::realloc(kept[0], huge),
            &|| libc::realloc(kept[1], huge),
            &|| libc::reallocarray(kept[0], huge, 8),
            &|| libc::memalign(64, huge),
            &|| pvalloc(usize::MAX),
        ]
    };
    let (before, mut untouched) = (c(), kept[0]);
    for (index, call) in calls.into_iter().enumerate() {
        *errno() = 0;
        assert_eq!((black_box(call()), *errno()), (null_mut(), libc::ENOMEM), "call {index}");
    }
    let codes = [(3, 8), (64, huge)].map(|(align, size)| unsafe { libc::posix_memalign(&mut untouched, align, size) });
    assert_eq!((codes, untouched, c()), ([libc::EINVAL, libc::ENOMEM], kept[0], before));
    let is_tracked = || heaptally::snapshot().buffers().iter().any(|it| it.address() == kept[1] as u64);
    assert!(is_tracked());
    assert_eq!(kept.map(|block| black_box(unsafe { libc::realloc(block, black_box(0)) })), [null_mut(); 2]);
    assert!(!is_tracked() && c().num_frees == before.num_frees + 2 && c().num_allocs == before.num_allocs);
}

/// Under this limit, the calls that heaptally makes for its own memory fail.
fn errno_survives_the_cold_path() {
    let limit = |bytes| unsafe {
        libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY })
    };
    heaptally::set_sampling(heaptally::Sampling::Off);
    let mut blocks: Vec<*mut c_void> = (0..100_000).map(|_| unsafe { libc::malloc(200) }).collect();
    blocks.iter().step_by(2).for_each(|&block| unsafe { libc::free(block) });
    heaptally::set_sampling(heaptally::Sampling::All);
    limit(0);
    *errno() = 1234;
    blocks.iter_mut().step_by(2).take(40_000).for_each(|block| *block = unsafe { libc::malloc(200) });
    blocks.iter_mut().skip(1).step_by(2).for_each(|block| *block = unsafe { libc::realloc(*block, 199) });
    blocks.iter().take(80_000).for_each(|&block| unsafe { libc::free(block) });
    let seen = *errno();
    limit(libc::RLIM_INFINITY);
    assert_eq!((seen, heaptally::overhead().dropped_blocks > 0), (1234, true));
}

/// Our own calls to the C library allocate: to list folders, and to register destructors that run outside any guard.
fn looking_changes_none_of_cs_figures() {
    let look = || {
        let _kept = block!(1 << 20);
        let before = c();
        show_heap();
        heaptally::measure(|| (heaptally::threads(), heaptally::resident()));
        assert_eq!(c(), before);
    };
    let live_after_a_look = || (std::thread::spawn(look).join().unwrap(), c().net_bytes).1;
    assert_eq!(live_after_a_look(), live_after_a_look());
}

fn preloaded(case: &str, source: &str) {
    let mut command = program(case);
    command.envs(std::env::vars().filter(|(name, _)| name.starts_with("HEAPTALLY_")));
    // An emulator must not load the library itself.
    let library = c_library("preloaded", source, "").into_os_string().into_string().unwrap();
    match std::env::var_os("TEST_RUNNER") {
        Some(_) => command.env("QEMU_SET_ENV", format!("LD_PRELOAD={library}")),
        None => command.env("LD_PRELOAD", library),
    };
    output(&mut command).ok();
}

fn blocks_from_before_main_and_from_the_loader_come_back() {
    let source = "#include <stdlib.h>
        void *early;
        __attribute__((constructor)) static void start(void) { early = malloc(100008); }";
    preloaded("c_library::program_frees_an_early_block", source);

    let with_tls = c_library("tls", "__thread char big[70000]; int touch(void) { return big[1]++; }", "");
    let path = std::ffi::CString::new(with_tls.into_os_string().into_encoded_bytes()).unwrap();
    let live_after = |rounds: usize| {
        for _ in 0..rounds {
            let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
            let touch: extern "C" fn() -> c_int =
                unsafe { std::mem::transmute(libc::dlsym(library, c"touch".as_ptr())) };
            assert_eq!((touch(), std::thread::spawn(move || touch()).join().unwrap()), (0, 0));
            unsafe { libc::dlclose(library) };
        }
        c().num_allocs - c().num_frees
    };
    assert_eq!(live_after(3), live_after(30));
}

fn program_frees_an_early_block() {
    let early = unsafe { *libc::dlsym(libc::RTLD_DEFAULT, c"early".as_ptr()).cast::<*mut c_void>() };
    let (snapshot, before) = (heaptally::snapshot(), c().net_bytes);
    let buffer = snapshot.buffers().iter().find(|buffer| buffer.address() == early as u64).unwrap();
    assert_eq!((buffer.size(), buffer.frames()[0].function()), (100_008, Some("start")));
    unsafe { libc::free(early) };
    assert_eq!(before - c().net_bytes, 100_008);
}

/// The library registers its handlers before heaptally's constructor runs.
fn fork_handlers_may_allocate_and_wait_for_threads_that_do() {
    let source = "#include <pthread.h>\n#include <stdlib.h>
        static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
        static void *volatile block;
        static void allocate(void) { block = malloc(100000); free(block); }
        static void before(void) { pthread_mutex_lock(&lock); allocate(); }
        static void after(void) { allocate(); pthread_mutex_unlock(&lock); }
        void work(void) { before(); after(); }
        __attribute__((constructor)) static void start(void) { pthread_atfork(before, after, after); }";
    preloaded("c_library::program_forks", source);
}

fn fork_under(loads: &[&(dyn Fn() + Sync)]) {
    unsafe { libc::alarm(60) };
    under_load(loads, || {
        for _ in 0..if std::env::var_os("TEST_RUNNER").is_some() { 10 } else { 100 } {
            let (child, mut status) = (unsafe { libc::fork() }, -1);
            if child == 0 {
                c_churn();
                unsafe { libc::_exit(libc::fclose(libc::fopen(c"/dev/null".as_ptr(), c"r".as_ptr()))) };
            }
            unsafe { libc::waitpid(child, &mut status, 0) };
            assert_eq!(status, 0);
        }
    });
}

fn program_forks() {
    let work: extern "C" fn() = unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"work".as_ptr())) };
    fork_under(&[&|| (work(), std::thread::yield_now()).0, &c_churn, &churn]);
}

/// `getline` allocates with its stream locked, `fflush` waits for that with the list of streams locked, and `fork` locks
/// that list after its handlers.
fn a_fork_does_not_deadlock_with_streams() {
    let file = unsafe { libc::tmpfile() } as usize;
    (0..300_000).for_each(|_| _ = unsafe { libc::fputc(b'x'.into(), file as _) });
    let read = || unsafe {
        let (mut line, mut size) = (null_mut(), 0);
        libc::rewind(file as _);
        assert_eq!(libc::getline(&mut line, &mut size, file as _), 300_000);
        libc::free(line.cast());
    };
    fork_under(&[&read, &|| _ = unsafe { libc::fflush(null_mut()) }]);
}

/// Taking a snapshot keeps forks out while it waits for the loader's lock, whose holder opens a stream.
fn nor_with_the_loaders_lock() {
    extern "C" fn open_a_stream(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        std::thread::sleep(std::time::Duration::from_millis(2));
        unsafe { libc::fclose(libc::fopen(c"/dev/null".as_ptr(), c"r".as_ptr())) + 1 }
    }
    let iterate = || {
        unsafe { libc::dl_iterate_phdr(Some(open_a_stream), null_mut()) };
        std::thread::sleep(std::time::Duration::from_millis(1));
    };
    let look = || {
        heaptally::snapshot().write_json(std::io::sink(), heaptally::export::Symbols::Later).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(1));
    };
    fork_under(&[&iterate, &look]);
}

/// glibc grows its list of handlers under a lock that `fork` takes between handlers. So that must not count, or wait.
fn nor_with_a_thread_that_registers_handlers() {
    unsafe extern "C" {
        fn __register_atfork(before: usize, parent: usize, child: usize, module: usize) -> c_int;
    }
    let before = (c(), heaptally::overhead().own_bytes);
    (0..20_000).for_each(|_| assert_eq!(unsafe { __register_atfork(0, 0, 0, 0) }, 0));
    assert_eq!((c(), heaptally::overhead().own_bytes), before);
}

fn a_wrapper_of_mmap_may_allocate() {
    let source = "#include <stdlib.h>\n#include <sys/syscall.h>\n#include <unistd.h>
        void *volatile early;
        static void note(void) { void *volatile block = malloc(32); free(block); }
        void *mmap(void *at, size_t len, int a, int b, int c, long d) { note(); return (void *)syscall(SYS_mmap, at, len, a, b, c, d); }
        int munmap(void *at, size_t len) { note(); return syscall(SYS_munmap, at, len); }
        int madvise(void *at, size_t len, int advice) { note(); return syscall(SYS_madvise, at, len, advice); }
        __attribute__((constructor)) static void start(void) { alarm(60); early = malloc(100008); }";
    preloaded("c_library::program_frees_an_early_block", source);
}

#[cfg(target_arch = "x86_64")]
fn the_cold_path_keeps_the_vector_registers() {
    heaptally::set_sampling(heaptally::Sampling::All);
    unsafe { libc::free(black_box(libc::malloc(100))) };
    let mut values = [1.5_f64, 2.5];
    let [first, second] = &mut values;
    unsafe {
        std::arch::asm!(
            "call {}", "mov rdi, rax", "call {}", sym libc::malloc, sym libc::free,
            inout("rdi") 100_usize => _, inout("xmm0") *first, inout("xmm1") *second, clobber_abi("C"),
        );
    }
    assert_eq!(values, [1.5, 2.5]);
}

fn threads_started_by_c_count_and_leave_no_slot() {
    let source = "#include <limits.h>\n#include <pthread.h>\n#include <stdlib.h>
        static void *volatile kept;
        static int done;
        static void *keep(void *unused) { kept = malloc(100008); __sync_fetch_and_add(&done, 1); return 0; }
        static void *idle(void *unused) { __sync_fetch_and_add(&done, 1); return 0; }
        void run(void) {
            pthread_attr_t attributes;
            pthread_t thread;
            pthread_attr_init(&attributes);
            pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
            for (int i = 0; i < 200; i++) {
                // Stacks this large overflow glibc's cache, so exiting threads free each other's blocks.
                pthread_attr_setstacksize(&attributes, i % 4 ? 30 << 20 : 128 << 10);
                pthread_create(&thread, &attributes, i % 4 ? idle : keep, 0);
            }
            while (__sync_fetch_and_add(&done, 0) < 200) sched_yield();
            // The last thread's exit frees hundreds of blocks.
            pthread_t small[600];
            pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_JOINABLE);
            pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN + (48 << 10));
            for (int i = 0; i < 600; i++) if (pthread_create(small + i, &attributes, idle, 0)) abort();
            for (int i = 0; i < 600; i++) pthread_join(small[i], 0);
            pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
            pthread_attr_setstacksize(&attributes, 41 << 20);
            pthread_create(&thread, &attributes, idle, 0);
        }";
    let threads = std::fs::read_dir("/proc/self/task").unwrap().count();
    unsafe { c_function::<extern "C" fn()>(c_library("threads", source, ""), c"run")() };
    eventually("the threads' ends", || std::fs::read_dir("/proc/self/task").unwrap().count() <= threads);
    assert_eq!(heaptally::threads().iter().filter(|row| row.id.is_some()).count(), 1);
    let snapshot = heaptally::snapshot();
    let text = snapshot.sites()[0].to_string();
    assert!(text.contains(" in 50 blocks") && text.ends_with("at keep of lib.so"), "{text}");
}

/// `pthread_getattr_np` allocates under the lock that asking for a stack's bounds would take.
fn the_c_library_may_hold_a_threads_lock() {
    extern "C" fn ask(_: *mut c_void) -> *mut c_void {
        unsafe {
            let mut attributes = std::mem::zeroed();
            assert_eq!(libc::pthread_getattr_np(libc::pthread_self(), &mut attributes), 0);
        }
        null_mut()
    }
    heaptally::set_sampling(heaptally::Sampling::All);
    unsafe {
        let mut thread = 0;
        libc::alarm(30);
        libc::pthread_create(&mut thread, null_mut(), ask, null_mut());
        libc::pthread_join(thread, null_mut());
    }
    let sites: Vec<_> = heaptally::snapshot().sites().iter().map(ToString::to_string).collect();
    assert!(sites.iter().any(|site| site.contains("ask (") && site.contains("c_library.rs")), "{sites:#?}");
}

/// A fork holds all of our locks, so the thread often sleeps as it waits for one.
fn a_cancelled_thread_is_not_ended_inside_malloc() {
    let source = "#include <pthread.h>\n#include <stdlib.h>
        static void *volatile block;
        static void *body(void *rounds) {
            pthread_cancel(pthread_self());
            for (*(int *)rounds = 0; *(int *)rounds < 2000; ++*(volatile int *)rounds) { block = malloc(70000); free(block); }
            return 0;
        }
        int run(void) { pthread_t t; int rounds; pthread_create(&t, 0, body, &rounds); pthread_join(t, 0); return rounds; }";
    let run = unsafe { c_function::<extern "C" fn() -> c_int>(c_library("cancel", source, ""), c"run") };
    run();
    fork_under(&[&|| assert_eq!(run(), 2000)]);
}
