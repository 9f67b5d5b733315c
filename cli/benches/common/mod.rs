//! Times the command.

use std::ffi::OsStr;
use std::io::read_to_string;
use std::process::{Command, Stdio};
use std::time::Instant;

/// Runs the command. Returns its seconds, its peak resident size in MB, and its output.
pub fn run(arguments: &[&str], last: impl AsRef<OsStr>) -> (f64, f64, String) {
    let (start, mut command) = (Instant::now(), Command::new(env!("CARGO_BIN_EXE_heaptally")));
    let child = command.args(arguments).arg(last).stdout(Stdio::piped()).spawn();
    let (pid, stdout) = child.map(|child| (child.id(), child.stdout)).expect("it starts");
    let output = read_to_string(stdout.expect("a pipe")).expect("text");
    // SAFETY: all zeros is a valid `rusage`, and both pointers are to locals.
    let (status, usage) = unsafe {
        let (mut status, mut usage) = (-1, std::mem::zeroed::<libc::rusage>());
        libc::wait4(pid as libc::pid_t, &mut status, 0, &mut usage);
        (status, usage)
    };
    assert_eq!(status, 0, "{command:?}");
    (start.elapsed().as_secs_f64(), usage.ru_maxrss as f64 * 1024.0 / 1e6, output)
}
