//! Standard output, standard error and files.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use heaptally::export::recording::{Owners, Recording};
use heaptally::text::Escaped;
use serde_json::Value;

/// A message on standard error. It may quote a file, so control characters are escaped.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "heaptally: {}", Escaped(&message.to_string()));
}

/// Says that a file is left out, and why. A command may come to one file several times, and says so once.
pub fn note_skipped(why: impl Display) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().is_ok_and(|mut said| said.insert(why.to_string())) {
        note(format_args!("skipping a file: {why}"));
    }
}

pub fn print(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout().lock(), "{text}")?)
}

/// Prints an object after its `format` and `version`.
pub fn print_json(format: &str, mut object: Value) -> Result<()> {
    (object["format"], object["version"]) = (format.into(), 1.into());
    print(format_args!("{object:#}"))
}

pub fn print_answer(answer: &Owners, count: usize, as_json: bool) -> Result<()> {
    if as_json { Ok(answer.write_json(io::stdout().lock())?) } else { print(format_args!("{answer:.count$}")) }
}

/// Writes `bytes` to `path`, unless that is the `input` or one of its files. `-` is standard output.
pub fn write_file(path: &Path, input: &Path, bytes: &[u8]) -> Result<()> {
    if path == "-" {
        return Ok(io::stdout().write_all(bytes)?);
    }
    if let (Ok(output), Ok(input)) = (fs::canonicalize(path), fs::canonicalize(input))
        && (output == input || output.starts_with(input) && Recording::is_own_file(&output))
    {
        bail!("{} is an input, and would be lost", path.display());
    }
    fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}
