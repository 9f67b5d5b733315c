//! The rules of ARCHITECTURE.md that the compiler does not check.

mod source;

use std::path::Path;

use source::{Crate, File, Module};

fn heaptally() -> Crate {
    Crate::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))
}

#[test]
fn a_module_imports_only_from_those_above_it() {
    let rows = include_str!("../../ARCHITECTURE.md").lines().filter_map(|line| line.strip_prefix("| `src/"));
    let order: Vec<&str> = rows.map(|row| row.split(['`', '.', '/']).next().unwrap()).collect();
    let row_of = |module: &Module| {
        let row = module.first().and_then(|name| order.iter().position(|row| row == name));
        row.unwrap_or_else(|| panic!("{module:?} has no row in ARCHITECTURE.md"))
    };
    let all = heaptally();
    for module in all.0.keys().filter(|module| !module.is_empty()) {
        let row = row_of(module);
        for used in all.used_by(module) {
            assert!(!used.is_empty() && row_of(&used) <= row, "{module:?} imports {used:?}");
        }
    }
}

/// The files that are in a cycle of imports or depend on one.
fn tangled(all: &Crate) -> Vec<String> {
    let mut left: Vec<_> = all.0.keys().map(|module| (module, all.used_by(module))).collect();
    while let Some(leaf) = left.iter().position(|(_, used)| left.iter().all(|(other, _)| !used.contains(*other))) {
        left.remove(leaf);
    }
    left.into_iter().map(|(module, _)| module.join("::")).collect()
}

#[test]
fn no_files_import_each_other_in_a_cycle() {
    assert_eq!(tangled(&heaptally()), [""; 0]);
}

#[test]
fn a_cycle_through_a_reexport_is_found() {
    let with = |b: &str| {
        let files = [("", "pub use a::{self, A};"), ("a", "use crate::{\nb};\nstruct A(b::B);"), ("b", b)];
        let module = |name: &str| Vec::from_iter(name.split_terminator("::").map(str::to_owned));
        tangled(&Crate(files.map(|(name, source)| (module(name), File::parse(source))).into()))
    };
    assert_eq!(with("// super::A\nstruct B;"), [""; 0]);
    assert_eq!(with("struct B(super::A);"), ["a", "b"]);
}

/// A function that other files of the crate call takes a `&RecursionGuard`, so that its caller must have one.
#[test]
fn no_internal_interface_enters_the_recursion_guard() {
    let doors = [
        "engine::guard::get",
        "engine::guard::with",
        "text::lines::show",
        "watch::worker::spawn",
        // The test harness calls this from outside any guard.
        "check::child::run",
    ];
    let mut found = Vec::new();
    for (module, file) in heaptally().0 {
        let mut function = "";
        for line in file.code.lines() {
            if line.contains("fn ") && !line.starts_with("     ") {
                function = line.trim();
            } else if line.contains("guarded(") && !line.contains("_guarded(") && function.starts_with("pub(") {
                let name = function.split_once("fn ").unwrap().1.split(['(', '<']).next().unwrap();
                found.push(format!("{}::{name}", module.join("::")));
            }
        }
    }
    found.retain(|function| !doors.contains(&function.as_str()));
    assert_eq!(found, [""; 0]);
}
