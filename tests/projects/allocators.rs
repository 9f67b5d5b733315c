//! heaptally added to projects that already have an allocator.

use std::fs;

use heaptally::export::{DebugFiles, Profile, SymbolStore};

use crate::common::output;
use crate::common::project::{Project, ROOT, scratch};

/// A project that does not depend on heaptally yet.
fn project(name: &str, dependencies: &str, main: &str) -> Project {
    let project = Project(scratch(name));
    let package = format!("[package]\nname = {name:?}\nversion = \"0.1.0\"\nedition = \"2024\"\n[workspace]");
    project.write("Cargo.toml", &format!("{package}\n[dependencies]\n{dependencies}\n")).write("src/main.rs", main);
    project
}

/// The versions of mimalloc's crates that Cargo has chosen.
fn mimallocs(project: &Project) -> Vec<String> {
    let tree = output(&mut project.cargo("tree --prefix none --no-dedupe")).ok().stdout;
    let found = tree.lines().filter(|line| line.contains("mimalloc") && !line.contains('/')).map(str::to_owned);
    Vec::from_iter(std::collections::BTreeSet::from_iter(found))
}

#[test]
#[ignore = "needs the registry, and builds other versions of mimalloc"]
fn a_project_keeps_the_mimalloc_that_it_has() {
    const MAIN: &str = "heaptally::install!();
fn main() {
    let _kept = std::hint::black_box(vec![1_u8; 9 << 20]);
    print!(\"{}\", heaptally::fragmentation().unwrap().held_resident_bytes > Some(9 << 20));
}";
    for (version, features) in [("0.1", ""), ("0.1.52", "cdylib"), ("=0.1.48", ""), ("3", "")] {
        let project = project("has-allocator", &format!("mimalloc = {version:?}"), MAIN);
        let before = mimallocs(&project);
        output(project.cargo("add --path").args([ROOT, "--features", features])).ok();
        assert_eq!(mimallocs(&project), before, "{version}, with its lock file");
        fs::remove_file(project.0.join("Cargo.lock")).unwrap();
        assert_eq!(mimallocs(&project), before, "{version}, with no lock file");
        assert_eq!(output(&mut project.cargo("run")).ok().stdout, "true", "{version}");
    }
}

#[test]
#[ignore = "needs the registry, and builds jemalloc"]
fn jemalloc_gives_its_figures_and_its_own_profiles_are_read() {
    const MAIN: &str = r#"use tikv_jemallocator::Jemalloc;
#[global_allocator]
static A: heaptally::Tally<Jemalloc> = heaptally::Tally::new(Jemalloc).with_backend(&heaptally::JemallocBackend);
#[unsafe(export_name = "malloc_conf")]
static CONF: &[u8; 44] = b"prof:true,prof_active:true,lg_prof_sample:9\0";
fn hoard() -> Vec<u8> {
    vec![1; 64 << 20]
}
fn main() {
    let _kept = hoard();
    let heap = heaptally::fragmentation().unwrap();
    let sizes = [heap.held_bytes, heap.held_resident_bytes.unwrap()];
    assert!(sizes.iter().all(|bytes| (64 << 20..96 << 20).contains(bytes)), "{heap:?}");
    let mut control = jemalloc_pprof::PROF_CTL.as_ref().unwrap().blocking_lock();
    std::fs::write("heap.pb.gz", control.dump_pprof().unwrap()).unwrap();
    std::fs::write("heap.txt", std::io::read_to_string(control.dump().unwrap()).unwrap()).unwrap();
}"#;
    let dependencies = r#"jemalloc_pprof = "0.8"
tikv-jemallocator = { version = "0.6", features = ["profiling", "unprefixed_malloc_on_supported_platforms"] }"#;
    let project = project("on-jemalloc", dependencies, MAIN);
    output(project.cargo("add --no-default-features --features jemalloc --path").arg(ROOT)).ok();
    output(&mut project.cargo("run")).ok();
    for file in ["heap.pb.gz", "heap.txt"] {
        let (bytes, symbols) = (fs::read(project.0.join(file)).unwrap(), &mut SymbolStore::new(DebugFiles::default()));
        let profile = Profile::from_pprof_with(&bytes, symbols).unwrap();
        let site = &profile.sites()[0];
        let is_the_line =
            |frame: &heaptally::Frame| frame.function() == Some("on_jemalloc::hoard") && frame.line() == Some(7);
        assert!(site.live_bytes().value == f64::from(64 << 20) && site.frames().iter().any(is_the_line), "{site:#}");
    }
}
