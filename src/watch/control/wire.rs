//! What passes over the control socket.
//!
//! Each message is a kind in one byte, a length in eight, and that many bytes. The process speaks first, with
//! [`GREETING`]. Then it answers each [`Request`] with a message of kind [`DONE`], or of kind [`FAILED`] with the reason.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use crate::error::error_type;
use crate::text::Bytes;

/// It has the protocol's version and the size of a word, since both sides must agree on those.
pub(crate) const GREETING: &[u8] = &[b'h', b't', 1, size_of::<usize>() as u8];
pub(crate) const DONE: u8 = 0;
pub(crate) const FAILED: u8 = 1;
pub(crate) const NO_CHILD: usize = usize::MAX;

/// The folders that `watch::attach` tries for its socket. If it can write to neither, the socket is an abstract one.
pub(crate) const ATTACH_FOLDERS: [&str; 2] = ["/tmp", "/dev/shm"];

pub(crate) fn attach_name(token: usize) -> String {
    format!(".heaptally-{token:x}")
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Request {
    /// Returns a snapshot, and writes no file.
    Peek,
    /// Sets the sampling to the engine's rate, given in eight bytes.
    Sample,
    /// Returns a snapshot, and then `Places`. Then `sys::child` has the socket, unless the word [`NO_CHILD`] comes. A last
    /// reply has the pause in nanoseconds, in eight bytes. Any argument forces it.
    Freeze,
    /// Writes a snapshot into the recording, and returns its path.
    Snapshot,
    /// Starts to record into the given folder, or a temporary one, and returns the recording's path.
    Record,
    /// Restores the sampling, and stops a recorder that `Record` started. Returns its path, if there was one.
    Detach,
    /// Returns `Places`.
    Places,
}

impl Request {
    pub(super) const ALL: [Self; 7] =
        [Self::Peek, Self::Sample, Self::Freeze, Self::Snapshot, Self::Record, Self::Detach, Self::Places];
}

error_type! {
    Refusal {
        Stranger => PermissionDenied, "only root may ask, or the process's own user if it allows debuggers";
        BadRequest => InvalidInput, "the request is not understood";
        Finished => NotFound, "its recorder has just finished";
        TooLong => InvalidData, "a message on the control socket is too long";
        NoRoom(room: u64, needed: u64) => OutOfMemory,
            "its cgroup or machine has {} to spare, and the pages that it writes to meanwhile are copied, which can \
             take up to {}; --force goes ahead, and the copy is the kernel's first choice if memory runs out", Bytes(*room), Bytes(*needed);
        NoChild(cause: io::Error) => cause.kind(), "it cannot make a child process: {cause}";
        Broken => BrokenPipe, "its frozen copy ended early";
    }
}

pub(crate) fn send(mut stream: &UnixStream, kind: u8, body: &[u8]) -> io::Result<()> {
    stream.write_all(&[&[kind][..], &(body.len() as u64).to_ne_bytes()].concat())?;
    stream.write_all(body)
}

/// `stream` is called anew after each wait.
pub(crate) fn receive<'a>(stream: impl Fn() -> io::Result<&'a UnixStream>, max_len: u64) -> io::Result<(u8, Vec<u8>)> {
    let mut head = [0; 9];
    stream()?.read_exact(&mut head)?;
    let [kind, len @ ..] = head;
    let len = Some(u64::from_ne_bytes(len)).filter(|&len| len <= max_len).ok_or(Refusal::TooLong)?;
    let mut body = vec![0; len as usize];
    stream()?.read_exact(&mut body).map(|()| (kind, body))
}
