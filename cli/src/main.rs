//! The `heaptally` command.

#![forbid(unsafe_code)]

#[cfg(target_os = "linux")]
mod ask;
mod diff;
mod dump;
mod export;
mod input;
mod output;
#[cfg(target_os = "linux")]
mod process;
mod recording;
mod report;
mod run;
mod symbols;
mod top;
#[cfg(target_os = "linux")]
mod watcher;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  heaptally run -- target/release/app     Record a program, and print a summary
  heaptally owners 41230                  Ask a running program who holds its memory
  heaptally report heaptally-out          Write the newest recording there as one HTML page
  heaptally top --at end heaptally-out    List the lines that hold memory at its end
  heaptally diff old.pb.gz new.pb.gz      Compare two heap profiles";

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
    /// List the lines that keep growing, and those that hold the most
    Top(top::Arguments),
    /// List the lines whose memory changed from A to B
    Diff(diff::Arguments),
    /// Write one HTML page with charts and a flame graph, which works offline
    Report(report::Arguments),
    /// Convert to pprof, a flame graph, JSON, TensorBoard and other formats
    Export(export::Arguments),
    /// Print an ND4J UI log or TensorFlow MemAllocatorStats as JSON
    Dump(dump::Arguments),
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    Ask(ask::Command),
}

fn main() -> ExitCode {
    let done = |()| ExitCode::SUCCESS;
    let result = match Arguments::parse().command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Top(arguments) => top::run(&arguments).map(done),
        Command::Diff(arguments) => diff::run(&arguments).map(done),
        Command::Report(arguments) => report::run(&arguments).map(done),
        Command::Export(arguments) => export::run(&arguments).map(done),
        Command::Dump(arguments) => dump::run(&arguments).map(done),
        #[cfg(target_os = "linux")]
        Command::Ask(command) => ask::run(&command).map(done),
    };
    result.unwrap_or_else(|error| {
        // The reader had enough, as `head` does.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        output::note(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}
