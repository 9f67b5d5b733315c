//! heaptally over glibc's `malloc`, and what it asks of the C library.

#![cfg_attr(not(all(target_os = "linux", target_env = "gnu")), allow(unused))]

#[path = "../common/mod.rs"]
mod common;
mod heaptrack;

use std::alloc::System;
use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

#[cfg(target_os = "linux")]
use common::growth;
use common::{eventually, output, program};
use heaptally::export::recording::Recording;
use heaptally::{Logger, Part, Recorder, Tally, http};

#[global_allocator]
static ALLOCATOR: Tally<System> = Tally::system();

fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    let cases = cases![
        program_watches => helper(),
        nothing_periodic_walks_the_free_chunks,
        the_periodic_figure_is_near_glibcs_own,
        a_trim_lowers_the_resident_figure_and_not_the_held_one,
        free_pages_are_named_with_glibcs_settings,
        small_blocks_of_c_are_not_taken_for_free_pages,
        neither_a_fork_nor_a_scrape_waits_for_debug_information,
    ];
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    let of_heaptrack = heaptrack::CASES;
    #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
    let (cases, of_heaptrack) = (&[], &[]);
    common::main(&[cases, of_heaptrack], &[common::Setting::PLAIN])
}

fn program_watches() {
    Recorder::new(common::project::scratch("glibc-watched")).start().unwrap().finish();
    Logger::every(Duration::MAX).report();
    assert!(String::from_utf8(http::metrics(None).body).unwrap().contains("\nheaptally_committed_bytes "));
    eprintln!("asking");
    heaptally::fragmentation();
}

fn nothing_periodic_walks_the_free_chunks() {
    let spy = "#include <malloc.h>\n#include <unistd.h>
        struct mallinfo2 mallinfo2(void) { write(2, \"walked\\n\", 7); return (struct mallinfo2){ .arena = 1 }; }";
    let ran = output(program("program_watches").env("LD_PRELOAD", common::c_library("spy", spy, "")));
    assert_eq!(ran.ok().stderr, "asking\nwalked\n");
}

fn fill(blocks: usize, size: usize) -> Vec<Vec<u8>> {
    black_box((0..blocks).map(|_| vec![1; size]).collect())
}

/// The blocks are in the main heap, in two heaps of a thread's arena, and in mappings of their own.
fn the_periodic_figure_is_near_glibcs_own() {
    let _kept = (fill(20_000, 1000), std::thread::spawn(|| fill(80_000, 1000)).join().unwrap(), fill(2, 40 << 20));
    let recorder = Recorder::new(common::project::scratch("glibc-held")).start().unwrap();
    recorder.dump().unwrap();
    let periodic = Recording::open(recorder.path()).unwrap().points[0].committed.unwrap();
    let own = heaptally::fragmentation().unwrap().held_bytes;
    assert!(own > 170 << 20 && periodic.abs_diff(own) < own / 100, "{periodic} against {own}");
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_trim_lowers_the_resident_figure_and_not_the_held_one() {
    let mut blocks = fill(2000, 50_000);
    let full = heaptally::fragmentation().unwrap();
    assert!(full.held_resident_bytes > Some(100_000_000) && full.unused_resident_bytes() < Some(4 << 20), "{full:?}");
    blocks.chunks_mut(200).for_each(|many| many[..199].fill_with(Vec::new));
    // SAFETY: the function has no conditions.
    unsafe { libc::malloc_trim(0) };
    let trimmed = heaptally::fragmentation().unwrap();
    assert!(trimmed.held_bytes > 99_000_000 && trimmed.held_resident_bytes < Some(8 << 20), "{trimmed:?}");
    let report = Logger::every(Duration::MAX).report().to_string();
    assert!(report.lines().nth(1).unwrap().contains(" resident: "), "{report}");
}

#[cfg(target_os = "linux")]
fn free_pages_are_named_with_glibcs_settings() {
    let mut blocks = fill(10_000, 20_000);
    blocks.iter_mut().for_each(|block| (block.truncate(1), block.shrink_to_fit()).0);
    assert!(growth::resident().bytes(Part::FreePages).abs_diff(200_000_000) < 4_000_000);
    let report = Logger::every(Duration::MAX).report().to_string();
    assert!(report.contains("is in the allocator's free pages"), "{report}");
    assert!(report.contains("`malloc_trim(0)`") && report.contains("`MALLOC_ARENA_MAX=2`"), "{report}");
}

#[cfg(target_os = "linux")]
fn small_blocks_of_c_are_not_taken_for_free_pages() {
    // A large block leaves no free pages, whether it is freed or never written.
    let _reserved = (drop(fill(1, 300 << 20)), block!(500 << 20));
    let report = growth::check(Part::CHeap, growth::c_blocks(4000));
    assert!(report.contains("C heap ~2") && report.contains("or free pages"), "{report}");
}

static HOLDS_OPEN: AtomicBool = AtomicBool::new(false);
static IS_HELD: AtomicBool = AtomicBool::new(false);

/// Stands in for the C library's function, so that a thread can be stopped as it opens a file of code.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const libc::c_char, flags: libc::c_int, mode: libc::mode_t) -> libc::c_int {
    // SAFETY: the caller's arguments are those of `open`, which `openat` takes too.
    unsafe {
        if libc::access(path, libc::X_OK) == 0 && HOLDS_OPEN.swap(false, Relaxed) {
            IS_HELD.store(true, Relaxed);
            eventually("the release", || !IS_HELD.load(Relaxed));
        }
        libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path, flags, mode) as libc::c_int
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn neither_a_fork_nor_a_scrape_waits_for_debug_information() {
    let (_kept, line) = (heaptally::tag("a tag", || block!(1 << 20)), line!());
    let finds_the_line = move || heaptally::snapshot().buffers()[0].location().unwrap().line() == Some(line);
    HOLDS_OPEN.store(true, Relaxed);
    let loading = std::thread::spawn(finds_the_line);
    eventually("the loading", || IS_HELD.load(Relaxed));
    assert_eq!(http::metrics(None).status, 200);
    let mut status = -1;
    // SAFETY: the child uses only what is meant to survive a fork, and leaves by `_exit`. `status` is a local.
    unsafe {
        match libc::fork() {
            0 => libc::_exit((!finds_the_line()).into()),
            child => libc::waitpid(child, &mut status, 0),
        }
    };
    IS_HELD.store(false, Relaxed);
    assert!(status == 0 && loading.join().unwrap());
}
