//! Parses the values of the `HEAPTALLY_*` variables, as people type them.

#![cfg_attr(not(feature = "record-lean"), allow(dead_code))]

use std::path::PathBuf;
use std::time::Duration;

use crate::model::Sampling;

/// A value without the white space and quotes around it. Docker's `--env-file` and `cmd.exe` leave quotes in.
pub(super) fn unquoted(text: &str) -> &str {
    let text = text.trim();
    ['"', '\''].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text).trim()
}

pub(super) fn switch(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "true" | "yes" => Some(true),
        "0" | "off" | "false" | "no" | "none" => Some(false),
        _ => None,
    }
}

pub(super) fn sampling(text: &str) -> Option<Sampling> {
    match switch(text) {
        _ if text.eq_ignore_ascii_case("all") => Some(Sampling::All),
        // A size of zero is refused, since it could mean either `all` or `off`.
        Some(false) if text != "0" => Some(Sampling::Off),
        _ => size(text).map(Sampling::Every),
    }
}

pub(super) fn size(text: &str) -> Option<u64> {
    text.parse::<bytesize::ByteSize>().ok().map(|size| size.0).filter(|&size| size > 0)
}

/// Case does not matter, so `5M` is five minutes and not five months.
pub(super) fn period(text: &str) -> Option<Duration> {
    humantime::parse_duration(&text.to_ascii_lowercase()).ok().filter(|period| !period.is_zero())
}

pub(super) fn crates(text: &str) -> Option<Vec<String>> {
    let is_name = |name: &str| name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-');
    let names = text.split(',').map(unquoted).filter(|name| !name.is_empty());
    names.map(|name| is_name(name).then(|| name.to_owned())).collect()
}

/// A path, with a leading `~` for the home folder. Only a shell would expand that, and not every time.
pub(super) fn path(text: &str) -> Option<PathBuf> {
    match text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with(std::path::is_separator)) {
        Some(rest) => Some(std::env::home_dir()?.join(rest.trim_start_matches(std::path::is_separator))),
        None => Some(text.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_documented() {
        let every = |bytes| Some(Sampling::Every(bytes));
        assert_eq!(
            ["ALL", "off", "64KiB", "64 k", "0", "often"].map(sampling),
            [Some(Sampling::All), Some(Sampling::Off), every(65_536), every(64_000), None, None]
        );
        let millis = |text| period(text).map(|period| period.as_millis());
        assert_eq!(
            ["500ms", "5M", "10S", "0s", "10"].map(millis),
            [Some(500), Some(300_000), Some(10_000), None, None]
        );
        assert_eq!([" '1s' ", "\"a b\"\r", "\"", "'a"].map(unquoted), ["1s", "a b", "\"", "'a"]);
        assert_eq!(crates("app, app-core,").unwrap(), ["app", "app-core"]);
        assert_eq!(crates("app;core"), None);
        assert_eq!(
            ["~/heap", "~heap"].map(path),
            [std::env::home_dir().map(|it| it.join("heap")), Some("~heap".into())]
        );
    }
}
