//! The `HEAPTALLY_*` variables.

use std::sync::Mutex;
use std::time::Duration;

use super::{Logger, LoggerHandle, sink, values};
use crate::engine::mailbox::{self, State};
use crate::engine::{RecursionGuard, guarded};
use crate::{allocator, capture, owners, symbols, sys};

/// Whether this build ignores the variables that need symbols in the process. The linker then drops that code,
/// unless the program calls it.
const IS_LEAN: bool = cfg!(all(feature = "record-lean", not(feature = "record")));

/// How long an exiting program waits for its last report.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// The logger's period if the variable only turns it on.
const DEFAULT_PERIOD: Duration = Duration::from_secs(10);

static LOGGER: Mutex<Option<LoggerHandle>> = Mutex::new(None);

/// Obeys the variables. Called once, before `main`.
pub(crate) fn obey(_: &RecursionGuard) {
    if sys::is_privileged() {
        return mailbox::refuse(State::Privileged);
    }
    open_mailbox();
    if let Some(sampling) = read("HEAPTALLY_SAMPLE", "`all`, `off`, or a size such as `64KiB`", values::sampling) {
        capture::set_sampling(sampling);
    }
    let names = "crate names with commas between, such as `app,app-core`";
    if let Some(names) = read("HEAPTALLY_CRATES", names, values::crates) {
        symbols::set_user_crates(names);
    }
    if IS_LEAN {
        refuse(&["HEAPTALLY_RETAINERS", "HEAPTALLY_LOG"], "record");
    } else {
        if read("HEAPTALLY_RETAINERS", "`1` or `0`", values::switch) == Some(true) {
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
    let text = text_if_set(name)?;
    let parsed = parse(values::unquoted(&text));
    if parsed.is_none() {
        warn(name, &text, forms);
    }
    parsed
}

#[inline(never)]
fn text_if_set(name: &str) -> Option<String> {
    let text = std::env::var_os(name)?.to_string_lossy().into_owned();
    (!values::unquoted(&text).is_empty() && allocator::is_installed()).then_some(text)
}

#[cold]
fn warn(name: &str, text: &str, forms: &str) {
    sys::write_stderr(&format!("heaptally: ignoring {name}={text:?}: expected {forms}\n"));
}

/// As [`read`], for a variable that a value such as `off` leaves unset.
fn read_unless_off<T>(name: &str, forms: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    read(name, forms, |text| if values::switch(text) == Some(false) { Some(None) } else { parse(text).map(Some) })?
}

/// Warns about each of these variables that is set, since they need a `feature` that this build lacks.
fn refuse(names: &[&str], feature: &str) {
    for name in names {
        read_unless_off(name, &format!("a build of heaptally with feature `{feature}`"), |_| None::<()>);
    }
}

fn open_mailbox() {
    if !allocator::is_installed() {
        return mailbox::refuse(State::NotInstalled);
    }
    // A value that is not understood was probably meant to turn it off.
    let is_set = text_if_set("HEAPTALLY_ATTACH").is_some();
    if is_set && read("HEAPTALLY_ATTACH", "`on` or `off`; attaching is now off", values::switch) != Some(true) {
        return mailbox::refuse(State::TurnedOff);
    }
    #[cfg(not(all(target_os = "linux", not(miri), feature = "record-lean")))]
    mailbox::refuse(State::NoRecorder);
    #[cfg(all(target_os = "linux", not(miri), feature = "record-lean"))]
    mailbox::open(super::attach::answer);
}

fn start_logger() {
    extern "C" fn last_report() {
        if let Some(logger) = LOGGER.try_lock().ok().and_then(|mut logger| logger.take()) {
            guarded(|guard| logger.worker.stop(guard, EXIT_TIMEOUT));
        }
    }
    let forms = "`on`, `off`, or a period such as `10s`, `500ms` or `5min`";
    let parse = |text: &str| values::switch(text).map(|_| DEFAULT_PERIOD).or_else(|| values::period(text));
    let Some(period) = read_unless_off("HEAPTALLY_LOG", forms, parse) else { return };
    // The recorder warns about a bad limit.
    #[cfg(feature = "record-lean")]
    let limit = std::env::var("HEAPTALLY_LIMIT")
        .ok()
        .and_then(|text| Some(values::unquoted(&text).parse::<super::Limit>().ok()?.threshold().ok()?.bytes));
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

    const DEFAULT_FOLDER: &str = "heaptally-out";
    // Both are checked here, so that a bad limit or signal gets a warning and the recording still starts.
    let limit =
        read_unless_off("HEAPTALLY_LIMIT", "a size such as `2GiB`, or on Linux a share such as `90%`", |text| {
            text.parse::<Limit>().ok().filter(|limit| limit.threshold().is_ok())
        });
    let forms = "a Unix signal such as `USR2`, which has no handler and is not `INT` or `TERM`";
    let signal = read_unless_off("HEAPTALLY_SIGNAL", forms, |text| {
        sys::signal::signal_number(text).filter(|&signal| sys::signal::SignalCount::of(signal).is_ok())
    });
    let folder = read("HEAPTALLY_OUT", "`on`, `off`, or a folder", |text| match values::switch(text) {
        Some(is_on) => Some(is_on.then(|| DEFAULT_FOLDER.into())),
        // A path need not be text.
        None if text.contains(char::REPLACEMENT_CHARACTER) => Some(std::env::var_os("HEAPTALLY_OUT").map(Into::into)),
        None => values::path(text).map(Some),
    });
    let Some(folder) = folder.unwrap_or_else(|| (limit.is_some() || signal.is_some()).then(|| DEFAULT_FOLDER.into()))
    else {
        return;
    };
    let mut recorder = Recorder::new(folder);
    (recorder.limit, recorder.signal) = (limit, signal);
    if let Some(period) = read("HEAPTALLY_PERIOD", "a period such as `10s`", values::period) {
        recorder = recorder.period(period);
    }
    let budget = |text: &str| {
        if values::switch(text) == Some(false) && text != "0" { Some(u64::MAX) } else { values::size(text) }
    };
    if let Some(bytes) = read("HEAPTALLY_DISK", "`off`, or a size such as `256MiB`", budget) {
        recorder = recorder.disk_budget(bytes);
    }
    if let Some(bytes) = read_unless_off("HEAPTALLY_DISK_TOTAL", "`off`, or a size such as `2GiB`", values::size) {
        recorder = recorder.total_disk_budget(bytes);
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

    const DEFAULT_PORT: u16 = 9464;
    let local = |port: u16| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    // Port 0 means any free one.
    let parse = |text: &str| match values::switch(text).filter(|_| text != "0") {
        Some(is_on) => Some(is_on.then(|| local(DEFAULT_PORT))),
        None => text.trim_start_matches("localhost:").parse().map(local).or_else(|_| text.parse()).ok().map(Some),
    };
    let Some(Some(address)) =
        read("HEAPTALLY_HTTP", "`on`, `off`, a port, or an address such as `0.0.0.0:9464`", parse)
    else {
        return;
    };
    match super::http::serve_on(address) {
        Ok(server) if address.port() == 0 => {
            sys::write_stderr(&format!("heaptally: serving on {}\n", server.address()))
        }
        Ok(_) => {}
        Err(error) => sys::write_stderr(&format!("heaptally: ignoring HEAPTALLY_HTTP: {error}\n")),
    }
}
