//! What the test binaries share: the harness, child processes, and Cargo projects.

#![allow(dead_code, reason = "each test binary uses its own part")]

#[cfg(target_os = "linux")]
pub mod growth;
mod harness;
pub mod project;

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

#[allow(unused_imports, reason = "each test binary uses its own part")]
pub use harness::{Case, Setting, main};

/// A name that is syntax in every format.
pub const HOSTILE: &str = "</script><img src=x onerror=alert(1)> \"a\" 'b' \\n;\n]]> &amp; 12";

/// A command that runs one case of this binary.
pub fn program(name: &str) -> Command {
    let (program, emulator) = (std::env::current_exe().unwrap(), std::env::var_os("TEST_RUNNER"));
    let mut command = Command::new(emulator.as_deref().unwrap_or(program.as_os_str()));
    command.args(emulator.map(|_| program));
    without_our_variables(&mut command).env("TEST_CASE", name);
    command
}

pub fn without_our_variables(command: &mut Command) -> &mut Command {
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HEAPTALLY_")) {
        command.env_remove(name);
    }
    command
}

#[derive(Debug)]
pub struct Ran {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert!(self.status.success(), "{}\n{}{}", self.status, self.stdout, self.stderr);
        self
    }
}

/// Runs a command to its end, or kills it at `limit`.
pub fn run(command: &mut Command, limit: Duration) -> Ran {
    fn read(mut pipe: impl Read + Send + 'static) -> thread::JoinHandle<String> {
        thread::spawn(move || {
            let mut bytes = Vec::new();
            pipe.read_to_end(&mut bytes).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        })
    }
    let spawned = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let (stdout, stderr) = (read(child.stdout.take().unwrap()), read(child.stderr.take().unwrap()));
    let started = Instant::now();
    let status = loop {
        if let Some(status) = child.try_wait().unwrap() {
            break status;
        }
        if started.elapsed() > limit {
            child.kill().unwrap();
            child.wait().unwrap();
            panic!("{command:?} was still running after {limit:?}");
        }
        thread::sleep(Duration::from_millis(2));
    };
    Ran { status, stdout: stdout.join().unwrap(), stderr: stderr.join().unwrap() }
}

pub fn output(command: &mut Command) -> Ran {
    run(command, Duration::from_secs(600))
}

/// A process that ends when this is dropped.
pub struct Killed(pub Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "waited a minute for {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// The folder of files that all the workspace's tests share.
pub fn fixtures() -> std::path::PathBuf {
    Path::new(project::ROOT).ancestors().map(|it| it.join("tests/fixtures")).find(|it| it.exists()).unwrap()
}

/// Builds a shared library from C source, with `flags` besides the usual ones. With `-lstdc++`, the source is C++.
pub fn c_library(name: &str, source: &str, flags: &str) -> std::path::PathBuf {
    let folder = project::scratch(&format!("library-{}-{name}", std::process::id()));
    let file = if flags.contains("stdc++") { "lib.cpp" } else { "lib.c" };
    std::fs::write(folder.join(file), source).unwrap();
    let mut compiler = Command::new(std::env::var("TEST_CC").unwrap_or("cc".into()));
    compiler
        .arg(file)
        .args("-shared -fPIC -O2 -fomit-frame-pointer -o lib.so".split(' '))
        .args(flags.split_whitespace());
    output(compiler.current_dir(&folder)).ok();
    folder.join("lib.so")
}

/// Loads a library for good, and returns its function `name`.
///
/// # Safety
/// `F` is that function's type.
#[cfg(unix)]
pub unsafe fn c_function<F>(library: impl AsRef<Path>, name: &std::ffi::CStr) -> F {
    let path = std::ffi::CString::new(library.as_ref().as_os_str().as_encoded_bytes()).unwrap();
    // SAFETY: both names end in a zero byte, and the caller gives the type.
    unsafe {
        let function = libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), name.as_ptr());
        assert!(!function.is_null(), "no {name:?} in {path:?}");
        std::mem::transmute_copy(&function)
    }
}

/// What Chromium saw in a page, where it searched for `query`.
pub fn browse(file: &Path, query: &str) -> serde_json::Value {
    let seen = output(Command::new("node").arg(fixtures().join("readers/browser.js")).arg(file).arg(query)).ok();
    serde_json::from_str(&seen.stdout).unwrap()
}

/// The sites whose location is `line` of the calling file.
#[track_caller]
pub fn at_line(sites: &[heaptally::Site], line: u32) -> Vec<&heaptally::Site> {
    let file = std::panic::Location::caller().file();
    let is_here =
        |frame: &heaptally::Frame| frame.line() == Some(line) && frame.file().is_some_and(|path| path.ends_with(file));
    sites.iter().filter(|site| site.location().is_some_and(is_here)).collect()
}

/// A block of `size` bytes that the optimiser cannot remove. Its location is the caller's line.
#[macro_export]
#[collapse_debuginfo(yes)]
macro_rules! block {
    ($size:expr) => {
        std::hint::black_box(Vec::<u8>::with_capacity($size))
    };
}
