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
        self.serialize(&mut serde_json::Serializer::with_formatter(&mut writer, StandardFloats))?;
        writer.write_all(b"\n")
    }
}

/// Prints floats with the standard library, which the program has anyway. `serde_json`'s own way adds 19 KB to it.
struct StandardFloats;

impl serde_json::ser::Formatter for StandardFloats {
    fn write_f32<W: ?Sized + Write>(&mut self, writer: &mut W, value: f32) -> io::Result<()> {
        write!(writer, "{value:?}")
    }

    fn write_f64<W: ?Sized + Write>(&mut self, writer: &mut W, value: f64) -> io::Result<()> {
        write!(writer, "{value:?}")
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
    // Checking all the text at once is faster than checking each key.
    let text = str::from_utf8(bytes).map_err(|error| damaged(serde::de::Error::custom(error)))?;
    serde_json::from_str(text).map_err(damaged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_of_any_size_are_written_as_json_numbers() {
        #[derive(Serialize)]
        struct Body {
            wide: [f64; 5],
            narrow: [f32; 2],
        }
        let mut text = Vec::new();
        let body = Body { wide: [1.0, 0.1, 1e-7, 2.5e40, f64::NAN], narrow: [0.1, 1e20] };
        Versioned::new("test", body).write(&mut text).unwrap();
        let read: serde_json::Value = serde_json::from_slice(&text).unwrap();
        assert_eq!(read["wide"], serde_json::json!([1.0, 0.1, 1e-7, 2.5e40, null]));
        assert_eq!(read["narrow"], serde_json::json!([0.1, 1e20]));
    }
}
