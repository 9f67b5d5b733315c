//! The `HEAPTALLY_*` variables.

use std::sync::Mutex;
use std::time::Duration;

use super::{Logger, LoggerHandle, sink};
use crate::engine::own;
use crate::snapshot::{self, Sampling};
use crate::{sys, tally};

/// How long an exiting program waits for its last report.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

static LOGGER: Mutex<Option<LoggerHandle>> = Mutex::new(None);

/// Obeys the variables. Called once, before `main`.
pub(crate) fn obey() {
    if sys::is_privileged() {
        return;
    }
    own(|| {
        if let Some(sampling) = read("HEAPTALLY_SAMPLE", "`all`, `off`, or a size such as `64KiB`", parse_sampling) {
            snapshot::set_sampling(sampling);
        }
        if let Some(names) =
            read("HEAPTALLY_CRATES", "crate names with commas between, such as `app,app-core`", parse_crates)
        {
            snapshot::set_user_crates(names);
        }
        if read("HEAPTALLY_RETAINERS", "`1` or `0`", parse_switch) == Some(true) {
            snapshot::retainers::track_retainers();
        }
        if let Some(Some(period)) =
            read("HEAPTALLY_LOG", "`off`, or a period such as `10s`, `500ms` or `5min`", parse_period)
        {
            start_logger(period);
        }
        start_recorder();
        start_server();
    });
}

/// A variable's value. An empty one counts as unset; a bad one gets a warning.
fn read<T>(name: &str, forms: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let value = std::env::var_os(name)?;
    let text = value.to_string_lossy();
    if text.trim().is_empty() || !tally::is_installed() {
        return None;
    }
    let parsed = parse(text.trim());
    if parsed.is_none() {
        sys::write_stderr(&format!("heaptally: ignoring {name}={text:?}: expected {forms}\n"));
    }
    parsed
}

fn parse_sampling(text: &str) -> Option<Sampling> {
    match text.to_ascii_lowercase().as_str() {
        "all" => Some(Sampling::All),
        "off" => Some(Sampling::Off),
        // Zero could mean either of those.
        size => parse_size(size).map(Sampling::Every),
    }
}

fn parse_switch(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "true" => Some(true),
        "0" | "off" | "false" => Some(false),
        _ => None,
    }
}

fn parse_size(text: &str) -> Option<u64> {
    text.parse::<bytesize::ByteSize>().ok().map(|size| size.0).filter(|&size| size > 0)
}

fn parse_period(text: &str) -> Option<Option<Duration>> {
    if text.eq_ignore_ascii_case("off") {
        return Some(None);
    }
    humantime::parse_duration(text).ok().filter(|period| !period.is_zero()).map(Some)
}

fn parse_crates(text: &str) -> Option<Vec<String>> {
    let is_name = |name: &str| name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-');
    text.split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .map(|name| is_name(name).then(|| name.to_owned()))
        .collect()
}

fn start_logger(period: Duration) {
    extern "C" fn last_report() {
        if let Some(logger) = LOGGER.try_lock().ok().and_then(|mut logger| logger.take()) {
            logger.cancel_within(EXIT_PATIENCE);
        }
    }
    match Logger::every(period).start(sink::stderr) {
        Ok(logger) => {
            *sys::lock(&LOGGER) = Some(logger);
            sys::at_exit(last_report);
        }
        Err(error) => sys::write_stderr(&format!("heaptally: ignoring HEAPTALLY_LOG: {error}\n")),
    }
}

#[cfg(feature = "record")]
fn start_recorder() {
    use super::{Limit, Recorder};
    use crate::snapshot::Symbols;

    // A limit or a signal that cannot be had must not cost the recording.
    let limit = read("HEAPTALLY_LIMIT", "a size such as `2GiB`, or on Linux a share such as `90%`", |text| {
        text.parse::<Limit>().and_then(Limit::bytes).ok().map(Limit::Bytes)
    });
    let signal = read("HEAPTALLY_SIGNAL", "a Unix signal that has no handler, such as `USR2`", |text| {
        sys::signal_number(text).filter(|&signal| sys::SignalCount::of(signal).is_ok())
    });
    // Read again, because a path need not be text.
    let folder = read("HEAPTALLY_OUT", "a folder", |_| std::env::var_os("HEAPTALLY_OUT"));
    let Some(folder) = folder.or_else(|| (limit.is_some() || signal.is_some()).then(|| "heaptally-out".into())) else {
        return;
    };
    let mut recorder = Recorder::new(folder);
    (recorder.limit, recorder.signal) = (limit, signal);
    if let Some(period) = read("HEAPTALLY_PERIOD", "a period such as `10s`", |text| parse_period(text).flatten()) {
        recorder = recorder.period(period);
    }
    if let Some(bytes) = read("HEAPTALLY_DISK", "a size such as `256MiB`", parse_size) {
        recorder = recorder.disk_budget(bytes);
    }
    let parse_symbols = |text: &str| match text.to_ascii_lowercase().as_str() {
        "resolve" => Some(Symbols::Resolve),
        "later" => Some(Symbols::Later),
        _ => None,
    };
    if let Some(symbols) = read("HEAPTALLY_SYMBOLS", "`resolve` or `later`", parse_symbols) {
        recorder = recorder.symbols(symbols);
    }
    if let Err(error) = recorder.start() {
        sys::write_stderr(&format!("heaptally: cannot record: {error}\n"));
    }
}

#[cfg(not(feature = "record"))]
fn start_recorder() {
    for name in ["HEAPTALLY_OUT", "HEAPTALLY_LIMIT", "HEAPTALLY_SIGNAL"] {
        read(name, "a build of heaptally with feature `record`", |_| None::<()>);
    }
}

#[cfg(feature = "http")]
fn start_server() {
    use std::net::{Ipv4Addr, SocketAddr};

    let parse = |text: &str| match text.trim_start_matches("localhost:").parse::<u16>() {
        Ok(port) => Some(SocketAddr::from((Ipv4Addr::LOCALHOST, port))),
        Err(_) => text.parse().ok(),
    };
    let Some(address) = read("HEAPTALLY_HTTP", "a port, or an address such as `0.0.0.0:9464`", parse) else { return };
    match super::http::serve_on(address) {
        Ok(server) if address.port() == 0 => {
            sys::write_stderr(&format!("heaptally: serving on {}\n", server.address()))
        }
        Ok(_) => {}
        Err(error) => sys::write_stderr(&format!("heaptally: ignoring HEAPTALLY_HTTP: {error}\n")),
    }
}

#[cfg(not(feature = "http"))]
fn start_server() {
    read("HEAPTALLY_HTTP", "a build of heaptally with feature `http`", |_| None::<()>);
}
