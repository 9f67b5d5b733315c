//! Keeps a folder that processes share within its budget.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::export::recording::files::{LOCK, SERIES, is_own_file};
use crate::model::sort_by;
use crate::sys::file_lock::FileLock;

/// A program that closes descriptors which it does not know loses its lock. Its recorder takes it again within this time.
const RELOCK_TIME: Duration = Duration::from_secs(5);

struct Found {
    folder: PathBuf,
    is_running: bool,
    /// The files that a recorder wrote. Anything else in the folder is the user's.
    files: Vec<PathBuf>,
    bytes: u64,
    last_written: Option<SystemTime>,
}

/// `None` unless a recorder has locked `folder`, so that we can tell whether its process is gone.
fn inspect(folder: PathBuf) -> Option<Found> {
    // Merely closing another program's lock file can release its lock, so the name is checked first.
    folder.file_name()?.to_str()?.split('-').nth(1).filter(|date| date.len() == 16 && date.ends_with('Z'))?;
    let is_locked = FileLock::is_held(&folder.join(LOCK), &folder.join(SERIES))?;
    // A process that was killed in a write leaves `NAME.PID.tmp`.
    let is_partial = |path: &Path| {
        path.extension() == Some("tmp".as_ref()) && is_own_file(&path.with_extension("").with_extension(""))
    };
    let paths = fs::read_dir(&folder).ok()?.flatten().map(|entry| entry.path());
    let files: Vec<PathBuf> = paths.filter(|path| is_own_file(path) || is_partial(path)).collect();
    let bytes = files.iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum();
    let last_written = folder.join(SERIES).metadata().and_then(|series| series.modified()).ok();
    let has_exited = files.iter().any(|path| path.to_string_lossy().ends_with("-exit.json"));
    let is_recent = last_written.is_some_and(|time| time.elapsed().unwrap_or_default() < RELOCK_TIME);
    let is_running = is_locked || (is_recent && !has_exited);
    Some(Found { folder, is_running, files, bytes, last_written })
}

/// Deletes the recordings in `parent` whose process is gone, oldest first, until all take at most `max_bytes`.
/// `own` is this process's recording.
pub(super) fn prune(parent: &Path, own: &Path, max_bytes: u64) {
    let folders =
        fs::read_dir(parent).into_iter().flatten().flatten().filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
    let mut all: Vec<Found> = folders.filter_map(|entry| inspect(entry.path())).collect();
    sort_by(&mut all, |a, b| a.last_written.cmp(&b.last_written));
    let mut bytes: u64 = all.iter().map(|found| found.bytes).sum();
    for found in all.iter().filter(|found| !found.is_running && found.folder != own) {
        if bytes <= max_bytes {
            return;
        }
        // The lock goes last, so that another process can finish the job if this one is killed.
        let (lock, others): (Vec<&PathBuf>, Vec<&PathBuf>) = found.files.iter().partition(|path| path.ends_with(LOCK));
        others.into_iter().chain(lock).for_each(|path| drop(fs::remove_file(path)));
        let _ = fs::remove_dir(&found.folder);
        bytes -= found.bytes;
    }
}
