//! Opens a connection to a process: to its recorder's socket, or else by attaching.

use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::attach::RemoteMailbox;
use super::error::ControlError;
use super::proc_files::ProcFiles;
use crate::export::recording::Recording;
use crate::export::recording::files::SOCKET;
use crate::sys::socket;

/// How long a recorder may take to open its socket. It looks once a second.
const SOCKET_TIMEOUT: Duration = Duration::from_millis(2500);

/// What to do when asking might harm the process: it has a seccomp filter, or memory is short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Caution {
    /// Fail, with the reason.
    Refuse,
    /// Go ahead.
    Force,
}

pub(super) struct Connection {
    pub(super) stream: UnixStream,
    /// `None` for a process that cannot be seen from here, as one in another container.
    pub(super) process: Option<ProcFiles>,
    /// The recording whose socket this is.
    pub(super) folder: Option<PathBuf>,
}

pub(super) fn by_pid(id: u32, caution: Caution) -> io::Result<Connection> {
    let (process, started) = (ProcFiles::open(id)?, Instant::now());
    let is_barred = caution == Caution::Refuse && process.is_filtered();
    loop {
        let mut folders = process.recordings();
        folders.retain(|folder| Recording::open(folder).ok().is_none_or(|it| it.header.pid == process.own_pid));
        if folders.is_empty() || started.elapsed() > SOCKET_TIMEOUT {
            let mailbox = RemoteMailbox::find(&process)?;
            let stream = if is_barred { Err(ControlError::Filtered)? } else { mailbox.connect()? };
            return Ok(Connection { stream, process: Some(process), folder: None });
        } else if is_barred {
            return Err(ControlError::Filtered.into());
        }
        let is_its = |stream: &UnixStream| socket::peer(stream).is_ok_and(|(pid, _)| pid == process.pid);
        if let Some((stream, folder)) =
            folders.into_iter().find_map(|it| Some((try_socket(&it, true).ok().filter(is_its)?, it)))
        {
            return Ok(Connection { stream, process: Some(process), folder: Some(folder) });
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub(super) fn by_recording(recording: &Recording, caution: Caution) -> io::Result<Connection> {
    let (folder, started) = (&recording.path, Instant::now());
    let is_here =
        |it: &ProcFiles| it.recordings().iter().any(|other| other.canonicalize().ok() == folder.canonicalize().ok());
    let may_risk = caution == Caution::Force
        || ProcFiles::open(recording.header.pid).is_ok_and(|it| is_here(&it) && !it.is_filtered());
    loop {
        match try_socket(folder, may_risk) {
            Ok(stream) => {
                let process =
                    Some(socket::peer(&stream)?.0).filter(|&pid| pid != 0).map(ProcFiles::open).transpose()?;
                if caution == Caution::Refuse && process.as_ref().is_some_and(ProcFiles::is_filtered) {
                    return Err(ControlError::Filtered.into());
                }
                return Ok(Connection { stream, process, folder: Some(folder.clone()) });
            }
            Err(_) if !may_risk && folder.join(SOCKET).is_file() => return Err(ControlError::Filtered.into()),
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied
                    || recording.is_running() != Some(true)
                    || started.elapsed() > SOCKET_TIMEOUT =>
            {
                return Err(ControlError::NotListening(folder.clone(), error).into());
            }
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// Under a seccomp filter, an empty file stands in the socket's place. If `may_risk` is set, this asks for the socket.
fn try_socket(folder: &Path, may_risk: bool) -> io::Result<UnixStream> {
    let path = folder.join(SOCKET);
    if may_risk && path.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() == 0) {
        std::fs::File::options()
            .append(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(path)?
            .write_all(b"\n")?;
    }
    socket::with_short_path(folder, SOCKET, UnixStream::connect)
}
