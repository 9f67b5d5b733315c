//! Tells the user's source files from others, for a reader of debug information that has no stack.

use super::location::UserCrates;
use super::origin::{BuildPaths, Origin};
use crate::engine::RecursionGuard;

#[derive(Default)]
pub(crate) struct UserCode {
    paths: BuildPaths,
    crates: UserCrates,
}

impl UserCode {
    pub(crate) fn current(guard: &RecursionGuard) -> Self {
        Self { paths: BuildPaths::current(guard), crates: UserCrates::current(guard) }
    }

    #[cfg(feature = "control")]
    pub(crate) fn of(program: &super::stack::Program) -> Self {
        Self { paths: program.paths.clone(), crates: program.crates.clone() }
    }

    pub(crate) fn has_file(&self, file: &str) -> bool {
        matches!(self.paths.classify(file).0, Origin::RootPackage | Origin::Workspace)
    }

    /// The crates that are the user's whatever their files.
    pub(crate) fn crate_names(&self) -> impl Iterator<Item = &str> {
        self.crates.home.iter().chain(&self.crates.named).map(String::as_str)
    }

    /// The file's path within its workspace or package.
    #[cfg(feature = "control")]
    pub(crate) fn short<'a>(&self, file: &'a str) -> &'a str {
        file.get(self.paths.classify(file).1..).unwrap_or(file)
    }
}
