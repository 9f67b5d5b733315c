//! Answers a request in the engine's mailbox: starts a thread that serves one connection, and then ends.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use super::control::listener::{CONNECT_TIMEOUT, Listener};
use super::control::session;
use super::control::wire::{ATTACH_FOLDERS, Refusal, Request, attach_name};
use super::recorder;
use crate::engine::mailbox::MAILBOX;
use crate::engine::{RecursionGuard, guarded};
use crate::export::since_epoch;
use crate::owners::skip_in_scans;
use crate::sys;

/// This runs inside the allocator, on one of the program's threads.
pub(super) fn answer(token: usize, deadline: usize) {
    if since_epoch(SystemTime::now()).as_secs() <= deadline as u64 {
        sys::spawn_bare(run, token).unwrap_or_else(note_error);
    }
}

fn note_error(error: io::Error) {
    MAILBOX.error.store(error.raw_os_error().unwrap_or(libc::EIO) as usize, Relaxed);
}

extern "C" fn run(token: *mut std::ffi::c_void) -> *mut std::ffi::c_void {
    sys::schedule_as_usual();
    sys::set_thread_name(c"heaptally-ctl");
    guarded(|guard| skip_in_scans(guard, || serve_once(guard, token.addr()).unwrap_or_else(note_error)));
    std::ptr::null_mut()
}

fn serve_once(guard: &RecursionGuard, token: usize) -> io::Result<()> {
    let name = attach_name(token);
    let bind_in = |folder: &'static str| Some((Listener::bind(folder.as_ref(), &name).ok()?, Some(folder)));
    let (listener, folder) = match ATTACH_FOLDERS.into_iter().find_map(bind_in) {
        Some(bound) => bound,
        None => (Listener::new(UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?)?, None),
    };
    let stream = listener.is_called(CONNECT_TIMEOUT).then(|| listener.accept()).flatten();
    drop(listener);
    folder.inspect(|folder| drop(std::fs::remove_file(Path::new(folder).join(&name))));
    let host = |request: Request, argument: &[u8]| match request {
        Request::Record if argument.is_empty() => recorder::attach(guard, folder.unwrap_or(".").as_ref()),
        Request::Record => recorder::attach(guard, OsStr::from_bytes(argument).as_ref()),
        Request::Detach => Ok(PathBuf::new()),
        _ => Err(Refusal::BadRequest.into()),
    };
    stream.into_iter().for_each(|stream| session::serve(guard, stream, &host));
    Ok(())
}
