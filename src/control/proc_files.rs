//! What `/proc` says about another process.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::error::ControlError;
use crate::export::recording::files::LOCK;
use crate::sys::socket;

pub(super) struct ProcFiles {
    pub(super) pid: u32,
    /// Its id in its own namespace.
    pub(super) own_pid: u32,
}

impl ProcFiles {
    /// The process that has this id, or a thread with it.
    pub(super) fn open(id: u32) -> io::Result<Self> {
        let status = fs::read(format!("/proc/{id}/status")).map_err(|_| ControlError::NoProcess(id))?;
        let status = String::from_utf8_lossy(&status);
        let row = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
        let last_number = |name: &str| row(name).split_whitespace().next_back()?.parse::<u32>().ok();
        let pid = last_number("Tgid:").unwrap_or(id);
        match row("State:").chars().next() {
            Some('Z' | 'X') if row("Threads:") == "1" => Err(ControlError::NoProcess(id).into()),
            Some('T') => Err(ControlError::Stopped(pid).into()),
            _ => Ok(Self { pid, own_pid: last_number("NStgid:").unwrap_or(pid) }),
        }
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }

    /// A path of the process's, as it opens here. That differs if the process is in a container.
    pub(super) fn local(&self, path: &Path) -> PathBuf {
        let through_root = self.file("root").join(path.strip_prefix("/").unwrap_or(path));
        let id = |path: &Path| path.metadata().map(|it| (it.dev(), it.ino())).ok();
        if id(&through_root).is_none_or(|theirs| id(path) == Some(theirs)) { path.to_owned() } else { through_root }
    }

    /// The folders whose lock it has open. A forked child has its parent's too.
    pub(super) fn recordings(&self) -> Vec<PathBuf> {
        let targets =
            fs::read_dir(self.file("fd")).into_iter().flatten().filter_map(|it| fs::read_link(it.ok()?.path()).ok());
        let is_ours = |lock: &PathBuf| {
            let date = lock.parent().and_then(|folder| folder.file_name()?.to_str()?.split('-').nth(1));
            lock.ends_with(LOCK) && date.is_some_and(|date| date.len() == 16 && date.ends_with('Z'))
        };
        targets.filter(is_ours).filter_map(|lock| Some(self.local(lock.parent()?))).collect()
    }

    /// Whether it has a seccomp filter that this process lacks. One that we share, as in a container, has not killed us.
    pub(super) fn is_filtered(&self) -> bool {
        let is_beside_us = fs::read(self.file("cgroup")).ok() == fs::read("/proc/self/cgroup").ok();
        let ours = socket::seccomp_filters("/proc/thread-self".as_ref()).filter(|&it| is_beside_us && it != u32::MAX);
        let threads = fs::read_dir(self.file("task")).into_iter().flatten().flatten();
        threads.filter_map(|thread| socket::seccomp_filters(&thread.path())).any(|filters| filters > ours.unwrap_or(0))
    }
}
