//! Keeps a leak test's child inside the program that started the test, such as Valgrind or the dynamic loader.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::sync::Once;

use crate::sys;

/// The command that starts this test program again, and whether it goes through a runner.
pub(super) fn command() -> (Command, bool) {
    let program = sys::program_paths().0;
    let runner = runner_in(&sys::real_arguments(), &Vec::from_iter(std::env::args_os())).to_vec();
    let name = runner.first().and_then(|path| Path::new(path).file_name()).unwrap_or_default().to_string_lossy();
    let options = runner.iter().cloned().chain(std::env::var_os("VALGRIND_OPTS"));
    let follows_children = options.into_iter().any(|it| it.to_string_lossy().contains("--trace-children=yes"));
    if (name.starts_with("valgrind") && !follows_children) || name.starts_with("ld-") || name.starts_with("ld.so") {
        let mut command = Command::new(&runner[0]);
        command.args(&runner[1..]).arg(program);
        return (command, true);
    }
    static NOTE: Once = Once::new();
    if !runner.is_empty() && !follows_children {
        NOTE.call_once(|| {
            sys::write_stderr(&format!("note: a leak test runs in a child process, which may be outside {name:?}\n"))
        });
    }
    (Command::new(program), false)
}

/// The words that the process was started with before the program's own path, if the program sees fewer arguments
/// than the kernel does.
fn runner_in<'a>(real: &'a [OsString], seen: &[OsString]) -> &'a [OsString] {
    let is_tail = seen.get(1..).is_some_and(|arguments| real.ends_with(arguments));
    &real[..if is_tail { real.len().saturating_sub(seen.len()) } else { 0 }]
}
