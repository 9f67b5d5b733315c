//! A file lock that shows other processes that this one is alive. It does so across containers, where a process id
//! does not. Allocates.
//!
//! Once it is locked, the file holds its own inode number. So an unlocked file proves that the process is gone only
//! if locking ever worked there, and if the file is no copy. It also holds the kernel's boot id, since on some network
//! file systems a lock does not show on other machines.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

/// A process on another machine, or from before a reboot, is gone once it has written nothing for this long.
const SILENCE: Duration = Duration::from_secs(600);

pub(crate) struct FileLock {
    file: Option<File>,
    id: (u64, u64),
}

/// A file's device and inode.
fn id(_metadata: Metadata) -> (u64, u64) {
    #[cfg(unix)]
    return (std::os::unix::fs::MetadataExt::dev(&_metadata), std::os::unix::fs::MetadataExt::ino(&_metadata));
    #[cfg(not(unix))]
    (0, 0)
}

fn content(file: &File) -> io::Result<String> {
    Ok(format!("heaptally {}\n", id(file.metadata()?).1))
}

fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

impl FileLock {
    pub(crate) fn take(path: &Path) -> io::Result<Self> {
        let mut file = File::create(path)?;
        file.try_lock()?;
        file.write_all((content(&file)? + &boot_id()).as_bytes())?;
        Ok(Self { id: id(file.metadata()?), file: Some(file) })
    }

    /// Whether our descriptor is still ours. Some programs close those that they do not know, and reuse the numbers.
    fn is_open(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.metadata().map(id).ok() == Some(self.id))
    }

    pub(crate) fn still_locks(&self, path: &Path) -> bool {
        self.is_open() && fs::metadata(path).map(id).ok() == Some(self.id)
    }

    /// Whether a process holds the lock at `path`. `None` if that cannot be told. While that process lives, it keeps
    /// writing to the file `heartbeat`.
    pub(crate) fn is_held(path: &Path, heartbeat: &Path) -> Option<bool> {
        // Opening a pipe would hang.
        let file = File::open(path.is_file().then_some(path)?).ok()?;
        match file.try_lock_shared() {
            Ok(()) => {
                let text = io::read_to_string((&file).take(128)).ok()?;
                let is_local = text.strip_prefix(&content(&file).ok()?)? == boot_id();
                (is_local || fs::metadata(heartbeat).ok()?.modified().ok()?.elapsed().ok()? > SILENCE).then_some(false)
            }
            Err(TryLockError::WouldBlock) => Some(true),
            Err(TryLockError::Error(_)) => None,
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        if !self.is_open() {
            std::mem::forget(self.file.take());
        }
    }
}
