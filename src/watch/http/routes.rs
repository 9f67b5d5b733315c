//! The answers to the routes, for our server or the program's own.

use std::io;
use std::time::Duration;

use super::accept;
use crate::capture;
use crate::engine::{RecursionGuard, guarded};
use crate::export::metrics as text;
use crate::export::pprof::Framing;
use crate::model::Profile;
use crate::symbols::{Symbols, release_debug_info};

const TEXT: &str = "text/plain; charset=utf-8";
const BINARY: &str = "application/octet-stream";

/// What to send back.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Response {
    /// 200, 400 for a bad query, 404 for an unknown profile, or 500 if heaptally is not the global allocator. The body of an error says why.
    pub status: u16,
    /// The `Content-Type` header.
    pub content_type: &'static str,
    /// The body.
    pub body: Vec<u8>,
}

impl Response {
    pub(super) fn text(status: u16, text: impl std::fmt::Display) -> Self {
        Self { status, content_type: TEXT, body: format!("{text}\n").into() }
    }

    fn of(content_type: &'static str, write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> Self {
        guarded(|_| {
            let mut body = Vec::new();
            match crate::allocator::require_installed().map_err(io::Error::from).and_then(|()| write(&mut body)) {
                Ok(()) => Self { status: 200, content_type, body },
                Err(error) => Self::text(500, error),
            }
        })
    }
}

/// Answers `/metrics`: in OpenMetrics if the request's `Accept` header prefers it,
/// and otherwise in Prometheus's older text format.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// let response = heaptally::http::metrics(None);
/// assert_eq!((response.status, response.content_type), (200, "text/plain; version=0.0.4; charset=utf-8"));
/// # }
/// ```
pub fn metrics(accept: Option<&str>) -> Response {
    let dialect = guarded(|_| accept::dialect(accept.unwrap_or_default()));
    Response::of(dialect.content_type(), |body| text::write(body, dialect))
}

/// Answers `/debug/pprof/heap` with no query. A call that meets new symbols can take
/// a second, so an async server should call it where blocking is allowed.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// let response = heaptally::http::heap_profile(heaptally::export::Symbols::Later);
/// assert!(heaptally::export::Profile::from_pprof(&response.body).is_ok());
/// # }
/// ```
pub fn heap_profile(symbols: Symbols) -> Response {
    Response::of(BINARY, |body| profile(symbols).write_pprof(body))
}

fn profile(symbols: Symbols) -> Profile {
    let profile = capture::snapshot().profile(symbols);
    guarded(release_debug_info);
    profile
}

/// Answers a request for `/debug/pprof/heap` or `/debug/pprof/allocs` as Go's handler does. `target` is the request's
/// path and query. The two have the same samples, and differ in whether tools show live or allocated bytes first.
///
/// - `seconds=30` gives the change over that time. The call blocks meanwhile.
/// - `debug=1` gives text.
/// - `symbols=later` leaves the symbols out.
///
/// `go tool pprof` posts the addresses that have no name to `/debug/pprof/symbol`, and gives up if that fails. So this
/// function answers that path too, with no further names.
///
/// ```
/// heaptally::install!();
///
/// # fn main() {
/// assert!(heaptally::http::pprof("/debug/pprof/heap?debug=1").body.starts_with(b"heap profile:"));
/// assert_eq!(heaptally::http::pprof("/debug/pprof/allocs?seconds=soon").status, 400);
/// # }
/// ```
pub fn pprof(target: &str) -> Response {
    let sleep = |time: Duration| {
        std::thread::sleep(time);
        Ok(())
    };
    guarded(|guard| pprof_with(guard, target, &sleep))
}

/// As [`pprof`]. `wait` lets the time pass, or gives the answer to send instead.
pub(super) fn pprof_with(
    _: &RecursionGuard,
    target: &str,
    wait: &dyn Fn(Duration) -> Result<(), Response>,
) -> Response {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    match path.rsplit('/').next() {
        Some("heap" | "allocs") => {}
        Some("symbol") => return Response::text(200, "num_symbols: 0"),
        _ => return Response::text(404, "the profiles are `heap` and `allocs`"),
    }
    let value = |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    let symbols = if value("symbols") == Some("later") { Symbols::Later } else { Symbols::Resolve };
    let is_text = value("debug").and_then(|level| level.parse::<i64>().ok()).is_some_and(|level| level != 0);
    let framing = Framing { is_of_allocations: path.ends_with("/allocs"), duration: Duration::ZERO };
    match value("seconds").filter(|text| !text.is_empty()).map(str::parse::<u32>) {
        None if is_text => Response::of(TEXT, |body| profile(symbols).write_text(body)),
        None => Response::of(BINARY, |body| profile(symbols).write_framed(body, framing)),
        Some(Ok(0) | Err(_)) => Response::text(400, "`seconds` must be a positive integer"),
        Some(_) if is_text => Response::text(400, "`seconds` and `debug` cannot be used together"),
        Some(Ok(seconds)) => {
            let (before, duration) = (profile(symbols), Duration::from_secs(seconds.into()));
            let write =
                |body: &mut Vec<u8>| profile(symbols).diff(&before).write_framed(body, Framing { duration, ..framing });
            wait(duration).map_or_else(|refusal| refusal, |()| Response::of(BINARY, write))
        }
    }
}
