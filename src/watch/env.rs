//! The `HEAPTALLY_*` variables.

use std::sync::Mutex;
use std::time::Duration;

use super::{Logger, LoggerHandle, sink};
use crate::engine::{RecursionGuard, guarded};
use crate::model::Sampling;
use crate::{allocator, capture, owners, symbols, sys};

/// Whether this build ignores the variables that need symbols in the process. The linker then drops that code,
/// unless the program calls it.
const IS_LEAN: bool = cfg!(all(feature = "record-lean", not(feature = "record")));

/// How long an exiting program waits for its last report.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

static LOGGER: Mutex<Option<LoggerHandle>> = Mutex::new(None);

/// Obeys the variables. Called once, before `main`.
pub(crate) fn obey(_: &RecursionGuard) {
    if sys::is_privileged() {
        return;
    }
    if let Some(sampling) = read("HEAPTALLY_SAMPLE", "`all`, `off`, or a size such as `64KiB`", parse_sampling) {
        capture::set_sampling(sampling);
    }
    let names = "crate names with commas between, such as `app,app-core`";
    if let Some(names) = read("HEAPTALLY_CRATES", names, parse_crates) {
        symbols::set_user_crates(names);
    }
    if IS_LEAN {
        refuse(&["HEAPTALLY_RETAINERS", "HEAPTALLY_LOG"], "record");
    } else {
        if read("HEAPTALLY_RETAINERS", "`1` or `0`", parse_switch) == Some(true) {
            owners::track_retainers();
        }
        start_logger();
    }
    #[cfg(feature = "record-lean")]
    start_recorder();
    #[cfg(not(feature = "record-lean"))]
    refuse(&["HEAPTALLY_OUT", "HEAPTALLY_LIMIT", "HEAPTALLY_SIGNAL"], "record");
    #[cfg(feature = "http")]
    start_server();
    #[cfg(not(feature = "http"))]
    refuse(&["HEAPTALLY_HTTP"], "http");
}

/// Reads and parses a variable. An empty value counts as unset. A bad one gets a warning that lists the accepted
/// `forms`.
fn read<T>(name: &str, forms: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let value = std::env::var_os(name)?;
    let text = value.to_string_lossy();
    if text.trim().is_empty() || !allocator::is_installed() {
        return None;
    }
    let parsed = parse(text.trim());
    if parsed.is_none() {
        sys::write_stderr(&format!("heaptally: ignoring {name}={text:?}: expected {forms}\n"));
    }
    parsed
}

/// Warns about each of these variables that is set, since they need a `feature` that this build lacks.
fn refuse(names: &[&str], feature: &str) {
    for name in names {
        read(name, &format!("a build of heaptally with feature `{feature}`"), |_| None::<()>);
    }
}

fn parse_sampling(text: &str) -> Option<Sampling> {
    match text.to_ascii_lowercase().as_str() {
        "all" => Some(Sampling::All),
        "off" => Some(Sampling::Off),
        // A size of zero is refused, since it could mean either `all` or `off`.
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
    let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
    names.map(|name| is_name(name).then(|| name.to_owned())).collect()
}

fn start_logger() {
    extern "C" fn last_report() {
        if let Some(logger) = LOGGER.try_lock().ok().and_then(|mut logger| logger.take()) {
            guarded(|guard| logger.worker.stop(guard, EXIT_TIMEOUT));
        }
    }
    let forms = "`off`, or a period such as `10s`, `500ms` or `5min`";
    let Some(Some(period)) = read("HEAPTALLY_LOG", forms, parse_period) else { return };
    // The recorder warns about a bad limit.
    #[cfg(feature = "record-lean")]
    let limit = std::env::var("HEAPTALLY_LIMIT").ok().and_then(|text| text.parse::<super::Limit>().ok()?.bytes().ok());
    #[cfg(not(feature = "record-lean"))]
    let limit = None;
    match Logger::every(period).limit(limit).start(sink::stderr) {
        Ok(logger) => {
            *sys::lock(&LOGGER) = Some(logger);
            sys::at_exit(last_report);
        }
        Err(error) => sys::write_stderr(&format!("heaptally: ignoring HEAPTALLY_LOG: {error}\n")),
    }
}

#[cfg(feature = "record-lean")]
fn start_recorder() {
    use super::{Limit, Recorder};
    use crate::symbols::Symbols;

    // Both are checked here, so that a bad limit or signal gets a warning and the recording still starts.
    let limit = read("HEAPTALLY_LIMIT", "a size such as `2GiB`, or on Linux a share such as `90%`", |text| {
        text.parse::<Limit>().ok()?.bytes().ok().map(Limit::Bytes)
    });
    let signal = read("HEAPTALLY_SIGNAL", "a Unix signal that has no handler, such as `USR2`", |text| {
        sys::signal::signal_number(text).filter(|&signal| sys::signal::SignalCount::of(signal).is_ok())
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
    if IS_LEAN {
        read("HEAPTALLY_SYMBOLS", "`later`, or feature `record`", |text| {
            (parse_symbols(text)? == Symbols::Later).then_some(())
        });
    } else if let Some(symbols) = read("HEAPTALLY_SYMBOLS", "`resolve` or `later`", parse_symbols) {
        recorder = recorder.symbols(symbols);
    }
    if let Err(error) = recorder.start() {
        sys::write_stderr(&format!("heaptally: cannot record: {error}\n"));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_documented() {
        let sampling = ["ALL", "off", "64KiB", "64 k", "0", "often"].map(parse_sampling);
        let every = |bytes| Some(Sampling::Every(bytes));
        assert_eq!(sampling, [Some(Sampling::All), Some(Sampling::Off), every(65_536), every(64_000), None, None]);
        let period = |millis| Some(Some(Duration::from_millis(millis)));
        assert_eq!(["500ms", "5min", "Off", "0s"].map(parse_period), [period(500), period(300_000), Some(None), None]);
        assert_eq!(parse_crates("app, app-core,").unwrap(), ["app", "app-core"]);
        assert_eq!(parse_crates("app;core"), None);
    }
}
