//! Tells the user's code from the standard library, dependencies and heaptally.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwapOption;

use super::Frame;
use super::frame::{Symbol, crate_of};
use crate::engine::own;
use crate::tally;

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Std,
    Heaptally,
    /// The part of heaptally that runs a test or a benchmark.
    Runner,
    Dependency,
    /// The package that declares the allocator.
    Home,
    /// Any other Rust source: the rest of the workspace, and path dependencies.
    Local,
    /// A frame with no Rust source file.
    Unknown,
}

static USER_CRATES: ArcSwapOption<Vec<String>> = ArcSwapOption::const_empty();

/// Names the crates that count as the user's own, for [`Site::location`](crate::Site::location).
///
/// By default that is the crate that installs heaptally, and all code that
/// does not come from a registry, a git checkout or a vendor folder. With this
/// call it is that crate and the ones named; the default still serves a stack
/// that has none of them. `HEAPTALLY_CRATES=a,b` does the same.
///
/// ```
/// heaptally::set_user_crates(["my-core", "my_storage"]);
/// ```
pub fn set_user_crates(names: impl IntoIterator<Item = impl AsRef<str>>) {
    let mut list = Vec::new();
    for name in names {
        let name = name.as_ref();
        own(|| list.push(name.trim().replace('-', "_")));
    }
    own(|| USER_CRATES.store((!list.is_empty()).then(|| Arc::new(list))));
}

/// The crates that are the user's by name.
#[derive(Clone, Debug, Default)]
pub(crate) struct Crates {
    /// The one that declares the allocator.
    pub(crate) home: Option<String>,
    pub(crate) named: Vec<String>,
}

impl Crates {
    pub(super) fn find() -> Self {
        let home = tally::setup().and_then(|setup| setup.module?.split("::").next());
        Self { home: home.map(str::to_owned), named: USER_CRATES.load().as_deref().cloned().unwrap_or_default() }
    }
}

/// Where the crate that declares the allocator was built.
#[derive(Clone, Debug, Default)]
pub(crate) struct Home {
    /// The declaring file: relative to the workspace, or absolute under `cargo install`.
    pub(crate) file: String,
    /// These folders end in a slash.
    pub(crate) package: Option<String>,
    pub(crate) workspace: Option<String>,
    pub(crate) heaptally: Option<String>,
}

/// Classifies each source file once, since that may ask the file system.
#[derive(Default)]
pub(crate) struct Classifier {
    pub(super) home: Home,
    files: HashMap<String, (Origin, usize)>,
}

impl Classifier {
    pub(super) fn new(home: Home) -> Self {
        Self { home, files: HashMap::new() }
    }

    /// A frame's origin, and how much of its path only says where it was built.
    pub(super) fn classify(&mut self, symbol: &Symbol) -> (Origin, usize) {
        let Some(file) = symbol.file.as_ref().filter(|file| file.ends_with(".rs")) else {
            let origin = match symbol.function.as_deref().and_then(crate_of) {
                Some("std" | "core" | "alloc" | "hashbrown" | "test" | "__rustc") => Origin::Std,
                Some("heaptally") => Origin::Heaptally,
                _ => Origin::Unknown,
            };
            return (origin, 0);
        };
        self.files
            .get(file)
            .copied()
            .unwrap_or_else(|| *self.files.entry(file.clone()).or_insert(self.home.classify(file)))
    }
}

impl Home {
    pub(super) fn find() -> Self {
        let home = tally::setup().map_or_else(Self::default, |setup| Self::new(setup.file, setup.package));
        Self { heaptally: Some(env!("CARGO_MANIFEST_DIR").replace('\\', "/") + "/"), ..home }
    }

    fn new(file: &str, package: Option<&str>) -> Self {
        let file = file.replace('\\', "/");
        let package = package.map(|folder| folder.replace('\\', "/") + "/").or_else(|| {
            file.rfind("/src/").filter(|_| Path::new(&file).is_absolute()).map(|end| file[..=end].to_owned())
        });
        // The file's path from the workspace starts with the package's.
        let workspace = match &package {
            Some(package) => {
                let within = file.rmatch_indices('/').find_map(|(end, _)| package.strip_suffix(&file[..=end]));
                Some(within.filter(|root| root.ends_with('/')).unwrap_or(package).to_owned())
            }
            None => std::env::current_dir().ok().map(|folder| folder.to_string_lossy().replace('\\', "/") + "/"),
        };
        Self { file, package, workspace, heaptally: None }
    }

    fn classify(&self, file: &str) -> (Origin, usize) {
        let file = file.replace('\\', "/");
        if let Some(prefix) = std_prefix(&file) {
            return (Origin::Std, prefix);
        }
        if let Some(ours) = &self.heaptally
            && let Some(rest) = file.strip_prefix(ours).and_then(|rest| rest.strip_prefix("src/"))
        {
            return (if rest.starts_with("check/") { Origin::Runner } else { Origin::Heaptally }, ours.len());
        }
        let declares = !self.file.is_empty() && self.package.is_none() && file.ends_with(&self.file);
        if let Some((start, end)) = self.dependency_folder(&file)
            && !declares
            && !self.package.as_ref().is_some_and(|package| package.starts_with(&file[..end]))
        {
            return (Origin::Dependency, start);
        }
        let is_under = |folder: &&String| file.starts_with(folder.as_str());
        let prefix = self.workspace.as_ref().filter(is_under).map_or(0, String::len);
        let is_home = self.package.as_ref().filter(is_under).is_some_and(|package| {
            let rest = &file[package.len()..];
            ["src/", "tests/", "examples/", "benches/"].iter().any(|folder| rest.starts_with(folder))
        });
        (if is_home || declares { Origin::Home } else { Origin::Local }, prefix)
    }

    /// Where in `file` a dependency's folder name starts, and where its contents do.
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
        let is_own_module = self.package.as_ref().is_some_and(|package| file.starts_with(&format!("{package}src/")));
        if let Some(at) = after("/vendor/").filter(|_| !is_own_module)
            && let Some(end) = skip(at, 1)
        {
            return Some((at, end));
        }
        // `cargo vendor` into a folder of another name, if the source is still here.
        let (end, _) = file
            .rmatch_indices('/')
            .find(|&(end, _)| Path::new(&file[..=end]).join(".cargo-checksum.json").exists())?;
        Some((file[..end].rfind('/')? + 1, end + 1))
    }
}

fn std_prefix(file: &str) -> Option<usize> {
    if file.starts_with("/rust/deps/") {
        return Some("/rust/deps/".len());
    }
    let start = if file.starts_with("library/") { 0 } else { file.find("/library/")? + 1 };
    let (root, rest) = file.split_at(start);
    let is_std = ["library/std/", "library/core/", "library/alloc/"].iter().any(|folder| rest.starts_with(folder));
    (is_std || root.starts_with("/rustc/") || root.contains("/rustlib/src/")).then_some(start)
}

/// The index of the innermost frame in the user's own code.
pub(super) fn locate(frames: &[Frame], crates: &Crates) -> Option<usize> {
    let position = |wanted: &dyn Fn(&Frame) -> bool| frames.iter().position(wanted);
    let home = crates.home.as_deref().or_else(|| {
        let main = frames.iter().rfind(|frame| frame.function().is_some_and(|name| name.ends_with("::main")));
        main.and_then(Frame::crate_name)
    });
    let is_home = |frame: &Frame| match frame.0.origin {
        Origin::Home => true,
        Origin::Unknown | Origin::Local => home.is_some() && frame.crate_name() == home,
        _ => false,
    };
    Some(&crates.named)
        .filter(|names| !names.is_empty())
        .and_then(|names| position(&|frame| is_home(frame) || names.iter().any(|name| is_in_crate(frame, name))))
        .or_else(|| position(&|frame| frame.0.origin == Origin::Local || is_home(frame)))
        .or_else(|| {
            // No source and no name to go by. The C library's frames are in another module.
            let module = frames.first()?.module();
            position(&|frame| {
                let is_c = frame.function().is_some() && frame.crate_name().is_none();
                frame.0.origin == Origin::Unknown && frame.module() == module && !is_c
            })
        })
}

/// By the function's path, or else by the package's folder, such as `my-core-1.2.0/src/`.
fn is_in_crate(frame: &Frame, name: &str) -> bool {
    let in_folder = |file: &str| {
        let file = file.replace('\\', "/").replace('-', "_");
        let mut folders = file.rsplit_once("/src/").map_or("", |(package, _)| package).rsplit('/');
        let is_named = |folder: &str| match folder.strip_prefix(name) {
            Some("") => true,
            Some(rest) => rest.strip_prefix('_').is_some_and(|version| {
                version.starts_with(|c: char| c.is_ascii_digit()) && version.contains('.')
                    || version.len() == 16 && version.chars().all(|c| c.is_ascii_hexdigit())
            }),
            None => false,
        };
        // A git checkout has the revision between the name and the source.
        folders.next().is_some_and(is_named)
            || (file.contains("/git/checkouts/") && folders.next().is_some_and(is_named))
    };
    frame.0.origin != Origin::Std && (frame.crate_name() == Some(name) || frame.file().is_some_and(in_folder))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(home: &Home, file: &str) -> (Origin, String) {
        let symbol = Symbol { file: Some(file.to_owned()), ..Symbol::default() };
        let (origin, prefix) = Classifier::new(home.clone()).classify(&symbol);
        (origin, file[prefix..].to_owned())
    }

    #[test]
    fn paths_in_a_workspace() {
        let home = Home::new("crates/app/src/main.rs", Some("/vendor/ws/crates/app"));
        for (file, origin, short) in [
            ("/vendor/ws/crates/app/src/cache.rs", Origin::Home, "crates/app/src/cache.rs"),
            ("/vendor/ws/crates/app/src/vendor/x/a.rs", Origin::Home, "crates/app/src/vendor/x/a.rs"),
            ("/vendor/ws/crates/lib/src/lib.rs", Origin::Local, "crates/lib/src/lib.rs"),
            ("/vendor/ws/vendor/regex/src/lib.rs", Origin::Dependency, "regex/src/lib.rs"),
            ("/c/registry/src/index-1/serde-1.0.0/src/de.rs", Origin::Dependency, "serde-1.0.0/src/de.rs"),
            (r"C:\c\git\checkouts\dep-12\abc\src\lib.rs", Origin::Dependency, r"dep-12\abc\src\lib.rs"),
            ("/rustc/0123/library/alloc/src/vec/mod.rs", Origin::Std, "library/alloc/src/vec/mod.rs"),
            ("/rust/deps/hashbrown-0.16.1/src/raw.rs", Origin::Std, "hashbrown-0.16.1/src/raw.rs"),
            ("./nptl/pthread_create.c", Origin::Unknown, "./nptl/pthread_create.c"),
        ] {
            assert_eq!(place(&home, file), (origin, short.to_owned()), "{file}");
        }
    }

    #[test]
    fn an_installed_package_is_home_though_it_is_in_the_registry() {
        for package in [None, Some("/c/registry/src/index-1/app-1.0.0")] {
            let home = Home::new("/c/registry/src/index-1/app-1.0.0/src/main.rs", package);
            assert_eq!(
                place(&home, "/c/registry/src/index-1/app-1.0.0/src/a.rs"),
                (Origin::Home, "src/a.rs".to_owned())
            );
            assert_eq!(place(&home, "/c/registry/src/index-1/dep-1.0.0/src/a.rs").0, Origin::Dependency);
        }
    }
}
