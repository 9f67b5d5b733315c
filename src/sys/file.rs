//! Writes files atomically, so that no reader sees half of one. Allocates.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

/// Replaces the file at `path` atomically with what `write` writes, and returns the new length. If `durable` is
/// set, the data is synced first, so the file survives a power cut whole.
pub(crate) fn replace_file(
    path: &Path,
    durable: bool,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<u64> {
    let temporary = path.with_added_extension(format!("{}.tmp", std::process::id()));
    // In another user's folder, that name may be a link to a file of ours.
    let _ = fs::remove_file(&temporary);
    let written = File::create_new(&temporary).and_then(|file| {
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
