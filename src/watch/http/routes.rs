//! The answers to the two routes, for our server or the program's own.

use std::io;

use crate::capture;
use crate::engine::guarded;
use crate::export::metrics::{self as text, Dialect};
use crate::symbols::Symbols;

/// What to send back.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Response {
    /// 200, or 500 if heaptally is not the global allocator. The body then says so.
    pub status: u16,
    /// The `Content-Type` header.
    pub content_type: &'static str,
    /// The body.
    pub body: Vec<u8>,
}

impl Response {
    pub(super) fn text(status: u16, text: impl std::fmt::Display) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: format!("{text}\n").into() }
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

/// Answers `/metrics`: in OpenMetrics if the request's `Accept` header names it,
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
    let is_open = accept.is_some_and(|accept| accept.contains("application/openmetrics-text"));
    let dialect = if is_open { Dialect::OpenMetrics } else { Dialect::Prometheus };
    Response::of(dialect.content_type(), |body| text::write(body, dialect))
}

/// Answers `/debug/pprof/heap`. The first call that resolves symbols can take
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
    Response::of("application/octet-stream", |body| capture::snapshot().profile(symbols).write_pprof(body))
}
