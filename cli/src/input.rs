//! Opens whatever a PATH is.

use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use clap::Args;
use heaptally::export::recording::{Owners, Recording, SERIES};
use heaptally::export::{Profile, Symbols};
use heaptally::{Site, Snapshot};

use crate::moment::Moment;
use crate::output::note;
use crate::symbols::{self, Store};
use crate::{progress, recording};

#[derive(Args, Clone, Default)]
pub struct Sources {
    /// The program, a library or a split debug file to take symbols from, if it is no longer
    /// where it ran. Its build id must be the recorded one. May be given more than once
    #[arg(long, value_name = "FILE")]
    binary: Vec<PathBuf>,
    /// Which process to take from a folder of recordings [default: the newest]
    #[arg(long)]
    pid: Option<u32>,
}

pub enum Input {
    Recording(Recording),
    Heap(Heap),
}

/// A heap at one moment.
#[derive(Clone)]
pub enum Heap {
    Snapshot(Rc<Snapshot>),
    Profile(Rc<Profile>),
}

/// The process id that an argument is, if it is a number.
pub fn as_pid(argument: &Path) -> Option<u32> {
    argument.to_str()?.trim().parse().ok()
}

/// As `as_pid`, unless a file has that name.
pub fn as_process(argument: &Path) -> Option<u32> {
    as_pid(argument).filter(|_| !argument.exists())
}

/// The answer about owners in a file, if it is one.
pub fn read_answer(path: &Path) -> Result<Option<Owners>> {
    let bytes = if path.is_file() { fs::read(path).unwrap_or_default() } else { Vec::new() };
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    // A tool may have sorted its keys. A snapshot that starts as we wrote it need not be parsed twice.
    let is_answer = !text.starts_with(br#"{"format":"heaptally-snapshot""#)
        && serde_json::from_slice::<serde_json::Value>(text).is_ok_and(|it| it["format"] == "heaptally-owners");
    is_answer.then(|| Owners::from_json(text).with_context(|| format!("cannot read {}", path.display()))).transpose()
}

impl Sources {
    pub fn symbols(&self) -> Result<Store> {
        symbols::store(&self.binary)
    }

    /// As `open`, and takes a number for a process, unless a file has that name. A process gives a snapshot of now, or its
    /// recording if a moment in its `past` is wanted.
    pub fn open_or_ask(&self, path: &Path, past: Option<Moment>, force: bool, symbols: &mut Store) -> Result<Input> {
        let Some(pid) = as_process(path) else { return self.open(path, symbols) };
        #[cfg(not(target_os = "linux"))]
        {
            let _ = (past, force);
            bail!("there is no file {pid}, and a process can be asked only on Linux");
        }
        #[cfg(target_os = "linux")]
        {
            let mut process = crate::process::by_pid(pid, force, symbols)?;
            match (past, process.folder()) {
                (Some(Moment::End) | None, _) | (Some(Moment::Peak), None) => {
                    Ok(Input::Heap(process.snapshot(symbols)?.into()))
                }
                (_, Some(folder)) => self.open(folder, symbols),
                (_, None) => bail!(
                    "process {pid} is not recording, so its past is not known. `heaptally attach {pid}` starts that"
                ),
            }
        }
    }

    pub fn open(&self, path: &Path, symbols: &mut Store) -> Result<Input> {
        progress::say(format!("reading {}", path.display()));
        if path.is_dir() {
            return self.choose(path, symbols).map(Input::Recording);
        }
        if path.ends_with(SERIES) {
            return self.choose(&path.with_file_name("."), symbols).map(Input::Recording);
        }
        let read = fs::read(path).and_then(|bytes| {
            let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
            // A bare protobuf message may start with bytes that look like white space and a brace.
            if text.trim_ascii_start().starts_with(b"{") && !text.iter().take(64).any(|&byte| byte < b'\t') {
                Snapshot::from_json_with(text, symbols).map(Heap::from)
            } else {
                Profile::from_pprof_with(&bytes, symbols).map(|profile| Heap::Profile(profile.into()))
            }
        });
        read.map(Input::Heap).with_context(|| format!("cannot read {} as a snapshot or a heap profile", path.display()))
    }

    pub fn choose(&self, folder: &Path, symbols: &mut Store) -> Result<Recording> {
        let opened = match folder.join(SERIES).is_file() {
            true => vec![Ok(Recording::open(folder)?)],
            false => recording::all_in(folder)?.iter().map(Recording::open).collect(),
        };
        let mut all: Vec<Recording> =
            opened.into_iter().filter_map(|it| it.inspect_err(|error| note(format_args!("{error:#}"))).ok()).collect();
        all.retain(|recording| self.pid.is_none_or(|pid| pid == recording.header.pid));
        let count = all.len();
        let Some(newest) = all.into_iter().max_by_key(|recording| recording.header.started_unix_ms) else {
            let of = self.pid.map(|pid| format!(" of process {pid}")).unwrap_or_default();
            bail!("{} has no recording{of} that can be read", folder.display());
        };
        if count > 1 {
            note(format_args!("taking the newest of {count} recordings, {}", newest.path.display()));
        }
        newest.damage.iter().for_each(note);
        symbols.symbolizer.add_process(newest.header.pid);
        Ok(newest)
    }
}

impl Input {
    pub fn at(&self, moment: Moment, symbols: &mut Store) -> Result<Heap> {
        match self {
            Self::Recording(recording) => moment.of(recording, symbols).map(Heap::from),
            Self::Heap(_) if matches!(moment, Moment::Time(_)) => {
                bail!("a snapshot or a profile is of one moment. To pick a time, give the recording's folder")
            }
            Self::Heap(heap) => Ok(heap.clone()),
        }
    }

    pub fn recording(&self) -> Option<&Recording> {
        match self {
            Self::Recording(recording) => Some(recording),
            Self::Heap(_) => None,
        }
    }
}

impl From<Snapshot> for Heap {
    fn from(snapshot: Snapshot) -> Self {
        Self::Snapshot(snapshot.into())
    }
}

impl Heap {
    pub fn snapshot(&self) -> Option<&Snapshot> {
        match self {
            Self::Snapshot(snapshot) => Some(snapshot),
            Self::Profile(_) => None,
        }
    }

    /// Why its sites have no temporaries, reallocations or lifetimes, if they have none.
    pub fn lack_of_churn(&self) -> Option<&'static str> {
        match self {
            Self::Snapshot(snapshot) if snapshot.has_churn() => None,
            Self::Snapshot(_) => Some(
                "an earlier heaptally wrote this, and it lacks temporaries, reallocations and lifetimes by line. Rebuild the program and record it again",
            ),
            Self::Profile(_) => Some("a pprof profile lacks temporaries, reallocations and lifetimes"),
        }
    }

    pub fn profile(&self) -> Profile {
        match self {
            Self::Snapshot(snapshot) => snapshot.profile(Symbols::Resolve),
            Self::Profile(profile) => Profile::clone(profile),
        }
    }

    /// The sites, including those whose blocks have all been freed.
    pub fn all_sites(&self) -> &[Site] {
        match self {
            Self::Snapshot(snapshot) => snapshot.all_sites(),
            Self::Profile(profile) => profile.sites(),
        }
    }

    /// Exact for a snapshot, and the sum of the samples for a profile.
    pub fn allocated_bytes(&self) -> u64 {
        match self {
            Self::Snapshot(snapshot) => snapshot.stats().bytes_allocated,
            Self::Profile(profile) => profile.samples().iter().map(|it| it.allocated_bytes().value).sum::<f64>() as u64,
        }
    }

    /// Exact for a snapshot, and the sum of the samples for a profile.
    pub fn live_bytes(&self) -> f64 {
        match self {
            Self::Snapshot(snapshot) => snapshot.bytes_in_use() as f64,
            Self::Profile(profile) => profile.samples().iter().map(|sample| sample.live_bytes().value).sum(),
        }
    }
}
