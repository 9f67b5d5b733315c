//! The requests that a process answers.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::connect::{self, Caution, Connection};
use super::error::ControlError;
use super::frozen::{Copy, ask, parse_places, reply};
use crate::capture;
use crate::engine::guarded;
use crate::export::recording::Recording;
use crate::model::{Sampling, Snapshot};
use crate::owners::answer::Owners;
use crate::owners::owners_of;
use crate::symbols::{SymbolStore, UserCode};
use crate::watch::control::wire::{GREETING, Request};

/// How long to wait for a reply, which may be after another tool's whole request.
const TIMEOUT: Duration = Duration::from_secs(300);
const MAX_RETRIES: u32 = 3;

/// A connection to a running process. The process serves one at a time, and drops one that is silent for a minute. A
/// process that is not recording goes back to how it was when this is dropped.
///
/// Each method fails with an error that says why the process cannot be asked, or that it stopped answering.
pub struct Process {
    connection: Connection,
    caution: Caution,
}

impl_debug!(Process, |it| { pid: it.pid(), folder: it.connection.folder });

impl Process {
    /// Connects to the process with this id, and attaches to it if it is not recording.
    pub fn by_pid(pid: u32, caution: Caution) -> io::Result<Self> {
        guarded(|_| Self::greet(&|| connect::by_pid(pid, caution), caution))
    }

    /// Connects to the process that is writing this recording. That works from outside its container.
    pub fn by_recording(recording: &Recording, caution: Caution) -> io::Result<Self> {
        guarded(|_| Self::greet(&|| connect::by_recording(recording, caution), caution))
    }

    fn greet(connect: &dyn Fn() -> io::Result<Connection>, caution: Caution) -> io::Result<Self> {
        let mut tries = 0..MAX_RETRIES;
        loop {
            let connection = connect()?;
            connection.stream.set_read_timeout(Some(TIMEOUT))?;
            match reply(&connection.stream) {
                Ok(greeting) if greeting == GREETING => return Ok(Self { connection, caution }),
                Ok(_) => return Err(ControlError::OtherRelease.into()),
                // The request before ours may have stopped the recorder whose socket we were waiting at.
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted && tries.next().is_some() => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Its id, if it can be seen from here.
    pub fn pid(&self) -> Option<u32> {
        self.connection.process.as_ref().map(|process| process.pid)
    }

    /// The folder that it records into, if it was recording when this connection was made.
    pub fn folder(&self) -> Option<&Path> {
        self.connection.folder.as_deref()
    }

    /// Takes a snapshot, and writes no file.
    pub fn snapshot(&mut self, symbols: &mut SymbolStore) -> io::Result<Snapshot> {
        guarded(|_| Snapshot::from_json_with(&ask(&self.connection.stream, Request::Peek, b"")?, symbols))
    }

    /// Has its recorder write a snapshot, and returns that file. `None` if it is not recording.
    pub fn dump(&mut self) -> io::Result<Option<PathBuf>> {
        guarded(|_| {
            let Some(folder) = self.folder() else { return Ok(None) };
            Ok(self.ask_for_path(Request::Snapshot, b"")?.and_then(|file| Some(folder.join(file.file_name()?))))
        })
    }

    /// Changes its sampling, until [`detach`](Self::detach).
    pub fn set_sampling(&mut self, sampling: Sampling) -> io::Result<()> {
        guarded(|_| ask(&self.connection.stream, Request::Sample, &capture::rate_of(sampling).to_ne_bytes()).map(drop))
    }

    /// Starts its recorder unless one runs, and returns the recording's folder. That is made within `parent`, which the
    /// process itself must be able to write to, or else in its `/tmp`.
    pub fn record(&mut self, parent: Option<&Path>) -> io::Result<PathBuf> {
        guarded(|_| {
            let parent = parent.map(std::path::absolute).transpose()?.unwrap_or_default();
            let started = || Ok(self.ask_for_path(Request::Record, parent.as_os_str().as_bytes())?.unwrap_or_default());
            self.connection.folder.clone().map_or_else(started, Ok)
        })
    }

    /// Restores its sampling. If [`record`](Self::record) started its recorder, stops that and returns its folder.
    pub fn detach(self) -> io::Result<Option<PathBuf>> {
        guarded(|_| self.ask_for_path(Request::Detach, b""))
    }

    fn ask_for_path(&self, request: Request, argument: &[u8]) -> io::Result<Option<PathBuf>> {
        let path = PathBuf::from(OsString::from_vec(ask(&self.connection.stream, request, argument)?));
        let local = self.connection.process.as_ref().map(|process| process.local(&path));
        Ok((!path.as_os_str().is_empty()).then(|| local.unwrap_or(path)))
    }

    /// Finds who holds its memory. The process is paused only while the kernel makes a copy of it, which is then read from
    /// here. Types and fields come from the file that the symbolizer gives as its `debug_file`.
    pub fn owners(&mut self, symbols: &mut SymbolStore) -> io::Result<Owners> {
        // The debug information is read first, since the copy takes more memory the longer it lives.
        let program = self.snapshot(symbols)?.program;
        guarded(|guard| {
            let (stream, modules) = (&self.connection.stream, program.as_ref().map_or(&[][..], |it| &it.modules));
            let bias = parse_places(&ask(stream, Request::Places, b"")?)?.bias as u64;
            let debug_file = modules.iter().find(|it| it.bias == bias).and_then(|it| symbols.symbolizer.debug_file(it));
            let copy = &mut Copy { stream, symbols, is_forced: self.caution == Caution::Force, memory: None };
            let owners = owners_of(
                guard,
                copy,
                &debug_file.unwrap_or_default(),
                &program.as_deref().map(UserCode::of).unwrap_or_default(),
            )?;
            let program = modules.first().and_then(|it| Path::new(&it.path).file_stem()).unwrap_or_default();
            let pid = self.pid().or_else(|| Some(Recording::open(self.folder()?).ok()?.header.pid)).unwrap_or(0);
            Ok(Owners { program: program.to_string_lossy().into_owned(), pid, ..owners })
        })
    }
}
