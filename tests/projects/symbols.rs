//! `location()` finds the user's line, however the program was built.

use std::path::Path;
use std::process::Command;

use crate::common::output;
use crate::common::project::{Project, scratch};

const MAIN: &str = "heaptally::install!();
fn main() {
    let kept = std::hint::black_box(make_it::big());
    let mut logger = heaptally::Logger::every(std::time::Duration::MAX);
    println!(\"{:?}\\n{}\\n{}\", heaptally::snapshot().sites()[0].location(), logger.report(), logger.report());
    drop(kept);
}";

fn write_dependency(folder: &Path) {
    Project(folder.to_owned())
        .write("Cargo.toml", "[package]\nname = \"make-it\"\nversion = \"1.0.0\"\nedition = \"2024\"\n")
        .write("src/lib.rs", "pub fn big() -> Vec<u8> {\n    vec![1; 1 << 20]\n}");
}

fn commit_all(folder: &Path) -> String {
    for args in ["init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -qm test"] {
        output(Command::new("git").args(args.split(' ')).current_dir(folder)).ok();
    }
    format!("file://{}", folder.display())
}

/// A program whose dependency is in its folder `place`.
fn with_dependency_in(name: &str, place: &str, profile: &str) -> Project {
    let project =
        Project::new(name, &format!("make-it = {{ path = {place:?} }}\n[profile.dev.package.{name}]\n{profile}"));
    write_dependency(&project.0.join(place));
    project.write("src/main.rs", MAIN);
    project
}

#[track_caller]
fn assert_location(command: &mut Command, expected: &str) -> String {
    let printed = output(command).ok().stdout;
    assert!(printed.starts_with(&format!("Some({expected}")), "{printed}");
    printed
}

#[test]
fn a_path_dependency_is_the_users_unless_crates_are_named() {
    let project = with_dependency_in("by-path", "libs/make-it", "");
    assert_location(&mut project.cargo("run"), "big (libs/make-it/src/lib.rs:2)");
    assert_location(project.cargo("run").env("HEAPTALLY_CRATES", "other"), "main (src/main.rs:3)");
}

#[test]
fn a_vendored_dependency_is_skipped_unless_it_is_named() {
    let project = with_dependency_in("vendored", "vendor/make-it", "");
    let printed = assert_location(&mut project.cargo("run"), "main (src/main.rs:3)");
    assert!(!printed.contains("note:"), "{printed}");
    assert_location(project.cargo("run").env("HEAPTALLY_CRATES", "other, make-it"), "big (make-it/src/lib.rs:2)");
}

#[test]
fn without_debug_information_it_gives_the_function_and_says_once_what_to_set() {
    let project = with_dependency_in("no-lines", "vendor/make-it", "strip = \"debuginfo\"");
    let printed = assert_location(&mut project.cargo("run"), "no_lines::main)");
    assert_eq!(printed.matches("debug = \"line-tables-only\"").count(), 1, "{printed}");
}

#[cfg(target_os = "linux")]
#[test]
fn stripped_it_keeps_its_totals_and_gives_module_and_offset() {
    let project = with_dependency_in("stripped", "vendor/make-it", "strip = true");
    let printed = assert_location(&mut project.cargo("run"), "stripped+0x");
    assert!(printed.contains("1.0 MiB in 1 block") && printed.contains("no `strip`"), "{printed}");
}

#[test]
#[ignore = "needs git and the registry"]
fn git_dependencies_cargo_vendor_and_cargo_install() {
    let dependency = scratch("make-it");
    write_dependency(&dependency);
    let project = Project::new("from-git", &format!("make-it = {{ git = {:?} }}", commit_all(&dependency)));
    project.write("src/main.rs", MAIN);
    assert_location(&mut project.cargo("run"), "main (src/main.rs:3)");
    assert_location(project.cargo("run").env("HEAPTALLY_CRATES", "make-it"), "big (make-it-");

    // The program's own source is now in a git checkout too. Both ways to declare the allocator must see that.
    let by_hand = "#[global_allocator] static A: heaptally::Tally<std::alloc::System> = heaptally::Tally::system();";
    for source in [MAIN.replace("heaptally::install!();", by_hand), MAIN.to_owned()] {
        let url = commit_all(&project.write("src/main.rs", &source).0);
        let root = scratch("installed");
        output(project.cargo("install --debug --locked --git").arg(url).arg("--root").arg(&root)).ok();
        assert_location(&mut Command::new(root.join("bin/from-git")), "main (src/main.rs:3)");
    }

    let replacement = output(&mut project.cargo("vendor third-party")).ok().stdout;
    project.write(".cargo/config.toml", &replacement);
    assert_location(&mut project.cargo("run"), "main (src/main.rs:3)");
    assert_location(project.cargo("run").env("HEAPTALLY_CRATES", "make-it"), "big (make-it/src/lib.rs:2)");
}

#[test]
fn with_line_tables_only_a_function_that_inlines_nothing_has_its_line() {
    let profile = "[profile.dev.package.make-it]\ndebug = \"line-tables-only\"";
    let printed = output(&mut with_dependency_in("no-inlining", "libs/make-it", profile).cargo("run")).ok().stdout;
    assert!(printed.starts_with("Some(big (libs/make-it/src/lib.rs:2)"), "{printed}");
}

#[test]
fn with_line_tables_only_closures_and_async_functions_have_their_names() {
    const NAMES: &str = "heaptally::install!();
async fn handle() -> Vec<u8> {
    vec![1; 3 << 20]
}
#[inline(always)]
async fn inlined() -> Vec<u8> {
    vec![1; 2 << 20]
}
fn main() {
    let run = |future: std::pin::Pin<&mut dyn Future<Output = _>>| {
        future.poll(&mut std::task::Context::from_waker(std::task::Waker::noop()))
    };
    let kept = (run(std::pin::pin!(handle())), run(std::pin::pin!(inlined())), [1].map(|mib| vec![1_u8; mib << 20]));
    std::hint::black_box(&kept);
    heaptally::snapshot().sites().iter().take(3).for_each(|site| println!(\"{}\", site.location().unwrap()));
}";
    let project = Project::new("names", "[profile.dev.package.names]\nopt-level = 3\ndebug = \"line-tables-only\"");
    let printed = output(&mut project.write("src/main.rs", NAMES).cargo("run")).ok().stdout;
    assert_eq!(printed, "handle (src/main.rs:3)\ninlined (src/main.rs:7)\nmain::{{closure}} (src/main.rs:13)\n");
}

/// Runs a copy of a built program, away from the files beside it.
#[cfg(target_os = "linux")]
fn copy_of(project: &Project, name: &str) -> Command {
    std::fs::copy(Project::target().join("debug").join(name), project.0.join(name)).unwrap();
    Command::new(project.0.join(name))
}

#[cfg(target_os = "linux")]
#[test]
fn split_debug_information_gives_the_right_line_or_none() {
    let project = with_dependency_in("split", "vendor/make-it", "opt-level = 3\nsplit-debuginfo = \"packed\"");
    // The standard library's code is inlined into `main`.
    project.write("src/main.rs", &MAIN.replace("make_it::big()", "Vec::<u8>::with_capacity(1 << 20)"));
    assert_location(&mut project.cargo("run"), "main (src/main.rs:3)");
    let printed = assert_location(&mut copy_of(&project, "split"), "split::main)");
    assert!(printed.contains("`.dwp`") && !printed.contains("line-tables-only"), "{printed}");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs objcopy"]
fn compressed_debug_sections_have_their_lines() {
    let project = with_dependency_in("compressed", "vendor/make-it", "");
    output(&mut project.cargo("build")).ok();
    for method in ["zlib", "zstd"] {
        let mut copy = copy_of(&project, "compressed");
        output(Command::new("objcopy").arg(format!("--compress-debug-sections={method}")).arg(copy.get_program())).ok();
        assert_location(&mut copy, "main (src/main.rs:3)");
    }
}

#[test]
#[ignore = "builds every dependency twice more"]
fn with_remapped_or_trimmed_paths_a_dependency_is_not_the_users() {
    let main = MAIN.replace("make_it::big()", "indexmap::IndexSet::<u64>::with_capacity(1 << 20)");
    let project = Project::new("remapped", "indexmap = \"2\"");
    let metadata = output(&mut project.write("src/main.rs", &main).cargo("metadata --format-version 1")).ok().stdout;
    let metadata: serde_json::Value = serde_json::from_str(&metadata).unwrap();
    let indexmap = metadata["packages"].as_array().unwrap().iter().find(|it| it["name"] == "indexmap").unwrap();
    let registry = Path::new(indexmap["manifest_path"].as_str().unwrap()).ancestors().nth(2).unwrap().display();
    let flags = format!("--remap-path-prefix={registry}=/deps --remap-path-prefix={}=/app", project.0.display());
    let trimming = [("RUSTC_BOOTSTRAP", "1"), ("CARGO_PROFILE_DEV_TRIM_PATHS", "all")];
    for command in [project.cargo("run").env("RUSTFLAGS", flags), project.cargo("run -Ztrim-paths").envs(trimming)] {
        let printed = assert_location(command, "main (");
        assert!(printed.lines().next().unwrap().ends_with("src/main.rs:3))"), "{printed}");
    }
}
