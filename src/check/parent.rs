//! The side of `#[heaptally::test]` that the harness runs: it starts the child,
//! passes on its output, and turns its verdict into the test's.

use std::io::{self, BufRead, BufReader, PipeReader};
use std::process::{ExitCode, Termination};
use std::{env, panic, thread};

use super::protocol::{Message, PREFIX, VARIABLE, Verdict};
use super::{LeakTest, child, runner};
use crate::allocator::{self, SetupError};
use crate::engine::guarded;
use crate::sys;

/// What `#[heaptally::test]` expands to.
#[track_caller]
pub fn run_leak_test<T: Termination>(test: &LeakTest, body: fn() -> T) -> ExitCode {
    run(test, &|| body().report())
}

#[track_caller]
fn run(test: &LeakTest, body: &dyn Fn() -> ExitCode) -> ExitCode {
    if cfg!(miri) {
        eprintln!("note: Miri cannot start a process, so heaptally runs this test without its checks");
        return body();
    }
    let name = guarded(|guard| test.name(guard));
    let verdict = match child::requested() {
        // One test has called another as a function. The outer test's check covers both.
        Some(requested) if requested.replace("r#", "") != name.replace("r#", "") => {
            return guarded(|guard| guard.suspend(body));
        }
        Some(_) => child::run(test, body),
        None if !allocator::is_installed() => Verdict::Broken(SetupError::NotInstalled.to_string()),
        None if sys::is_privileged() => Verdict::Broken("a setuid program cannot run a leak test".to_owned()),
        None => run_child(&name, Purpose::Judge).unwrap_or_else(|error| {
            Verdict::Broken(format!("heaptally could not run the test in a child process: {error}"))
        }),
    };
    match verdict {
        Verdict::Passed => ExitCode::SUCCESS,
        Verdict::Returned => ExitCode::FAILURE,
        // The child's panic hook has printed it already.
        Verdict::Panicked(message) => panic::resume_unwind(Box::new(message)),
        // Under a bare `#[should_panic]`, a panic would pass the test. So it is failed by returning normally.
        Verdict::Broken(message) if test.passes_on_any_panic => {
            eprintln!("{message}");
            ExitCode::SUCCESS
        }
        // A second run adds who holds the leak. If that run fails in any way, the first message is used.
        Verdict::Leaked(message) => match cfg!(target_os = "linux").then(|| run_child(&name, Purpose::FindHolders)) {
            Some(Ok(Verdict::Leaked(with_holders))) => panic!("{with_holders}"),
            _ => panic!("{message}"),
        },
        Verdict::Failed(message) | Verdict::Broken(message) => panic!("{message}"),
    }
}

fn is_captured() -> bool {
    let by_flag = env::args_os().any(|arg| arg == "--nocapture" || arg == "--no-capture");
    !by_flag && env::var_os("RUST_TEST_NOCAPTURE").is_none_or(|value| value == "0")
}

/// Why a child is started. Tracking retainers is slow and moves every `realloc`, so it is done only after a test
/// has failed.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Judge,
    FindHolders,
}

fn run_child(name: &str, purpose: Purpose) -> io::Result<Verdict> {
    // Captured streams end up in one buffer, and one pipe keeps their order.
    let (output, output_end) = io::pipe()?;
    let (errors, errors_end) = if is_captured() || purpose == Purpose::FindHolders {
        (None, output_end.try_clone()?)
    } else {
        io::pipe().map(|(errors, end)| (Some(errors), end))?
    };

    let (mut command, has_runner) = runner::command();
    command.args(["--exact", name, "--include-ignored", "--nocapture", "--test-threads=1"]);
    for (variable, _) in env::vars_os().filter(|(variable, _)| variable.as_encoded_bytes().starts_with(b"HEAPTALLY_")) {
        command.env_remove(variable);
    }
    command.envs((purpose == Purpose::FindHolders).then_some(("HEAPTALLY_RETAINERS", "1")));
    command.env(VARIABLE, format!("{} {name}", std::process::id()));
    let mut child = command.stdout(output_end).stderr(errors_end).spawn()?;
    // The command holds the pipes' write ends, and reading would never end while it lives.
    drop(command);

    let seen = thread::scope(|scope| {
        let errors = errors.map(|errors| scope.spawn(|| relay(errors, |text| eprint!("{text}"))));
        let mut seen = relay(output, if purpose == Purpose::Judge { |text| print!("{text}") } else { |_| {} });
        seen.hidden.extend(errors.and_then(|errors| errors.join().ok()).map(|errors| errors.hidden));
        seen
    });
    let status = child.wait()?;
    let hidden = seen.hidden.trim();
    // This is how Valgrind's `--error-exitcode` reports what it found.
    if has_runner && !status.success() && seen.verdict == Some(Verdict::Passed) {
        return Ok(Verdict::Broken(format!(
            "the test passed, but the program that ran it failed ({status})\n{hidden}"
        )));
    }
    Ok(seen.verdict.unwrap_or_else(|| {
        Verdict::Broken(match seen.last {
            None if status.success() => format!(
                "the child process ran no test named `{name}`; `#[heaptally::test]` needs the standard test harness\n{hidden}"
            ),
            None => format!("the test's child process crashed before the test began ({status})\n{hidden}"),
            Some(Message::Show) => format!("the test's child process crashed or exited during the test ({status})"),
            Some(_) => format!(
                "the test's child process crashed or exited after the test's first run ({status}). \
                 If the body cannot run twice, use `#[heaptally::test(once)]`.\n{hidden}"
            ),
        })
    }))
}

#[derive(Default)]
struct ChildOutput {
    last: Option<Message>,
    verdict: Option<Verdict>,
    /// The end of what was not shown, which may explain a crash.
    hidden: String,
}

/// Reads the child's output, and passes what its first run prints to `show`. It stops at the verdict, since a
/// program that the test started may keep the pipe open.
fn relay(pipe: PipeReader, show: fn(&str)) -> ChildOutput {
    const HIDDEN_KEPT: usize = 2000;
    let (mut reader, mut line, mut seen) = (BufReader::new(pipe), Vec::new(), ChildOutput::default());
    while seen.verdict.is_none() && reader.read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
        let start = line.windows(PREFIX.len()).rposition(|window| window == PREFIX);
        let message = start.and_then(|start| Some((start, Message::decode(&line[start + PREFIX.len()..])?)));
        let text = String::from_utf8_lossy(&line[..message.as_ref().map_or(line.len(), |(start, _)| *start)]);
        if seen.last == Some(Message::Show) {
            show(&text);
        } else {
            seen.hidden += &text;
            seen.hidden.drain(..seen.hidden.ceil_char_boundary(seen.hidden.len().saturating_sub(HIDDEN_KEPT)));
        }
        match message {
            Some((_, Message::Verdict(verdict))) => seen.verdict = Some(verdict),
            Some((_, message)) => (seen.last, seen.hidden) = (Some(message), String::new()),
            None => {}
        }
        line.clear();
    }
    seen
}
