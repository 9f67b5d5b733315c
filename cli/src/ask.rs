//! The commands that ask a running process.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Subcommand;
use heaptally::Sampling;
use heaptally::control::Process;
use heaptally::export::Symbols;
use heaptally::text::Escaped;

use crate::input::Sources;
use crate::output::{self, note};
use crate::process::{Target, ask_owners};
use crate::symbols::Store;

#[derive(Subcommand)]
pub enum Command {
    /// Ask a running program who holds its memory, by type and field
    Owners {
        #[command(flatten)]
        target: Target,
        /// How many owners to list. Those that grow are always listed
        #[arg(short = 'n', long, default_value_t = 10)]
        count: usize,
        /// Print JSON, which `top` and `diff` can read
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        sources: Sources,
    },
    /// Take a snapshot of a running program, and print its file
    Snapshot {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        sources: Sources,
    },
    /// Change a running program's sampling, and have it record until `detach`
    Sample {
        #[command(flatten)]
        target: Target,
        /// `all`, `off`, or a size: one block in that many bytes is tracked
        #[arg(value_name = "all|off|SIZE", value_parser = crate::run::parse_sampling)]
        sampling: Sampling,
    },
    /// Have a running program record until `detach`, and print its folder
    Attach {
        #[command(flatten)]
        target: Target,
        /// The folder to record into, which the program must be able to write to [default: its /tmp]
        #[arg(short, long, value_name = "FOLDER")]
        out: Option<PathBuf>,
    },
    /// Stop the recording that `attach` or `sample` started, and restore the sampling
    Detach {
        #[command(flatten)]
        target: Target,
    },
}

pub fn run(command: &Command) -> Result<()> {
    let connect = |target: &Target| target.connect(&Sources::default(), &mut Sources::default().symbols()?);
    let print_path = |path: PathBuf| output::print(Escaped(&path.to_string_lossy()));
    match command {
        Command::Owners { target, count, json, sources } => {
            let symbols = &mut sources.symbols()?;
            let answer = ask_owners(target.connect(sources, symbols)?, symbols)?;
            symbols.symbolizer.check()?;
            output::print_answer(&answer, *count, *json)
        }
        Command::Snapshot { target, sources } => {
            let symbols = &mut sources.symbols()?;
            let mut process = target.connect(sources, symbols)?;
            print_path(process.dump()?.map_or_else(|| write_snapshot(process, symbols), Ok)?)
        }
        Command::Sample { target, sampling } => {
            let mut process = connect(target)?;
            if process.folder().is_none() {
                note(format_args!("recording into {}, until `heaptally detach`", process.record(None)?.display()));
            }
            Ok(process.set_sampling(*sampling)?)
        }
        Command::Attach { target, out } => {
            let mut process = connect(target)?;
            if process.folder().is_some() {
                note("the process is recording already, and goes on in the same folder");
            }
            print_path(process.record(out.as_deref())?)
        }
        Command::Detach { target } => match connect(target)?.detach()? {
            Some(folder) => print_path(folder),
            None => {
                note("its sampling is restored, and it had no attached recorder to stop");
                Ok(())
            }
        },
    }
}

/// For a process that has no recording. The file goes into the current folder.
fn write_snapshot(mut process: Process, symbols: &mut Store) -> Result<PathBuf> {
    let (snapshot, pid) = (process.snapshot(symbols)?, process.pid().unwrap_or(0));
    drop(process);
    let date = humantime::format_rfc3339_millis(snapshot.date()).to_string().replace(['-', ':'], "");
    let path = PathBuf::from(format!("heaptally-{pid}-{date}.json"));
    let written = File::create_new(&path).and_then(|file| snapshot.write_json(file, Symbols::Resolve));
    written.with_context(|| format!("cannot write {}", path.display())).map(|()| path)
}
