//! Cargo projects that use heaptally as a user's would.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Project(pub PathBuf);

/// A fresh, empty folder.
pub fn scratch(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("scratch").join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

impl Project {
    /// A package that depends on heaptally without mimalloc. `manifest` goes on
    /// from its `[dependencies]` table.
    pub fn new(name: &str, manifest: &str) -> Self {
        Self::with_features(name, "", manifest)
    }

    pub fn with_features(name: &str, features: &str, manifest: &str) -> Self {
        let project = Self(scratch(name));
        let package = format!("[package]\nname = {name:?}\nversion = \"0.1.0\"\nedition = \"2024\"\n[workspace]");
        let heaptally = format!("heaptally = {{ path = {ROOT:?}, default-features = false, features = [{features}] }}");
        project.write("Cargo.toml", &format!("{package}\n[dependencies]\n{heaptally}\n{manifest}\n"));
        // The versions that are already downloaded.
        fs::copy(Path::new(ROOT).join("Cargo.lock"), project.0.join("Cargo.lock")).unwrap();
        project
    }

    pub fn write(&self, path: &str, text: &str) -> &Self {
        let path = self.0.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.0.join(path)).unwrap()
    }

    /// All projects share one, so that heaptally is built once.
    pub fn target() -> PathBuf {
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("projects")
    }

    /// Builds the one test or benchmark that Cargo's `args` select.
    pub fn executable(&self, args: &str) -> PathBuf {
        let built = super::output(&mut self.cargo(&format!("{args} --no-run"))).ok().stderr;
        self.0.join(built.rsplit_once('(').expect("cargo names the program").1.trim_end().trim_end_matches(')'))
    }

    /// Cargo, in the project's folder. `args` are split at spaces.
    pub fn cargo(&self, args: &str) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        super::without_our_variables(&mut cargo).args(args.split(' ')).current_dir(&self.0);
        cargo.env("CARGO_TARGET_DIR", Self::target()).env("CARGO_TERM_COLOR", "never").env_remove("CI");
        cargo
    }
}

/// The number of the one line of `source` that has `marker` in it.
#[track_caller]
pub fn line_of(source: &str, marker: &str) -> usize {
    let lines: Vec<usize> =
        source.lines().zip(1..).filter(|(line, _)| line.contains(marker)).map(|(_, number)| number).collect();
    assert_eq!(lines.len(), 1, "lines with {marker:?}");
    lines[0]
}
