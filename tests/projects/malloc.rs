//! `install!(malloc)` in real builds: in leak tests and benchmarks, and where it cannot work.

use std::process::Command;

use crate::common::project::Project;
use crate::common::{Ran, c_function, output};
use crate::leak_tests::{blamed_lines, marked_lines, verdicts};

const LEAK_TESTS: &str = include_str!("../fixtures/leak_c.rs");

/// Prints the bytes of one block of Rust's and one of C's, and C's share of them.
const MAIN: &str = r#"#![forbid(unsafe_op_in_unsafe_fn)]
heaptally::install!(malloc);
#[unsafe(no_mangle)]
pub extern "C" fn count() {
    let in_c = || unsafe { libc::free(std::hint::black_box(libc::strdup(c"text".as_ptr())).cast()) };
    let (_, usage) = heaptally::measure(|| (std::hint::black_box(vec![0_u8; 1000]), in_c()));
    println!("{} {:?}", usage.bytes_allocated, usage.c.map(|c| c.bytes_allocated));
}
#[allow(dead_code)]
fn main() {
    unsafe { libc::free(std::hint::black_box(libc::memalign(64, 64))) };
    count();
}"#;

fn project(name: &str, manifest: &str, file: &str) -> Project {
    let project = Project::with_features(name, "\"macros\"", &format!("libc = \"0.2\"\n{manifest}"));
    project.write(file, MAIN);
    project
}

#[track_caller]
fn assert_steps_aside(ran: Ran, why: &str) {
    let message = format!("heaptally: counting only Rust's allocations, because {why}");
    assert!(ran.status.success() && ran.stdout == "1000 None\n" && ran.stderr.contains(&message), "{ran:?}");
}

#[test]
fn leak_tests_over_c_blame_the_line_and_not_the_c_library() {
    let project = project("leaks-in-c", "", "src/main.rs");
    let ran = output(&mut project.write("tests/table.rs", LEAK_TESTS).cargo("test --test table"));
    let verdicts = verdicts(&ran);
    assert_eq!(verdicts.len(), 8, "{ran:?}");
    for (name, failure) in verdicts {
        assert_eq!(failure.is_some(), name.starts_with("leaks::"), "{name}: {}", failure.unwrap_or("passed"));
        failure.inspect(|text| assert_eq!(blamed_lines(text), marked_lines(LEAK_TESTS, name), "{name}: {text}"));
    }
    assert_eq!(output(&mut project.cargo("run -q")).ok().stdout, "1024 Some(24)\n");
}

#[test]
fn a_benchmark_fails_when_c_allocates_more() {
    const BENCH: &str = r#"heaptally::install!(malloc);
fn main() -> std::process::ExitCode {
    let size = std::env::var("SIZE").unwrap().parse().unwrap();
    let work = || unsafe { libc::free(std::hint::black_box(libc::malloc(size))) };
    heaptally::Bench::new().case("in C", work).run()
}"#;
    let manifest = "libc = \"0.2\"\n[[bench]]\nname = \"memory\"\nharness = false";
    let project = Project::with_features("bench-in-c", "\"bench\"", manifest);
    project.write("benches/memory.rs", BENCH);
    let bench = |size: &str, flag: &str| {
        output(project.cargo(&format!("bench --profile dev --bench memory{flag}")).env("SIZE", size))
    };
    bench("1000", " -- --accept").ok();
    bench("1000", "").ok();
    let grown = bench("50000", "");
    assert!(!grown.status.success() && grown.stdout.contains("benches/memory.rs:4"), "{grown:?}");
}

#[test]
fn another_malloc_in_the_program_wins() {
    let project = project("linked-malloc", "", "src/main.rs");
    let source = "void *__libc_malloc(unsigned long), *__libc_calloc(unsigned long, unsigned long);
        void *__libc_realloc(void *, unsigned long), __libc_free(void *);
        void *malloc(unsigned long size) { return __libc_malloc(size); }
        void *calloc(unsigned long count, unsigned long size) { return __libc_calloc(count, size); }
        void *realloc(void *block, unsigned long size) { return __libc_realloc(block, size); }
        void free(void *block) { __libc_free(block); }";
    output(Command::new("cc").args(["-c", "-fPIC", "other.c"]).current_dir(&project.write("other.c", source).0)).ok();
    let script = r#"fn main() { println!("cargo::rustc-link-arg={}/other.o", env!("CARGO_MANIFEST_DIR")); }"#;
    assert_steps_aside(
        output(&mut project.write("build.rs", script).cargo("run -q")),
        "another allocator in the program",
    );
}

#[test]
fn a_shared_library_counts_only_rust() {
    if let Some(library) = std::env::var_os("LIBRARY") {
        // SAFETY: that is the type of `count`.
        return unsafe { c_function::<extern "C" fn()>(library, c"count")() };
    }
    output(&mut project("malloc_plugin", "[lib]\ncrate-type = [\"cdylib\"]", "src/lib.rs").cargo("build")).ok();
    let mut host = Command::new(std::env::current_exe().unwrap());
    host.args(["--exact", "malloc::a_shared_library_counts_only_rust"]);
    let mut ran = output(host.env("LIBRARY", Project::target().join("debug/libmalloc_plugin.so")));
    ran.stdout = ran.stdout.split_inclusive('\n').filter_map(|line| Some(&line[line.find("1000 ")?..])).collect();
    assert_steps_aside(ran, "`install!(malloc)` works only in a program");
}

#[test]
#[ignore = "builds the library in other ways"]
fn heaptally_in_a_rust_dylib_is_no_endless_loop() {
    // Cargo links a dylib to the shared standard library only when it is another package's dependency.
    project("malloc_dylib", "[lib]\ncrate-type = [\"dylib\"]", "src/lib.rs").write("src/lib.rs", "pub use heaptally;");
    let project = project("malloc-dylib-user", "malloc_dylib = { path = \"../malloc_dylib\" }", "src/main.rs");
    let main = "use malloc_dylib::heaptally;\nheaptally::install!(malloc);
        fn main() { print!(\"{}\", heaptally::is_installed()) }";
    let ran = output(&mut project.write("src/main.rs", main).cargo("run -q")).ok();
    // Code in a dylib ignores the program's global allocator.
    assert_eq!(ran.stdout, "false");
}

#[test]
#[ignore = "builds the library in other ways"]
fn it_works_with_other_linkers_and_says_why_not_in_a_static_program() {
    let manifest = "[profile.release]\nlto = \"fat\"\nstrip = true\npanic = \"abort\"";
    let project = project("malloc-builds", manifest, "src/main.rs");
    let run = |flags: &str| output(project.cargo("run -q --release --target host-tuple").env("RUSTFLAGS", flags));
    for flags in ["", "-C link-arg=-fuse-ld=bfd -C relocation-model=static"] {
        assert_eq!(run(flags).ok().stdout, "1024 Some(24)\n", "{flags}");
    }
    assert_steps_aside(run("-C target-feature=+crt-static"), "`install!(malloc)` needs Linux");
}
