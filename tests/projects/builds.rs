//! Unusual ways to build a program, over both allocators and in both modes.

use std::process::Command;

use heaptally::export::SymbolStore;
use heaptally::export::recording::Recording;

use crate::common::output;
use crate::common::project::Project;

/// Blocks cross between this crate's code and the standard library's in both directions.
const MAIN: &str = r#"fn main() {
    let before = heaptally::stats().bytes_in_use;
    let kept = std::hint::black_box(vec![1_u8; 1 << 20]);
    let mut text = std::env::current_dir().unwrap().display().to_string();
    std::io::Read::read_to_string(&mut std::fs::File::open("Cargo.toml").unwrap(), &mut text).unwrap();
    std::thread::spawn(move || drop(text)).join().unwrap();
    println!("{} {} {}", heaptally::is_installed(), heaptally::stats().bytes_in_use - before, heaptally::snapshot());
    drop(kept);
}"#;

fn project(name: &str, profile: &str) -> Project {
    let project = Project::with_features(name, "\"mimalloc\"", profile);
    let system = "#[global_allocator] static A: heaptally::Tally<std::alloc::System> = heaptally::Tally::system();";
    project.write(&format!("src/bin/{name}-mimalloc.rs"), &format!("{MAIN} heaptally::install!();"));
    project.write(&format!("src/bin/{name}-system.rs"), &format!("{MAIN} {system}"));
    project
}

fn check(project: &Project, command: &mut Command, place: &str) {
    for mode in ["", "all"] {
        let printed = output(command.env("HEAPTALLY_SAMPLE", mode).current_dir(&project.0)).ok().stdout;
        assert!(printed.starts_with("true 1048576 ") && printed.contains("1.0 MiB in 1 block"), "{printed}");
        assert!(printed.contains(place), "{printed}");
    }
}

#[test]
#[ignore = "needs a release build and strip"]
fn fat_lto_and_panic_abort_keep_the_line_and_stripping_keeps_the_totals() {
    let project = project(
        "lto",
        "[profile.release]\nlto = \"fat\"\npanic = \"abort\"\nopt-level = 1\ndebug = \"line-tables-only\"",
    );
    output(&mut project.cargo("build --release")).ok();
    for name in ["lto-mimalloc", "lto-system"] {
        let (built, stripped) = (Project::target().join("release").join(name), project.0.join(name));
        check(&project, &mut Command::new(&built), &format!("main (src/bin/{name}.rs:3)"));
        output(Command::new("strip").arg(built).arg("-o").arg(&stripped)).ok();
        check(&project, &mut Command::new(stripped), &format!("at {name}+0x"));
    }
}

#[test]
#[ignore = "builds mimalloc again"]
fn with_a_dynamic_standard_library_it_steps_aside_and_says_so() {
    let project = project("dynamic", "");
    let libraries = output(Command::new("rustc").args(["--print", "target-libdir"])).ok().stdout;
    for name in ["dynamic-mimalloc", "dynamic-system"] {
        output(&mut project.cargo(&format!("rustc --bin {name} -- -C prefer-dynamic"))).ok();
        let mut program = Command::new(Project::target().join("debug").join(name));
        assert!(!output(program.env_remove("LD_LIBRARY_PATH")).status.success(), "it needs the shared library");
        for mode in ["", "all"] {
            program.env("LD_LIBRARY_PATH", libraries.trim()).env("HEAPTALLY_SAMPLE", mode).current_dir(&project.0);
            let ran = output(&mut program).ok();
            assert!(ran.stdout.starts_with("false 0 ") && ran.stderr.contains("`-C prefer-dynamic`"), "{ran:?}");
        }
    }
}

#[test]
fn a_lean_build_records_and_warns_of_the_variables_that_it_lacks() {
    let project = Project::with_features("lean", "\"record-lean\"", "");
    project
        .write("src/main.rs", "heaptally::install!(); fn main() { std::hint::black_box(vec![1_u8; 1 << 20]).leak(); }");
    output(&mut project.cargo("build")).ok();
    let (mut program, folder) = (Command::new(Project::target().join("debug/lean")), project.0.join("out"));
    let lacking = [("HEAPTALLY_RETAINERS", "1"), ("HEAPTALLY_LOG", "1s"), ("HEAPTALLY_SYMBOLS", "resolve")];
    let warnings = output(program.env("HEAPTALLY_OUT", &folder).envs(lacking)).ok().stderr;
    assert_eq!(warnings.lines().count(), 3, "{warnings}");
    for (warning, (name, _)) in warnings.lines().zip(lacking) {
        assert!(warning.starts_with(&format!("heaptally: ignoring {name}=")) && warning.ends_with("feature `record`"));
    }
    let recording = Recording::open(folder.read_dir().unwrap().next().unwrap().unwrap().path()).unwrap();
    let at_exit = recording.snapshots.last().unwrap().load(&mut SymbolStore::new(())).unwrap().unwrap();
    assert!(recording.has_exited() && at_exit.buffers().iter().any(|buffer| buffer.size() == 1 << 20));
}

/// The optimiser may give a constant the address of a static with the same bytes.
#[test]
fn a_second_tally_is_not_taken_for_the_global_one() {
    const SOURCE: &str = "use std::alloc::{GlobalAlloc, Layout, System};
struct Other;
unsafe impl GlobalAlloc for Other {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 { unsafe { System.alloc(layout) } }
    unsafe fn dealloc(&self, _: *mut u8, _: Layout) { print!(\"freed\") }
}
#[global_allocator]
static GLOBAL: heaptally::Tally<System> = heaptally::Tally::new(System);
fn main() {
    heaptally::track_retainers();
    let (other, layout) = (std::hint::black_box(&const { heaptally::Tally::new(Other) }), Layout::new::<u64>());
    unsafe { other.dealloc(other.alloc(layout), layout) }
}";
    let project = Project::new("twins", "[profile.dev.package.twins]\nopt-level = 3\ncodegen-units = 1");
    assert_eq!(output(&mut project.write("src/main.rs", SOURCE).cargo("run")).ok().stdout, "freed");
}

/// A linker leaves a page between two segments now and then by chance, and always with a large page size.
#[test]
#[cfg(target_os = "linux")]
fn gaps_between_segments_keep_the_line_after_an_early_allocation() {
    let project = Project::new("gaps", "");
    let early = r#"#[unsafe(link_section = ".init_array.00101")] #[used] static EARLY: extern "C" fn() = early;
        extern "C" fn early() { drop(std::hint::black_box(vec![1_u8; 1 << 20])); }"#;
    project.write("src/main.rs", &format!("{MAIN} heaptally::install!(); {early}"));
    output(&mut project.cargo("rustc -- -C link-arg=-Wl,-z,max-page-size=0x200000")).ok();
    check(&project, &mut Command::new(Project::target().join("debug/gaps")), "main (src/main.rs:3)");
}
