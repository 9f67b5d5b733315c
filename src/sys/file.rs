//! Files that are never seen half written.

#![allow(dead_code, reason = "only some features write files")]

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

/// The same error, with the file's name before it.
pub(crate) fn about_file(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Gives `path` what `write` writes, all at once or not at all, and returns its length.
/// If `durable`, that holds after a power cut too.
pub(crate) fn replace_file(
    path: &Path,
    durable: bool,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<u64> {
    let temporary = path.with_added_extension(format!("{}.tmp", std::process::id()));
    let written = File::create(&temporary).and_then(|file| {
        let mut buffered = BufWriter::with_capacity(32 << 10, &file);
        write(&mut buffered)?;
        buffered.flush()?;
        fs::metadata(path).map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
        if durable {
            file.sync_all()?;
        }
        let length = file.metadata()?.len();
        fs::rename(&temporary, path).map(|()| length)
    });
    written.inspect_err(|_| drop(fs::remove_file(&temporary)))
}
