//! `heaptally run`.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result};
use clap::Args;
use heaptally::Sampling;
use heaptally::export::recording::Recording;

use crate::output::note;
use crate::rank::Rank;
use crate::recording;
use crate::symbols;
use crate::top::{self, Listing};
use crate::{moment::Moment, progress, source::Excerpts};

/// How many processes get a summary, those with the highest peaks first.
const MAX_SUMMARIES: usize = 3;

#[derive(Args)]
pub struct Arguments {
    /// The folder to record into. Each process gets a folder of its own there
    #[arg(short, long, value_name = "FOLDER", default_value = "heaptally-out")]
    out: PathBuf,
    /// Track one block in this many bytes, or `all` [default: 512KiB]
    #[arg(long, value_name = "SIZE", value_parser = checked_sampling)]
    sample: Option<String>,
    /// The time between snapshots [default: grows from 0.1s to 10s]
    #[arg(long, value_parser = |text: &str| text.to_ascii_lowercase().parse::<humantime::Duration>())]
    period: Option<humantime::Duration>,
    /// Take a snapshot when memory crosses this, such as `2GiB` or `90%`
    #[arg(long, value_parser = checked_limit)]
    limit: Option<String>,
    /// Also record who keeps the memory alive. This tracks every block, and is several times slower
    #[arg(long)]
    retainers: bool,
    /// Ask who holds the memory when a line keeps growing, and again each time that memory doubles
    #[cfg(target_os = "linux")]
    #[arg(long)]
    owners: bool,
    #[command(flatten)]
    excerpts: Excerpts,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn parse_sampling(text: &str) -> Result<Sampling, &'static str> {
    match (&*text.trim().to_ascii_lowercase(), text.parse()) {
        ("all", _) => Ok(Sampling::All),
        ("off", _) => Ok(Sampling::Off),
        (_, Ok(heaptally::Limit::Bytes(bytes))) => Ok(Sampling::Every(bytes)),
        _ => Err("expected `all`, `off`, or a size such as `64KiB`"),
    }
}

fn checked_sampling(text: &str) -> Result<String, &'static str> {
    parse_sampling(text).map(|_| text.to_owned())
}

fn checked_limit(text: &str) -> io::Result<String> {
    if !text.eq_ignore_ascii_case("off") {
        text.parse::<heaptally::Limit>()?;
    }
    Ok(text.to_owned())
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let (out, program) = (&arguments.out, &arguments.command[0]);
    let is_new = !out.exists();
    std::fs::create_dir_all(out).with_context(|| format!("cannot make {}", out.display()))?;
    let before = recording::all_in(out)?;
    let mut command = Command::new(program);
    command.args(&arguments.command[1..]).env("HEAPTALLY_OUT", std::path::absolute(out)?);
    let period = arguments.period.map(|period| period.to_string());
    let settings =
        [("HEAPTALLY_SAMPLE", &arguments.sample), ("HEAPTALLY_PERIOD", &period), ("HEAPTALLY_LIMIT", &arguments.limit)];
    command.envs(settings.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?))));
    command.envs(arguments.retainers.then_some(("HEAPTALLY_RETAINERS", "1")));

    #[cfg(target_os = "linux")]
    let watcher = arguments.owners.then(|| crate::watcher::Watcher::start(out.clone(), before.clone()));
    let status = process::run(&mut command);
    #[cfg(target_os = "linux")]
    watcher.into_iter().for_each(crate::watcher::Watcher::stop);
    match &status {
        Ok(status) => summarise(out, &before, program, *status, &arguments.excerpts)
            .unwrap_or_else(|error| note(format_args!("{error:#}"))),
        Err(error) => note(format_args!("cannot run {}: {error}", program.display())),
    }
    if is_new {
        // The folder is removed only if nothing was recorded into it.
        let _ = std::fs::remove_dir(out);
    }
    // 127 and 126 are the codes with which a shell reports a program that it cannot find or cannot run.
    Ok(status
        .map_or_else(|error| if error.kind() == ErrorKind::NotFound { 127 } else { 126 }.into(), process::exit_like))
}

/// The likeliest reason why a program recorded nothing.
fn why_nothing(out: &Path, status: ExitStatus) -> String {
    // A write past `ulimit -f` would otherwise end this process.
    #[cfg(unix)]
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, std::sync::Arc::default());
    let probe = out.join(format!(".probe-{}", std::process::id()));
    let written = std::fs::write(&probe, [b' '; 16 << 10]);
    let _ = std::fs::remove_file(probe);
    let needs = "needs the line `heaptally::install!();` in its root file, and heaptally's default feature `record`";
    match written {
        Err(error) => format!("Nothing can be written to {}: {error}", out.display()),
        Ok(()) if status.code().is_none() => format!("It ended ({status}) before its first snapshot, or it {needs}"),
        Ok(()) => format!("It {needs}"),
    }
}

fn summarise(
    out: &Path,
    before: &[PathBuf],
    program: &OsString,
    status: ExitStatus,
    excerpts: &Excerpts,
) -> Result<()> {
    let new = recording::all_in(out)?.into_iter().filter(|path| !before.contains(path));
    let mut recordings = Vec::from_iter(new.filter_map(|path| recording::if_whole(Recording::open(&path).map(Some))));
    if recordings.is_empty() {
        note(format_args!("{} recorded nothing. {}", program.display(), why_nothing(out, status)));
    }
    recordings.sort_by_key(|recording| std::cmp::Reverse(recording::peak_bytes(recording)));
    let (symbols, listing) =
        (&mut symbols::store(&[])?, Listing { count: 5, stacks: false, all_frames: false, json: false });
    for recording in recordings.iter().take(MAX_SUMMARIES) {
        progress::start();
        let (peak, trend) = (Moment::Peak.of(recording, symbols)?, recording::trend(recording, symbols));
        recording.damage.iter().for_each(note);
        let summary = top::summary(&peak.into(), Some((recording, &trend)), Rank::Live, &listing, excerpts);
        progress::finish();
        let path = recording.path.to_string_lossy();
        let is_plain = path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
        let quoted = if is_plain { path.into_owned() } else { format!("'{}'", path.replace('\'', r"'\''")) };
        writeln!(io::stderr(), "\nheaptally: {summary}\n\nFor charts and a flame graph: heaptally report {quoted}")?;
    }
    if let Some(more @ 1..) = recordings.len().checked_sub(MAX_SUMMARIES) {
        note(format_args!("{more} more with lower peaks are in {}", out.display()));
    }
    Ok(())
}

#[cfg(unix)]
mod process {
    use std::io;
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Command, ExitCode, ExitStatus};

    use rustix::process::{Pid, Signal, kill_process};
    use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    use signal_hook::iterator::SignalsInfo;
    use signal_hook::iterator::exfiltrator::WithOrigin;
    use signal_hook::low_level::siginfo::Cause;

    /// A signal that is ignored, as under `nohup`, must stay so for the child to inherit that.
    fn is_ignored(signal: i32) -> bool {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
    }

    pub fn run(command: &mut Command) -> io::Result<ExitStatus> {
        let passed_on = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM].into_iter();
        let mut signals = SignalsInfo::<WithOrigin>::new(passed_on.filter(|&it| !is_ignored(it)).chain([SIGCHLD]))?;
        let mut child = command.spawn()?;
        loop {
            // No signal is sent after the child has been reaped, when its id could belong to another process.
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            for origin in signals.wait().filter(|origin| origin.signal != SIGCHLD) {
                // A signal from a key such as Ctrl-C is not passed on, since the terminal sends it to the child
                // too.
                let is_key = origin.cause == Cause::Kernel && [SIGINT, SIGQUIT].contains(&origin.signal);
                if let Some(signal) = Signal::from_named_raw(origin.signal).filter(|_| !is_key) {
                    let _ = kill_process(Pid::from_child(&child), signal);
                }
            }
        }
    }

    /// Dies by the child's signal, unless that would dump this process's core.
    pub fn exit_like(status: ExitStatus) -> ExitCode {
        match status.signal() {
            Some(SIGKILL) => drop(signal_hook::low_level::raise(SIGKILL)),
            Some(signal @ (SIGHUP | SIGINT | SIGTERM)) => drop(signal_hook::low_level::emulate_default_handler(signal)),
            _ => {}
        }
        ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }
}

#[cfg(not(unix))]
mod process {
    use std::io;
    use std::process::{Command, ExitCode, ExitStatus};

    pub fn run(command: &mut Command) -> io::Result<ExitStatus> {
        command.status()
    }

    /// An `ExitCode` has only eight bits.
    pub fn exit_like(status: ExitStatus) -> ExitCode {
        std::process::exit(status.code().unwrap_or(1))
    }
}
