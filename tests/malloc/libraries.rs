//! Real libraries, and other tools that watch `malloc`.

use std::collections::HashMap;
use std::ffi::{c_char, c_int, c_void};
use std::process::Command;
use std::ptr::null_mut;
use std::time::Duration;

use heaptally::{Logger, Outcome, Report, Sampling, Site, Source};

use crate::common::project::scratch;
use crate::common::{Case, at_line, c_function, c_library, output, program};
use crate::{cases, libraries};

pub const CASES: &[Case] = cases![
    libraries::statements_that_are_never_finalised_are_the_suspect => needs("SQLite"),
    libraries::a_new_in_a_loaded_library_is_the_suspect => needs("g++"),
    libraries::heaptrack_sees_the_same_blocks => needs("heaptrack, SQLite and g++"),
    libraries::valgrind_and_we_stay_out_of_each_others_way => needs("Valgrind"),
    libraries::a_preloaded_allocator_keeps_its_place,
    libraries::so_do_glibcs_checks_of_the_heap => needs("glibc 2.34 or later"),
    libraries::program_overruns => helper(),
    libraries::program_works => helper(),
    libraries::program_tells_what_is_counted => helper(),
];

const SQLITE: &str = "libsqlite3.so.0";

/// The last report of a leaking run, after checking that a run that does not leak has no suspect.
fn last_report(step: impl Fn(bool)) -> Report {
    let [fixed, leaking] = [false, true].map(|leaks| {
        let mut logger = Logger::every(Duration::MAX);
        (0..10).map(|_| (step(leaks), logger.report()).1).fold(None, |_, report| Some(report)).unwrap()
    });
    assert!(fixed.verdict().outcome == Outcome::Steady && !fixed.verdict().has_growth(), "{fixed}");
    leaking
}

const PREPARE_LINE: u32 = line!() + 12;

/// Returns a function that runs a query, and finalises its statement unless it is to leak.
fn sqlite() -> impl Fn(bool) {
    type Prepare = extern "C" fn(*mut c_void, *const c_char, c_int, &mut *mut c_void, usize) -> c_int;
    let open: extern "C" fn(*const c_char, &mut *mut c_void) -> c_int = unsafe { c_function(SQLITE, c"sqlite3_open") };
    let [step, finalize]: [extern "C" fn(*mut c_void) -> c_int; 2] =
        [c"sqlite3_step", c"sqlite3_finalize"].map(|name| unsafe { c_function(SQLITE, name) });
    let (prepare, mut database): (Prepare, _) = (unsafe { c_function(SQLITE, c"sqlite3_prepare_v2") }, null_mut());
    assert_eq!(open(c":memory:".as_ptr(), &mut database), 0);
    move |leaks| {
        let (query, mut statement) = (c"SELECT count(*), hex(zeroblob(3000)) FROM sqlite_master", null_mut());
        assert_eq!(prepare(database, query.as_ptr(), -1, &mut statement, 0), 0);
        assert!(leaks || (step(statement), finalize(statement)) == (100, 0));
    }
}

fn statements_that_are_never_finalised_are_the_suspect() {
    let query = sqlite();
    let report = last_report(|leaks| (0..2000).for_each(|_| query(leaks)));
    let site = report.suspects().first().unwrap_or_else(|| panic!("{report}")).site();
    assert_eq!(at_line(std::slice::from_ref(site), PREPARE_LINE).len(), 1, "{report}");
    assert!(site.to_string().ends_with(", in sqlite3_prepare_v2 of libsqlite3.so.0"), "{report}");
}

fn cpp_library() -> std::path::PathBuf {
    let source = r#"#include <map>
        #include <string>
        #include <vector>
        namespace cache {
            struct alignas(64) Entry { std::vector<std::string> words; std::map<int, int> counts; };
            Entry *volatile last;
            Entry *load(int words) {
                Entry *entry = last = new Entry;
                for (int i = 0; i < words; i++) { entry->words.emplace_back(i * 7, 'x'); entry->counts[i] = i; }
                try { throw entry->words; } catch (...) {}
                return entry;
            }
            void use(bool leaks) { Entry *entry = load(30); if (!leaks) delete entry; last = nullptr; }
        }"#;
    c_library("cpp", source, "-lstdc++")
}

fn cache_use(library: impl AsRef<std::path::Path>) -> extern "C" fn(bool) {
    unsafe { c_function(library, c"_ZN5cache3useEb") }
}

fn a_new_in_a_loaded_library_is_the_suspect() {
    let call = cache_use(cpp_library());
    let (report, line) = (last_report(|leaks| (0..500).for_each(|_| call(leaks))), line!());
    let site: &Site = report.suspects().first().unwrap_or_else(|| panic!("{report}")).site();
    assert_eq!(at_line(std::slice::from_ref(site), line).len(), 1, "{report}");
    assert!(site.to_string().ends_with(", in cache::use of lib.so"), "{report}");
}

/// An allocation of this size marks the start and the end of the work.
const MARK: usize = 54_321;

/// Prints C's allocations, frees and bytes during the work, and the sizes of the blocks that it left.
fn program_works() {
    heaptally::set_sampling(Sampling::All);
    let (query, call) = (sqlite(), cache_use(std::env::var("LIBRARY").unwrap()));
    let mark = || {
        let before = heaptally::snapshot().only(Source::C);
        unsafe { libc::free(std::hint::black_box(libc::malloc(MARK))) };
        (before, heaptally::snapshot().only(Source::C))
    };
    // heaptrack loads libstdc++ at the start, so the first exception allocates no thread-locals there.
    call(false);
    let (_, before) = mark();
    (0..300).for_each(|round| (query(round % 10 == 0), call(round % 10 == 0)).0);
    let (after, _) = mark();
    let ([from, to], diff) = ([before.stats(), after.stats()], after.diff(&before));
    print!(
        "{} {} {}",
        to.num_allocs - from.num_allocs,
        to.num_frees - from.num_frees,
        to.bytes_allocated - from.bytes_allocated
    );
    diff.buffers().iter().for_each(|buffer| print!(" {}", buffer.size()));
}

/// heaptrack has requested sizes, which glibc rounds up. It may add up to 16 bytes more, which are too few to split off.
fn heaptrack_sees_the_same_blocks() {
    let (library, log) = (cpp_library(), scratch("heaptrack").join("log"));
    let ours = output(program("libraries::program_works").env("LIBRARY", &library)).ok().stdout;
    let ours: Vec<u64> = ours.split(' ').map(|number| number.parse().unwrap()).collect();
    let preload = [
        ("LD_PRELOAD", "/usr/lib/heaptrack/libheaptrack_preload.so"),
        ("DUMP_HEAPTRACK_OUTPUT", log.to_str().unwrap()),
    ];
    let ran = output(program("libraries::program_works").env("LIBRARY", &library).envs(preload)).ok();
    assert!(ran.stderr.contains("counting only Rust's allocations"), "{ran:?}");

    let (log, mark) = (std::fs::read_to_string(log).unwrap(), format!("\n+ {MARK:x} "));
    let (mut allocs, mut frees, mut bytes, mut live) = (0, 0, 0, HashMap::new());
    let events = log.split(&mark).nth(1).unwrap().lines().map(|line| Vec::from_iter(line.split(' ')));
    // The first event is the mark's own free.
    for event in events.filter(|words| ["+", "-"].contains(&words[0])).skip(1) {
        if let ["+", size, _, address] = event[..] {
            let size = (u64::from_str_radix(size, 16).unwrap() + 8).next_multiple_of(16).max(32) - 8;
            (allocs, bytes, _) = (allocs + 1, bytes + size, live.insert(address, size));
        } else {
            (frees, _) = (frees + 1, live.remove(event[1]));
        }
    }
    let mut left = Vec::from_iter(live.into_values());
    left.sort_unstable_by(|a, b| b.cmp(a));
    println!("heaptrack: {allocs} {frees} {bytes} {}; heaptally: {:?} {}", left.len(), &ours[..3], ours.len() - 3);
    assert!(allocs > 10_000 && left.len() > 1000);
    assert_eq!((ours[0], ours[1], ours.len() - 3), (allocs, frees, left.len()));
    assert!((bytes..=bytes + 16 * allocs).contains(&ours[2]), "{} against {bytes}", ours[2]);
    assert!(ours[3..].iter().zip(left).all(|(ours, theirs)| (theirs..=theirs + 16).contains(ours)));
}

fn program_tells_what_is_counted() {
    let (_, usage) = heaptally::measure(|| unsafe {
        libc::free(libc::realloc(libc::strdup(std::hint::black_box(c"text").as_ptr()).cast(), 100));
        crate::block!(1000)
    });
    print!("{} {:?}", usage.bytes_allocated, heaptally::stats().of(Source::C));
}

fn valgrind_and_we_stay_out_of_each_others_way() {
    for flags in ["--tool=dhat", "--tool=dhat --soname-synonyms=somalloc=nouserintercepts"] {
        let mut valgrind = Command::new("valgrind");
        valgrind.args(flags.split(' ')).arg("--dhat-out-file=/dev/null").arg(std::env::current_exe().unwrap());
        let ran = output(valgrind.env("TEST_CASE", "libraries::program_tells_what_is_counted")).ok();
        assert!(ran.stdout == "1000 None" && ran.stderr.contains("replaces `malloc`"), "{ran:?}");
    }
}

fn program_overruns() {
    unsafe {
        let block = std::hint::black_box(libc::malloc(10)).cast::<u8>();
        block.add(10).write_volatile(!block.add(10).read_volatile());
        libc::free(block.cast());
    }
}

fn so_do_glibcs_checks_of_the_heap() {
    let checks = [("LD_PRELOAD", "libc_malloc_debug.so.0"), ("MALLOC_CHECK_", "3")];
    let ran = output(program("libraries::program_overruns").envs(checks));
    assert!(ran.stderr.contains("counting only Rust's") && ran.stderr.contains("free(): invalid pointer"), "{ran:?}");
}

/// This allocator aborts if it is given a block that is not its own.
fn a_preloaded_allocator_keeps_its_place() {
    let source = "#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>
        static _Alignas(16) char heap[64 << 20];
        static size_t used;
        void *malloc(size_t size) { return heap + __sync_fetch_and_add(&used, (size + 16) & ~15); }
        void *calloc(size_t count, size_t size) { return malloc(count * size); }
        void free(void *block) { if (block && (size_t)((char *)block - heap) > sizeof heap) abort(); }
        void *realloc(void *block, size_t size) { free(block); void *new = malloc(size); return block ? memmove(new, block, size) : new; }
        __attribute__((destructor)) static void end(void) { if (used) write(1, \" used\", 5); }";
    let library = c_library("bump", source, "-fno-builtin");
    let ran = output(program("libraries::program_tells_what_is_counted").env("LD_PRELOAD", library)).ok();
    assert_eq!(ran.stdout, "1000 None used");
    assert!(
        ran.stderr.starts_with("heaptally: counting only Rust's allocations, because another allocator"),
        "{ran:?}"
    );
}
