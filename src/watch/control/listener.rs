//! The recorder's socket, and the thread that waits on it.
//!
//! A seccomp filter may kill the process for opening a socket. So under a filter, an empty file stands in the socket's
//! place. A client that accepts the risk writes to that file, and the thread then listens for one connection.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::session;
use super::wire::Request;
use crate::engine::RecursionGuard;
use crate::export::recording::files::SOCKET;
use crate::sys;
use crate::sys::socket::{self, Descriptor};
use crate::watch::worker::{self, Role};

const ROLE: Role = Role { name: c"heaptally-ctl", runs_program_code: false };

/// How often the thread checks that its socket is still there, and whether to stop.
const PERIOD: Duration = Duration::from_secs(1);
/// How long a socket that was opened on request waits for its client.
pub(in crate::watch) const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(in crate::watch) struct Listener(Descriptor<UnixListener>);

impl Listener {
    pub(in crate::watch) fn new(socket: UnixListener) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self(Descriptor::new(socket)))
    }

    /// Makes a socket that only the process's own user can open.
    pub(in crate::watch) fn bind(folder: &Path, name: &str) -> io::Result<Self> {
        socket::with_short_path(folder, name, |path| {
            let listener = Self::new(UnixListener::bind(&path)?)?;
            fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener)
        })
    }

    pub(in crate::watch) fn is_called(&self, timeout: Duration) -> bool {
        self.0.get().is_ok_and(|socket| socket::has_connection(socket, timeout))
    }

    pub(in crate::watch) fn accept(&self) -> Option<UnixStream> {
        Some(self.0.get().ok()?.accept().ok()?.0)
    }
}

type Host = Box<dyn Fn(&RecursionGuard, Request) -> io::Result<PathBuf> + Send>;

/// Starts a thread that serves a socket in `folder` once that exists, until `is_stopped` is set.
pub(in crate::watch) fn start(guard: &RecursionGuard, folder: PathBuf, is_stopped: Arc<AtomicBool>, host: Host) {
    let listen = move |guard: &RecursionGuard| {
        let (mut listener, mut rest) = (None, Duration::from_millis(2));
        while !is_stopped.load(Ordering::Relaxed) {
            match next_client(&folder, &mut listener, rest) {
                Some(stream) => session::serve(guard, stream, &|request, _| host(guard, request)),
                // The folder appears with the first snapshot, which is soon.
                None => rest = PERIOD.min(rest * 3 / 2),
            }
        }
    };
    // A program with special rights holds what its user must not see. If no thread can start, recording goes on.
    if !sys::is_privileged() {
        let _ = worker::spawn(guard, ROLE, Box::new(listen));
    }
}

/// Opens the socket if need be, and waits for a client, or else for about `rest`.
fn next_client(folder: &Path, listener: &mut Option<Listener>, rest: Duration) -> Option<UnixStream> {
    let path = folder.join(SOCKET);
    let is_filtered = || socket::seccomp_filters("/proc/thread-self".as_ref()) != Some(0);
    let bind = || Listener::bind(folder, SOCKET).ok();
    let file = path.symlink_metadata().ok();
    if let Some(open) = listener.as_ref().filter(|it| it.0.get().is_ok() && file.is_some()) {
        if !open.is_called(PERIOD) {
            return None;
        } else if !is_filtered() {
            // One that cannot be accepted, as when no descriptor is left, must not make this thread spin.
            return open.accept().or_else(|| (std::thread::park_timeout(rest), None).1);
        }
    }
    *listener = None;
    match file.filter(|file| file.is_file()).map(|file| file.len()) {
        Some(0) => {}
        Some(_) => {
            let once = fs::remove_file(&path).ok().and_then(|()| bind())?;
            return once.is_called(CONNECT_TIMEOUT).then(|| once.accept())?;
        }
        None if is_filtered() => {
            let _ = fs::remove_file(&path);
            let _ = File::options().write(true).create_new(true).mode(0o600).open(&path);
        }
        None => {
            let _ = fs::remove_file(&path);
            *listener = bind();
        }
    }
    if listener.is_none() {
        std::thread::park_timeout(rest);
    }
    None
}
