//! The side of `#[heaptally::test]` that the harness runs: it starts the child,
//! passes on its output, and turns its verdict into the test's.

use std::io::{self, BufRead, BufReader, PipeReader};
use std::process::{Command, ExitCode, Termination};
use std::time::Duration;
use std::{env, panic, thread};

use super::child;
use super::protocol::{MARK, Mark, VARIABLE, Verdict};
use crate::engine::{own, user};
use crate::tally;

/// A test and its options, as the attribute passes them.
#[derive(Debug, Default)]
#[allow(missing_docs)]
pub struct LeakTest {
    pub module: &'static str,
    pub function: &'static str,
    /// Whether any panic at all would pass the test.
    pub passes_on_any_panic: bool,
    pub once: bool,
    pub runs: Option<u64>,
    pub time_limit: Option<Duration>,
    pub max_allocs: Option<u64>,
    pub max_bytes: Option<u64>,
    pub max_peak: Option<u64>,
    pub max_leak: u64,
}

impl LeakTest {
    /// The harness's name for the test. Its thread has that name, with raw identifiers as it spells them.
    fn name(&self) -> String {
        let path = self.module.split("::").skip(1).chain([self.function]).collect::<Vec<&str>>().join("::");
        let thread = thread::current();
        thread.name().filter(|name| name.replace("r#", "") == path.replace("r#", "")).map_or(path, str::to_owned)
    }
}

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
    let name = own(|| test.name());
    let verdict = match child::requested() {
        // One test calls another, and is judged as a whole.
        Some(requested) if requested.replace("r#", "") != name.replace("r#", "") => return user(body),
        Some(_) => child::run(test, body),
        None if !tally::is_installed() => Verdict::Broken(tally::NOT_INSTALLED.to_owned()),
        None => run_child(&name, Purpose::Judge).unwrap_or_else(|error| {
            Verdict::Broken(format!("heaptally could not run the test in a child process: {error}"))
        }),
    };
    match verdict {
        Verdict::Passed => ExitCode::SUCCESS,
        Verdict::Returned => ExitCode::FAILURE,
        // The child's panic hook has printed it already.
        Verdict::Panicked(message) => panic::resume_unwind(Box::new(message)),
        // Not panicking is what fails such a test.
        Verdict::Broken(message) if test.passes_on_any_panic => {
            eprintln!("{message}");
            ExitCode::SUCCESS
        }
        // If anything goes wrong the second time, the first message stands.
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

/// Tracking retainers is slower and moves every `realloc`, so only a test that has failed runs with it.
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

    let mut command = Command::new(env::current_exe()?);
    command.args(["--exact", name, "--include-ignored", "--nocapture", "--test-threads=1"]);
    for (variable, _) in env::vars_os().filter(|(variable, _)| variable.as_encoded_bytes().starts_with(b"HEAPTALLY_")) {
        command.env_remove(variable);
    }
    command.envs((purpose == Purpose::FindHolders).then_some(("HEAPTALLY_RETAINERS", "1")));
    let mut child = command
        .env(VARIABLE, format!("{} {name}", std::process::id()))
        .stdout(output_end)
        .stderr(errors_end)
        .spawn()?;
    drop(command);

    let heard = thread::scope(|scope| {
        let errors = errors.map(|errors| scope.spawn(|| relay(errors, |text| eprint!("{text}"))));
        let mut heard = relay(output, if purpose == Purpose::Judge { |text| print!("{text}") } else { |_| {} });
        heard.hidden.extend(errors.and_then(|errors| errors.join().ok()).map(|errors| errors.hidden));
        heard
    });
    let status = child.wait()?;
    let hidden = heard.hidden.trim();
    Ok(heard.verdict.unwrap_or_else(|| {
        Verdict::Broken(match heard.last {
            None if status.success() => format!(
                "the child process ran no test named `{name}`; `#[heaptally::test]` needs the standard test harness\n{hidden}"
            ),
            None => format!("the test's child process crashed before the test began ({status})\n{hidden}"),
            Some(Mark::Show) => format!("the test's child process crashed or exited during the test ({status})"),
            Some(_) => format!(
                "the test's child process crashed or exited after the test's first run ({status}). \
                 If the body cannot run twice, use `#[heaptally::test(once)]`.\n{hidden}"
            ),
        })
    }))
}

#[derive(Default)]
struct Heard {
    last: Option<Mark>,
    verdict: Option<Verdict>,
    /// The end of what was not shown, which may explain a crash.
    hidden: String,
}

/// Shows what the first run prints. It stops at the verdict, since a program
/// that the test started may keep the pipe open.
fn relay(pipe: PipeReader, show: fn(&str)) -> Heard {
    const HIDDEN_KEPT: usize = 2000;
    let (mut reader, mut line, mut heard) = (BufReader::new(pipe), Vec::new(), Heard::default());
    while heard.verdict.is_none() && reader.read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
        let start = line.windows(MARK.len()).rposition(|window| window == MARK);
        let mark = start.and_then(|start| Some((start, Mark::decode(&line[start + MARK.len()..])?)));
        let text = String::from_utf8_lossy(&line[..mark.as_ref().map_or(line.len(), |(start, _)| *start)]);
        if heard.last == Some(Mark::Show) {
            show(&text);
        } else {
            heard.hidden += &text;
            heard.hidden.drain(..heard.hidden.ceil_char_boundary(heard.hidden.len().saturating_sub(HIDDEN_KEPT)));
        }
        match mark {
            Some((_, Mark::Verdict(verdict))) => heard.verdict = Some(verdict),
            Some((_, mark)) => (heard.last, heard.hidden) = (Some(mark), String::new()),
            None => {}
        }
        line.clear();
    }
    heard
}
