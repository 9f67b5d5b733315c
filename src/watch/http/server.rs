//! A small HTTP/1.1 server: one request a connection, with all its memory in the arena.

use std::io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::clients::{Client, Clients};
use super::routes::{Response, pprof_with};
use crate::engine::{RecursionGuard, guarded};
use crate::error::error_type;
use crate::watch::worker::{Role, spawn};

error_type! {
    ServeError { Listen(address: SocketAddr, cause: io::Error) => cause.kind(), "cannot listen on {address}: {cause}"; }
}

const ROLE: Role = Role { name: c"heaptally-http", runs_program_code: false };
const MAX_REQUEST_BYTES: usize = 8 << 10;
/// How long a client may take to send its request, and then to take the answer.
const REQUEST_TIME: Duration = Duration::from_secs(5);
const RESPONSE_TIME: Duration = Duration::from_secs(60);
/// While all places are taken, how long a client may be silent, and how long it may leave the answer unread.
const REQUEST_GRACE: Duration = Duration::from_millis(50);
const RESPONSE_GRACE: Duration = Duration::from_secs(1);

/// A running server. Dropping the handle leaves it running.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
    /// The process that started the thread. A forked child has the handle but not the thread.
    process: u32,
}

/// Serves on this `port` of the loopback address. Port 0 picks a free one.
///
/// # Errors
/// As [`serve_on`].
pub fn serve(port: u16) -> io::Result<Server> {
    serve_on((Ipv4Addr::LOCALHOST, port).into())
}

/// Serves on any address. There is no authentication, and a profile shows
/// function names, source paths, tags and tensor names to whoever can connect.
///
/// # Errors
/// If heaptally is not the global allocator, or the address cannot be had.
pub fn serve_on(address: SocketAddr) -> io::Result<Server> {
    crate::allocator::require_installed()?;
    guarded(|guard| {
        let listener = TcpListener::bind(address).map_err(|cause| ServeError::Listen(address, cause))?;
        let (address, stopping) = (listener.local_addr()?, Arc::new(AtomicBool::new(false)));
        let theirs = stopping.clone();
        let thread = Some(spawn(guard, ROLE, Box::new(move |guard| accept(guard, listener, address, &theirs)))?);
        Ok(Server { address, stopping, thread, process: std::process::id() })
    })
}

impl Server {
    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes the port. Requests under way are still answered.
    pub fn stop(mut self) {
        self.stopping.store(true, Ordering::Relaxed);
        // The thread is blocked in `accept`, and a connection wakes it.
        let mut wake = self.address;
        if wake.ip().is_unspecified() {
            wake.set_ip(if wake.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        if self.process == std::process::id() && TcpStream::connect_timeout(&wake, REQUEST_TIME).is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.thread.take());
        }
    }
}

fn accept(guard: &RecursionGuard, listener: TcpListener, address: SocketAddr, stopping: &AtomicBool) {
    let mut clients = Clients::default();
    loop {
        // Some programs close descriptors that they do not know, and may then reuse this number for a listener
        // of their own. If so, leave it alone.
        if listener.local_addr().ok() != Some(address) {
            return std::mem::forget(listener);
        }
        let accepted = listener.accept();
        if stopping.load(Ordering::Relaxed) {
            return;
        }
        let Ok((stream, _)) = accepted else {
            // `accept` most likely failed for lack of file descriptors, so wait for some to be closed.
            thread::sleep(Duration::from_millis(100));
            continue;
        };
        let client = clients.admit(stream);
        let _ = spawn(guard, ROLE, Box::new(move |guard| drop(converse(guard, &client))));
    }
}

fn time_left(deadline: Instant) -> io::Result<Option<Duration>> {
    deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero()).map(Some).ok_or(TimedOut.into())
}

fn converse(guard: &RecursionGuard, client: &Client) -> io::Result<()> {
    let mut stream = &client.stream;
    client.await_for(REQUEST_GRACE);
    let (mut request, mut filled, deadline) = (vec![0; MAX_REQUEST_BYTES], 0, Instant::now() + REQUEST_TIME);
    let reply = loop {
        stream.set_read_timeout(time_left(deadline)?)?;
        match stream.read(&mut request[filled..])? {
            0 => return Ok(()),
            read => filled += read,
        }
        if let Some(reply) = reply(guard, client, &request[..filled]) {
            break reply;
        }
    };
    let (mut rest, deadline) = (reply.as_slice(), Instant::now() + RESPONSE_TIME);
    while !rest.is_empty() {
        client.await_for(RESPONSE_GRACE);
        stream.set_write_timeout(time_left(deadline)?)?;
        rest = &rest[stream.write(rest)?..];
    }
    // Closing with bytes unread would reset the connection, and the client could lose the reply.
    stream.shutdown(std::net::Shutdown::Write)?;
    client.await_for(REQUEST_GRACE);
    let deadline = Instant::now() + Duration::from_secs(1);
    while stream.set_read_timeout(time_left(deadline)?).and_then(|()| stream.read(&mut request))? > 0 {}
    Ok(())
}

/// The bytes to send, or `None` while the request is not whole.
fn reply(guard: &RecursionGuard, client: &Client, bytes: &[u8]) -> Option<Vec<u8>> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    let Response { status, content_type, body } = match request.parse(bytes) {
        Ok(httparse::Status::Complete(_)) => route(guard, client, &request),
        Ok(httparse::Status::Partial) if bytes.len() < MAX_REQUEST_BYTES => return None,
        Ok(httparse::Status::Partial) => Response::text(431, "the request is longer than 8 KiB"),
        Err(error) => Response::text(400, format_args!("not an HTTP request: {error}")),
    };
    let (reason, length) = (if status == 200 { "OK" } else { "Error" }, body.len());
    let head = format!(
        "HTTP/1.1 {status} {reason}\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\nAllow: GET, HEAD\r\n\
         X-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n"
    );
    Some([head.as_bytes(), if request.method == Some("HEAD") { &[] } else { &body }].concat())
}

fn route(guard: &RecursionGuard, client: &Client, request: &httparse::Request<'_, '_>) -> Response {
    client.serve();
    let target = request.path.unwrap_or_default();
    match target.split('?').next().unwrap_or_default() {
        "/debug/pprof/symbol" => super::pprof(target),
        _ if !matches!(request.method, Some("GET" | "HEAD")) => Response::text(405, "only GET and HEAD are allowed"),
        "/metrics" => {
            let headers = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("accept"));
            super::metrics(Some(&Vec::from_iter(headers.map(|header| String::from_utf8_lossy(header.value))).join(",")))
        }
        "/debug/pprof/heap" | "/debug/pprof/allocs" => pprof_with(guard, target, &|time| wait(client, time)),
        _ => Response::text(404, "heaptally serves /metrics, /debug/pprof/heap and /debug/pprof/allocs"),
    }
}

/// Lets `time` pass, unless the client leaves or too many others wait.
fn wait(client: &Client, time: Duration) -> Result<(), Response> {
    let _token =
        client.waiting_token().ok_or_else(|| Response::text(503, "too many requests with `seconds` are under way"))?;
    let (deadline, mut stream) = (Instant::now() + time, &client.stream);
    while let Ok(left) = time_left(deadline) {
        let read = stream.set_read_timeout(left).and_then(|()| stream.read(&mut [0; 512]));
        let is_there = |error: io::Error| matches!(error.kind(), WouldBlock | TimedOut | Interrupted);
        if !read.map_or_else(is_there, |bytes| bytes > 0) {
            return Err(Response::text(408, "the client has closed the connection"));
        }
    }
    Ok(())
}
