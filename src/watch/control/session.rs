//! Answers the requests of one connection.

use std::io;
use std::net::Shutdown;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::freeze::{freeze, snapshot_json};
use super::wire::{self, DONE, FAILED, GREETING, Refusal, Request};
use crate::engine::{self, REGISTRY, RecursionGuard};
use crate::owners::Places;
use crate::sys;
use crate::sys::socket::{self, Descriptor};

/// A client that is silent for this long is dropped, so that it does not keep others out.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REQUEST_BYTES: u64 = 8192;

/// The id of this process while it has a session. A forked child may inherit its parent's.
static IN_SESSION: AtomicU32 = AtomicU32::new(0);

/// The sampling rate from before the first `Request::Sample`. Locked only inside `without_fork_briefly`.
static OWN_RATE: Mutex<Option<u64>> = Mutex::new(None);

/// Answers the requests that concern a recorder, with a path.
pub(in crate::watch) type Host<'a> = &'a dyn Fn(Request, &[u8]) -> io::Result<PathBuf>;

/// Serves a connection until it closes. One connection is served at a time in the whole process.
pub(in crate::watch) fn serve(guard: &RecursionGuard, stream: UnixStream, host: Host<'_>) {
    struct Turn;
    impl Drop for Turn {
        fn drop(&mut self) {
            IN_SESSION.store(0, Ordering::Release);
        }
    }
    let descriptor = &Descriptor::new(stream);
    let converse = || -> io::Result<()> {
        let stream = descriptor.get()?;
        stream.set_read_timeout(Some(IDLE_TIMEOUT))?;
        stream.set_write_timeout(Some(IDLE_TIMEOUT))?;
        if !socket::may_inspect(socket::peer(stream)?.1) {
            return reply(descriptor, Err(Refusal::Stranger.into()));
        }
        while IN_SESSION.swap(std::process::id(), Ordering::Acquire) == std::process::id() {
            if socket::is_hung_up(stream, Duration::from_millis(10)) {
                return Ok(());
            }
        }
        let _turn = Turn;
        reply(descriptor, Ok(GREETING.to_vec()))?;
        loop {
            let (kind, argument) = wire::receive(|| descriptor.get(), MAX_REQUEST_BYTES)?;
            reply(descriptor, answer(guard, descriptor, kind, &argument, host))?;
        }
    };
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(converse));
    // A child that the program has forked meanwhile has the descriptor too.
    let _ = descriptor.get().and_then(|stream| stream.shutdown(Shutdown::Both));
}

fn reply(stream: &Descriptor<UnixStream>, result: io::Result<Vec<u8>>) -> io::Result<()> {
    match result {
        Ok(body) => wire::send(stream.get()?, DONE, &body),
        Err(error) => wire::send(stream.get()?, FAILED, error.to_string().as_bytes()),
    }
}

fn answer(
    guard: &RecursionGuard,
    stream: &Descriptor<UnixStream>,
    kind: u8,
    argument: &[u8],
    host: Host<'_>,
) -> io::Result<Vec<u8>> {
    let request = *Request::ALL.get(usize::from(kind)).ok_or(Refusal::BadRequest)?;
    match request {
        Request::Peek => return snapshot_json(guard),
        Request::Places => return Ok(Places::now(guard)?.to_lines().into_bytes()),
        Request::Freeze => return freeze(guard, stream, !argument.is_empty()),
        Request::Sample => {
            let rate = u64::from_ne_bytes(argument.try_into().map_err(|_| Refusal::BadRequest)?);
            engine::without_fork_briefly(|| _ = sys::lock(&OWN_RATE).get_or_insert(REGISTRY.set_rate(rate)));
            return Ok(Vec::new());
        }
        Request::Detach => {
            engine::without_fork_briefly(|| _ = sys::lock(&OWN_RATE).take().map(|it| REGISTRY.set_rate(it)))
        }
        Request::Snapshot | Request::Record => {}
    }
    Ok(host(request, argument)?.into_os_string().into_vec())
}
