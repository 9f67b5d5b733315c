//! Connects to the running process that an argument means.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use heaptally::control::{Caution, Process};
use heaptally::export::recording::{Owners, Recording};

use crate::input::{Sources, as_pid};
use crate::output::note;
use crate::progress;
use crate::symbols::Store;

#[derive(Args)]
pub struct Target {
    /// A process id, or the folder that the process records into. Write `./7` for a folder named with a number
    #[arg(value_name = "PID|FOLDER")]
    target: PathBuf,
    /// Go ahead though the process has a seccomp filter, or memory is short. The process may be killed
    #[arg(long)]
    force: bool,
}

fn caution(force: bool) -> Caution {
    if force { Caution::Force } else { Caution::Refuse }
}

impl Target {
    /// The folder, unless a process id was given.
    pub fn folder(&self) -> Option<&Path> {
        Some(&*self.target).filter(|target| as_pid(target).is_none() && target.is_dir())
    }

    pub fn caution(&self) -> Caution {
        caution(self.force)
    }

    pub fn connect(&self, sources: &Sources, symbols: &mut Store) -> Result<Process> {
        if let Some(pid) = as_pid(&self.target) {
            return by_pid(pid, self.force, symbols);
        } else if !self.target.is_dir() {
            bail!("{} is neither a process id nor a folder", self.target.display());
        }
        let recording = sources.choose(&self.target, symbols)?;
        let process = with_patience(|| Process::by_recording(&recording, caution(self.force)))?;
        process.pid().inspect(|&pid| symbols.symbolizer.add_process(pid));
        Ok(process)
    }
}

pub fn by_pid(pid: u32, force: bool, symbols: &mut Store) -> Result<Process> {
    symbols.symbolizer.add_process(pid);
    progress::say(format!("asking process {pid}"));
    Ok(with_patience(|| Process::by_pid(pid, caution(force)))?)
}

/// Says what is going on if connecting takes a while.
fn with_patience<T>(connect: impl FnOnce() -> T) -> T {
    let (_done, is_done) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        if is_done.recv_timeout(Duration::from_secs(3)) == Err(RecvTimeoutError::Timeout) {
            note(
                "waiting for the process, which answers when its Rust code next allocates, or is answering another request",
            );
        }
    });
    connect()
}

/// Asks for the owners, and stores the answer if the process is recording.
pub fn ask_owners(mut process: Process, symbols: &mut Store) -> Result<Owners> {
    progress::say("walking the heap");
    let answer = process.owners(symbols)?;
    if let Some(Err(error)) = process.folder().map(|folder| Recording::open(folder)?.add_owners(&answer)) {
        note(format_args!("cannot store the answer in the recording: {error}"));
    }
    Ok(answer)
}
