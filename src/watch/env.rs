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
        if let Some(Some(period)) =
            read("HEAPTALLY_LOG", "`off`, or a period such as `10s`, `500ms` or `5min`", parse_period)
        {
            start_logger(period);
        }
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
        size => size.parse::<bytesize::ByteSize>().ok().filter(|size| size.0 > 0).map(|size| Sampling::Every(size.0)),
    }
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
