//! The `format` and `version` that every JSON document of ours starts with.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use crate::error::error_type;

error_type! {
    VersionError {
        Damaged(format: &'static str, cause: serde_json::Error) => InvalidData, "not a whole {format} file: {cause}";
        OtherFormat(format: &'static str, found: String) => InvalidData, "expected a {format} file, and this is {found:?}";
        OtherVersion(format: &'static str, found: u64) => InvalidData,
            "this {format} file is of version {found}, and this heaptally reads up to version {}; upgrade heaptally", newest(format);
    }
}

pub(super) const SNAPSHOT: &str = "heaptally-snapshot";

/// The newest version of a format.
fn newest(format: &str) -> u64 {
    if format == SNAPSHOT { 2 } else { 1 }
}

/// The two fields that every document of ours starts with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Kind {
    format: String,
    version: u64,
}

/// A document with its kind.
#[derive(Serialize)]
pub(crate) struct Versioned<T> {
    #[serde(flatten)]
    kind: Kind,
    #[serde(flatten)]
    body: T,
}

impl<T: Serialize> Versioned<T> {
    /// A document of version 1.
    pub(crate) fn new(format: &str, body: T) -> Self {
        Self::of_version(format, 1, body)
    }

    pub(super) fn of_version(format: &str, version: u64, body: T) -> Self {
        Self { kind: Kind { format: format.to_owned(), version }, body }
    }

    /// Writes it on one line.
    pub(crate) fn write(&self, mut writer: impl Write) -> io::Result<()> {
        serde_json::to_writer(&mut writer, self)?;
        writer.write_all(b"\n")
    }
}

/// Parses a document, once it is known to be of this `format` and of a version that we read.
pub(crate) fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8], format: &'static str) -> Result<T, VersionError> {
    let damaged = |cause| VersionError::Damaged(format, cause);
    // What we wrote starts with its kind, which saves a pass over a large file.
    let starts_as =
        |version: u64| bytes.starts_with(format!(r#"{{"format":"{format}","version":{version},"#).as_bytes());
    if !(1..=newest(format)).any(starts_as) {
        let Kind { format: found, version } = serde_json::from_slice(bytes).map_err(damaged)?;
        if found != format {
            return Err(VersionError::OtherFormat(format, found));
        }
        if !(1..=newest(format)).contains(&version) {
            return Err(VersionError::OtherVersion(format, version));
        }
    }
    serde_json::from_slice(bytes).map_err(damaged)
}
