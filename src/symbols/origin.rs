//! Decides whether a frame is the user's code, a dependency, the standard library or heaptally. It goes by the
//! frame's source path, or else by its function's crate.

use std::collections::HashMap;
use std::path::Path;

use super::symbol::{Symbol, crate_of};
use crate::allocator;
use crate::engine::RecursionGuard;

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Std,
    Heaptally,
    Dependency,
    /// The package that declares the allocator.
    RootPackage,
    /// Any other source of Rust's or Go's: the rest of the workspace, and path dependencies.
    Workspace,
    /// Go's runtime and standard library.
    GoStd,
    /// A frame with no source file of Rust's or Go's.
    Unknown,
}

/// Where a program's source was when it was built. Each folder ends in a slash.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct BuildPaths {
    /// The file that declares the allocator: relative to the workspace, or absolute under `cargo install`.
    pub(crate) file: String,
    /// The folder of the package that declares the allocator.
    pub(crate) package: Option<String>,
    /// The root of its workspace.
    pub(crate) workspace: Option<String>,
    /// The folder of the heaptally package.
    pub(crate) heaptally: Option<String>,
}

/// Classifies each source file once, since that may ask the file system.
#[derive(Default)]
pub(crate) struct Classifier {
    pub(super) paths: BuildPaths,
    files: HashMap<String, (Origin, usize)>,
}

impl Classifier {
    pub(super) fn new(paths: BuildPaths) -> Self {
        Self { paths, files: HashMap::new() }
    }

    /// Returns a frame's origin, and the length of the part of its path that only says where it was built.
    pub(super) fn classify(&mut self, symbol: &Symbol) -> (Origin, usize) {
        let Some(file) = symbol.file.as_ref().filter(|file| file.ends_with(".rs")) else {
            if let Some(go) = symbol.function.as_deref().zip(symbol.file.as_deref()).and_then(go::classify) {
                return go;
            }
            let origin = match symbol.function.as_deref().and_then(crate_of) {
                Some("std" | "core" | "alloc" | "hashbrown" | "test" | "__rustc") => Origin::Std,
                Some("heaptally") => Origin::Heaptally,
                _ => Origin::Unknown,
            };
            return (origin, 0);
        };
        let known = self.files.get(file).copied();
        known.unwrap_or_else(|| *self.files.entry(file.clone()).or_insert(self.paths.classify(file)))
    }
}

/// Profiles from Go programs are read too.
mod go {
    use super::Origin;

    /// The top-level packages of Go's standard library.
    const STD: &str = "archive bufio bytes cmp compress container context crypto database debug embed encoding errors expvar \
                       flag fmt go hash html image index internal io iter log maps math mime net os path plugin reflect \
                       regexp runtime slices sort strconv strings sync syscall testing text time unicode unique vendor weak";

    /// As `Classifier::classify`, if the function is Go's.
    pub(super) fn classify((function, file): (&str, &str)) -> Option<(Origin, usize)> {
        if !(file.ends_with(".go") || file.ends_with(".s") && function.starts_with("runtime.")) {
            return None;
        }
        // A name is `net/http.Serve` or `go.uber.org/zap.New`, and may have paths among its generic arguments.
        let name = function.split('[').next()?;
        let package = name.split_once('/').or(name.split_once('.'))?.0;
        let after = |marker: &str| file.rfind(marker).map(|at| at + marker.len());
        Some(if STD.split(' ').any(|it| it == package) {
            (Origin::GoStd, after("/src/").unwrap_or(0))
        } else if file.contains("@v") || file.contains("/vendor/") {
            (Origin::Dependency, after("/pkg/mod/").or(after("/vendor/")).unwrap_or(0))
        } else {
            (Origin::Workspace, 0)
        })
    }
}

impl BuildPaths {
    pub(super) fn current(guard: &RecursionGuard) -> Self {
        let paths = allocator::global_tally(guard).map_or_else(Self::default, |(it, _)| Self::new(it.file, it.package));
        // `file!()` shows where a remapped build says that our source is. Within our workspace it has no folder.
        let (folder, file) = (with_slashes(env!("CARGO_MANIFEST_DIR")) + "/", with_slashes(file!()));
        let remapped = file.rsplit_once("src/").map(|(start, _)| start).filter(|start| !folder.ends_with(start));
        Self { heaptally: Some(remapped.map_or(folder, str::to_owned)), ..paths }
    }

    fn new(file: &str, package: Option<&str>) -> Self {
        let file = with_slashes(file);
        let package = package.map(|folder| with_slashes(folder) + "/").or_else(|| {
            file.rfind("/src/").filter(|_| Path::new(&file).is_absolute()).map(|end| file[..=end].to_owned())
        });
        // `file` is relative to the workspace, so it starts with the package's path within the workspace. The
        // workspace is what remains of the package's folder without that.
        let workspace = match &package {
            Some(package) => {
                let within = file.rmatch_indices('/').find_map(|(end, _)| package.strip_suffix(&file[..=end]));
                Some(within.filter(|root| root.ends_with('/')).unwrap_or(package).to_owned())
            }
            None => std::env::current_dir().ok().map(|folder| with_slashes(&folder.to_string_lossy()) + "/"),
        };
        Self { file, package, workspace, heaptally: None }
    }

    pub(super) fn classify(&self, file: &str) -> (Origin, usize) {
        let file = with_slashes(file);
        if let Some(prefix) = std_prefix(&file) {
            return (Origin::Std, prefix);
        }
        // Tests and examples in heaptally's repository are outside `src/`, and count as a user's code.
        if let Some(ours) = &self.heaptally
            && let Some(start) = file.rfind(&format!("{ours}src/"))
        {
            return (Origin::Heaptally, start + ours.len());
        }
        let is_declaring_file = !self.file.is_empty() && self.package.is_none() && file.ends_with(&self.file);
        if let Some((start, end)) = self.dependency_folder(&file)
            && !is_declaring_file
            && !self.package.as_ref().is_some_and(|package| package.starts_with(&file[..end]))
        {
            return (Origin::Dependency, start);
        }
        let is_under = |folder: &&String| file.starts_with(folder.as_str());
        // An installed program runs away from its workspace, but its declaring file still shows where that was.
        let before_file = if is_declaring_file { file.len() - self.file.len() } else { 0 };
        let prefix = self.workspace.as_ref().filter(is_under).map_or(before_file, String::len);
        let is_root_package = self.package.as_ref().filter(is_under).is_some_and(|package| {
            let rest = &file[package.len()..];
            ["src/", "tests/", "examples/", "benches/"].iter().any(|folder| rest.starts_with(folder))
        });
        (if is_root_package || is_declaring_file { Origin::RootPackage } else { Origin::Workspace }, prefix)
    }

    /// If `file` is in a dependency's folder: the positions in `file` where that folder's name starts, and where
    /// its contents start.
    fn dependency_folder(&self, file: &str) -> Option<(usize, usize)> {
        let skip =
            |from: usize, folders: usize| (0..folders).try_fold(from, |at, _| Some(at + file[at..].find('/')? + 1));
        let after = |marker: &str| file.rfind(marker).map(|at| at + marker.len());
        if let Some(at) = after("/registry/src/") {
            return skip(at, 1).zip(skip(at, 2));
        }
        if let Some(at) = after("/git/checkouts/") {
            return Some(at).zip(skip(at, 2));
        }
        // This is how `trim-paths` writes a git checkout.
        if let Some(at) = after("/cargo/git/") {
            return Some(at).zip(skip(at, 2));
        }
        let is_own_module = self.package.as_ref().is_some_and(|package| file.starts_with(&format!("{package}src/")));
        if let Some(at) = after("/vendor/").filter(|_| !is_own_module)
            && let Some(end) = skip(at, 1)
        {
            return Some((at, end));
        }
        // With paths remapped, only the name of a registry's package remains. `cargo vendor` into a folder of another
        // name is recognised if the source is still here.
        let mut folders =
            file.rmatch_indices('/').map(|(end, _)| (file[..end].rfind('/').map_or(0, |at| at + 1), end + 1));
        folders.find(|&(start, end)| {
            let rest = &file[end..];
            (!is_own_module && rest != self.file && self.is_registry_package(&file[start..end - 1]))
                || Path::new(&file[..end]).join(".cargo-checksum.json").exists()
        })
    }

    /// Whether a `folder` is named like `serde-1.0.0`, and is not the user's own source from a release archive.
    fn is_registry_package(&self, folder: &str) -> bool {
        let name = without_version(folder);
        let is_above = |path: &String| path.split('/').any(|part| without_version(part) == name);
        folder[name.len()..].matches('.').count() >= 2 && !self.package.iter().chain(&self.workspace).any(is_above)
    }
}

/// A package's name from that of its folder: `hyper` for `hyper-1.6.0`, or for a git checkout's `hyper-HASH`.
pub(super) fn without_version(folder: &str) -> &str {
    let is_version = |rest: &str| {
        rest.split_once('.').is_some_and(|(major, _)| major.parse::<u64>().is_ok())
            || rest.len() == 16 && rest.chars().all(|c| c.is_ascii_hexdigit())
    };
    folder.match_indices('-').find(|&(at, _)| is_version(&folder[at + 1..])).map_or(folder, |(at, _)| &folder[..at])
}

/// A path with `/` for each `\`. It is not inlined, since each copy of `replace` makes the program larger.
#[inline(never)]
pub(crate) fn with_slashes(path: &str) -> String {
    path.replace('\\', "/")
}

/// If `file` belongs to the standard library, the length of the part of the path that depends on the toolchain.
fn std_prefix(file: &str) -> Option<usize> {
    if file.starts_with("/rust/deps/") {
        return Some("/rust/deps/".len());
    }
    let start = if file.starts_with("library/") { 0 } else { file.find("/library/")? + 1 };
    let (root, rest) = file.split_at(start);
    let is_std = ["library/std/", "library/core/", "library/alloc/"].iter().any(|folder| rest.starts_with(folder));
    (is_std || root.starts_with("/rustc/") || root.contains("/rustlib/src/")).then_some(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(paths: &BuildPaths, file: &str) -> (Origin, String) {
        let symbol = Symbol { file: Some(file.to_owned()), ..Symbol::default() };
        let (origin, prefix) = Classifier::new(paths.clone()).classify(&symbol);
        (origin, file[prefix..].to_owned())
    }

    #[test]
    fn paths_in_a_workspace() {
        let paths = BuildPaths::new("crates/app/src/main.rs", Some("/vendor/ws/crates/app"));
        for (file, origin, short) in [
            ("/vendor/ws/crates/app/src/cache.rs", Origin::RootPackage, "crates/app/src/cache.rs"),
            ("/vendor/ws/crates/app/src/vendor/x/a.rs", Origin::RootPackage, "crates/app/src/vendor/x/a.rs"),
            ("/vendor/ws/crates/lib/src/lib.rs", Origin::Workspace, "crates/lib/src/lib.rs"),
            ("/vendor/ws/vendor/regex/src/lib.rs", Origin::Dependency, "regex/src/lib.rs"),
            ("/c/registry/src/index-1/serde-1.0.0/src/de.rs", Origin::Dependency, "serde-1.0.0/src/de.rs"),
            (r"C:\c\git\checkouts\dep-12\abc\src\lib.rs", Origin::Dependency, r"dep-12\abc\src\lib.rs"),
            ("/rustc/0123/library/alloc/src/vec/mod.rs", Origin::Std, "library/alloc/src/vec/mod.rs"),
            ("/rust/deps/hashbrown-0.16.1/src/raw.rs", Origin::Std, "hashbrown-0.16.1/src/raw.rs"),
            ("./nptl/pthread_create.c", Origin::Unknown, "./nptl/pthread_create.c"),
        ] {
            assert_eq!(place(&paths, file), (origin, short.to_owned()), "{file}");
        }
    }

    #[test]
    fn frames_of_go() {
        for (function, file, origin, short) in [
            ("main.keep", "/app/main.go", Origin::Workspace, "/app/main.go"),
            ("shop/cart.(*Cart).Add", "shop/cart/cart.go", Origin::Workspace, "shop/cart/cart.go"),
            ("go.example.org/app.Run", "/app/run.go", Origin::Workspace, "/app/run.go"),
            ("net/http.(*conn).serve", "/opt/go/src/net/http/server.go", Origin::GoStd, "net/http/server.go"),
            ("slices.Grow[go.shape.[]a.b/c.T]", "slices/slices.go", Origin::GoStd, "slices/slices.go"),
            ("runtime.goexit", "/opt/go/src/runtime/asm_amd64.s", Origin::GoStd, "runtime/asm_amd64.s"),
            (
                "go.uber.org/zap.New",
                "/g/pkg/mod/go.uber.org/zap@v1.2.0/a.go",
                Origin::Dependency,
                "go.uber.org/zap@v1.2.0/a.go",
            ),
        ] {
            let symbol = Symbol { function: Some(function.into()), file: Some(file.into()), ..Symbol::default() };
            let (found, prefix) = Classifier::default().classify(&symbol);
            assert_eq!((found, &file[prefix..]), (origin, short), "{function}");
        }
    }

    #[test]
    fn remapped_and_trimmed_paths() {
        let paths = BuildPaths::new("src/main.rs", Some("/home/me/app"));
        for (file, origin, short) in [
            ("serde-1.0.0/src/de.rs", Origin::Dependency, "serde-1.0.0/src/de.rs"),
            ("/deps/toml-0.9.0+spec-1.1.0/src/a.rs", Origin::Dependency, "toml-0.9.0+spec-1.1.0/src/a.rs"),
            ("/home/me/app/serde-1.0.0/src/de.rs", Origin::Dependency, "serde-1.0.0/src/de.rs"),
            ("/cargo/registry/12ab/serde-1.0.0/src/de.rs", Origin::Dependency, "serde-1.0.0/src/de.rs"),
            ("/cargo/git/12ab/34cd/src/lib.rs", Origin::Dependency, "12ab/34cd/src/lib.rs"),
            ("./src/cache.rs", Origin::Workspace, "./src/cache.rs"),
            ("/usr/src/app-1.2.3/src/cache.rs", Origin::Workspace, "/usr/src/app-1.2.3/src/cache.rs"),
        ] {
            assert_eq!(place(&paths, file), (origin, short.to_owned()), "{file}");
        }
    }

    #[test]
    fn all_of_our_source_is_ours_wherever_it_lies_and_our_tests_are_not() {
        let paths = crate::engine::guarded(BuildPaths::current);
        let origin = |file: &str| place(&paths, &format!("{}/{file}", env!("CARGO_MANIFEST_DIR"))).0;
        assert_eq!([file!(), "src/moved/elsewhere.rs"].map(origin), [Origin::Heaptally; 2]);
        assert_eq!(origin("tests/heap/main.rs"), Origin::Workspace);
    }

    #[test]
    fn a_declaring_file_is_short_wherever_the_program_runs() {
        let found = place(&BuildPaths::new("src/main.rs", None), "/c/git/checkouts/app-12/abc/src/main.rs");
        assert_eq!(found, (Origin::RootPackage, "src/main.rs".to_owned()));
    }

    #[test]
    fn an_installed_package_is_the_users_though_it_is_in_the_registry() {
        for package in [None, Some("/c/registry/src/index-1/app-1.0.0")] {
            let paths = BuildPaths::new("/c/registry/src/index-1/app-1.0.0/src/main.rs", package);
            assert_eq!(
                place(&paths, "/c/registry/src/index-1/app-1.0.0/src/a.rs"),
                (Origin::RootPackage, "src/a.rs".to_owned())
            );
            assert_eq!(place(&paths, "/c/registry/src/index-1/dep-1.0.0/src/a.rs").0, Origin::Dependency);
        }
    }
}
