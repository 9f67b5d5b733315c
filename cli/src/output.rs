//! Standard output, standard error and files.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};
use heaptally::export::recording::{Owners, Recording};
use heaptally::text::Escaped;
use serde_json::Value;

use crate::progress;

/// A message on standard error. It may quote a file, so control characters are escaped.
pub fn note(message: impl Display) {
    let line = Escaped(&message.to_string()).to_string();
    match lock(&HELD_NOTES).as_mut() {
        Some(held) => held.push(line),
        None => progress::suspend(|| drop(writeln!(io::stderr(), "heaptally: {line}"))),
    }
}

/// The notes that wait while the terminal shows something else.
static HELD_NOTES: Mutex<Option<Vec<String>>> = Mutex::new(None);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `show`, and prints the notes of that time afterwards, each once.
#[cfg(target_os = "linux")]
pub fn holding_notes<T>(show: impl FnOnce() -> T) -> T {
    *lock(&HELD_NOTES) = Some(Vec::new());
    let result = show();
    let held = lock(&HELD_NOTES).take();
    indexmap::IndexSet::<String>::from_iter(held.into_iter().flatten()).iter().for_each(note);
    result
}

/// Standard output, once the progress line is out of its way.
pub fn stdout() -> io::StdoutLock<'static> {
    progress::finish();
    io::stdout().lock()
}

/// Says that a file is left out, and why. A command may come to one file several times, and says so once.
pub fn note_skipped(why: impl Display) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if lock(&SAID).insert(why.to_string()) {
        note(format_args!("skipping a file: {why}"));
    }
}

pub fn print(text: impl Display) -> Result<()> {
    Ok(writeln!(stdout(), "{text}")?)
}

/// Prints an object after its `format` and `version`.
pub fn print_json(format: &str, mut object: Value) -> Result<()> {
    (object["format"], object["version"]) = (format.into(), 1.into());
    print(format_args!("{object:#}"))
}

pub fn print_answer(answer: &Owners, count: usize, as_json: bool) -> Result<()> {
    if as_json { Ok(answer.write_json(stdout())?) } else { print(format_args!("{answer:.count$}")) }
}

/// Writes `bytes` to `path`, unless that is the `input` or one of its files. `-` is standard output.
pub fn write_file(path: &Path, input: &Path, bytes: &[u8]) -> Result<()> {
    if path == "-" {
        return Ok(stdout().write_all(bytes)?);
    }
    if let (Ok(output), Ok(input)) = (fs::canonicalize(path), fs::canonicalize(input))
        && (output == input || output.starts_with(input) && Recording::is_own_file(&output))
    {
        bail!("{} is an input, and would be lost", path.display());
    }
    fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}
