//! The `heaptally` command.

#![forbid(unsafe_code)]

#[cfg(target_os = "linux")]
mod ask;
mod dhat;
mod diff;
mod dump;
mod export;
mod input;
mod line;
mod moment;
mod output;
#[cfg(target_os = "linux")]
mod process;
mod progress;
mod rank;
mod recording;
mod report;
mod run;
mod source;
mod symbols;
mod top;
#[cfg(target_os = "linux")]
mod watch;
#[cfg(target_os = "linux")]
mod watcher;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Reading a large recording makes millions of small blocks.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXAMPLES: &str = "\
Examples:
  heaptally run -- target/release/app           Record a program, and print a summary
  heaptally watch 41230                         Follow a running program in the terminal
  heaptally owners 41230                        Ask it who holds its memory
  heaptally report heaptally-out                Write the newest recording there as one HTML page
  heaptally top heaptally-out --at 90s          List the lines that held memory then
  heaptally top heaptally-out --by temporaries  List the lines whose blocks are freed at once
  heaptally diff heaptally-out --from 1min      List the lines that have changed since
  heaptally diff old.pb.gz new.pb.gz            Compare two heap profiles";

/// Records a program's heap, and names the lines that hold it.
///
/// The program needs the line `heaptally::install!();`. A PATH is a recording, a folder of
/// recordings, a snapshot file, or a pprof heap profile from any program.
#[derive(Parser)]
#[command(name = "heaptally", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program while recording it, and end with a summary
    Run(run::Arguments),
    /// List the lines that keep growing, and those that hold or allocate the most
    Top(top::Arguments),
    /// List the lines whose memory changed from A to B, or between two moments of A
    Diff(diff::Arguments),
    /// Write one HTML page with charts and a flame graph, which works offline
    Report(report::Arguments),
    /// Convert to pprof, DHAT, a flame graph, JSON, TensorBoard and other formats
    Export(export::Arguments),
    /// Print an ND4J UI log or TensorFlow MemAllocatorStats as JSON
    Dump(dump::Arguments),
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    Ask(ask::Command),
    /// Follow a running program in the terminal
    #[cfg(target_os = "linux")]
    Watch(watch::Arguments),
    /// Print a script with which a shell completes this command's arguments
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "heaptally", &mut script);
    Ok(output::stdout().write_all(&script)?)
}

fn main() -> ExitCode {
    let done = |()| ExitCode::SUCCESS;
    let command = Arguments::parse().command;
    // The program that `run` starts has the terminal first.
    if !matches!(command, Command::Run(_)) {
        progress::start();
    }
    let result = match command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Top(arguments) => top::run(&arguments).map(done),
        Command::Diff(arguments) => diff::run(&arguments).map(done),
        Command::Report(arguments) => report::run(&arguments).map(done),
        Command::Export(arguments) => export::run(&arguments).map(done),
        Command::Dump(arguments) => dump::run(&arguments).map(done),
        #[cfg(target_os = "linux")]
        Command::Ask(command) => ask::run(&command).map(done),
        #[cfg(target_os = "linux")]
        Command::Watch(arguments) => watch::run(&arguments).map(done),
        Command::Completions { shell } => print_completions(shell).map(done),
    };
    progress::finish();
    result.unwrap_or_else(|error| {
        // The reader had enough, as `head` does.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        output::note(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}
