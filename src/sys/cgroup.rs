//! The memory at which the kernel will kill or throttle this process, and how near it is. Allocates.

#![cfg_attr(not(feature = "record-lean"), allow(dead_code))]

use std::fs;
use std::path::{Path, PathBuf};

/// The names that one version of cgroups uses.
#[derive(Debug)]
struct Names {
    mount: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    /// The rows of `memory.stat` for the file pages that the kernel can reclaim.
    file_pages: [&'static str; 2],
}

const V1: Names = Names {
    mount: "sys/fs/cgroup/memory",
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    file_pages: ["total_active_file ", "total_inactive_file "],
};
const V2: Names = Names {
    mount: "sys/fs/cgroup",
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    file_pages: ["active_file ", "inactive_file "],
};

#[derive(Clone, Debug)]
pub(crate) struct Cgroup {
    folder: PathBuf,
    names: &'static Names,
}

impl Cgroup {
    /// What all its processes use, less the file pages that the kernel can reclaim.
    pub(crate) fn used(&self) -> Option<u64> {
        let usage: u64 = read(&self.folder.join(self.names.usage)).trim().parse().ok()?;
        Some(usage.saturating_sub(sum_of_rows(&self.folder.join("memory.stat"), &self.names.file_pages).unwrap_or(0)))
    }
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The sum of the numbers that follow each of `rows` in a file. `None` if one is missing.
fn sum_of_rows(path: &Path, rows: &[&str]) -> Option<u64> {
    let text = read(path);
    let value = |row: &&str| {
        text.lines().find_map(|line| line.strip_prefix(row)?.split_whitespace().next()?.parse::<u64>().ok())
    };
    rows.iter().map(value).sum()
}

/// This process's anonymous and shared resident bytes. The kernel cannot drop those, as it can the pages of files.
pub(crate) fn used_by_process() -> Option<u64> {
    Some(sum_of_rows("/proc/self/status".as_ref(), &["RssAnon:", "RssShmem:"])? * 1024)
}

/// The lowest limit of the process's cgroup and those above it, with that cgroup. Or else the machine's memory.
pub(crate) fn memory_limit() -> Option<(u64, Option<Cgroup>)> {
    limit_under(Path::new("/"))
}

fn limit_under(root: &Path) -> Option<(u64, Option<Cgroup>)> {
    limits_under(root).into_iter().min_by_key(|(bytes, _)| *bytes)
}

/// How many more bytes the process can use before its machine or any of its cgroups is full.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) fn room() -> Option<u64> {
    room_under(Path::new("/"))
}

fn room_under(root: &Path) -> Option<u64> {
    let on_machine = sum_of_rows(&root.join("proc/meminfo"), &["MemAvailable:"]).map(|it| it * 1024);
    let in_group = |(limit, group): (u64, Option<Cgroup>)| Some(limit.saturating_sub(group?.used()?));
    limits_under(root).into_iter().filter_map(in_group).chain(on_machine).min()
}

fn limits_under(root: &Path) -> Vec<(u64, Option<Cgroup>)> {
    let mut limits =
        Vec::from_iter(sum_of_rows(&root.join("proc/meminfo"), &["MemTotal:"]).map(|it| (it * 1024, None)));
    for line in read(&root.join("proc/self/cgroup")).lines() {
        let (names, group) = match line.splitn(3, ':').collect::<Vec<&str>>()[..] {
            [_, "", group] => (&V2, group),
            [_, kinds, group] if kinds.split(',').any(|kind| kind == "memory") => (&V1, group),
            _ => continue,
        };
        // A container may see its own group at the mount's root, which is the last ancestor.
        for folder in Path::new(group.trim_start_matches('/')).ancestors().map(|it| root.join(names.mount).join(it)) {
            let lowest =
                names.limits.iter().filter_map(|file| read(&folder.join(file)).trim().parse::<u64>().ok()).min();
            limits.extend(lowest.map(|bytes| (bytes, Some(Cgroup { folder, names }))));
        }
    }
    limits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_up_counts_and_file_pages_do_not() {
        let root = std::env::temp_dir().join(format!("heaptally-cgroup-{}", std::process::id()));
        let write = |path: &str, text: &str| {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        };
        let limit_and_use = || limit_under(&root).map(|(bytes, group)| (bytes, group.and_then(|it| it.used())));
        assert_eq!(limit_and_use(), None);
        write("proc/meminfo", "MemTotal:       8 kB\n");
        write("proc/self/cgroup", "0::/pod/app\n");
        write("sys/fs/cgroup/pod/app/memory.max", "max\n");
        write("sys/fs/cgroup/pod/app/memory.current", "900\n");
        assert_eq!(limit_and_use(), Some((8192, None)));
        write("sys/fs/cgroup/pod/memory.max", "5000\n");
        write("sys/fs/cgroup/pod/memory.current", "4900\n");
        write("sys/fs/cgroup/pod/memory.stat", "file 4500\nshmem 500\ninactive_file 3000\nactive_file 1000\n");
        assert_eq!(limit_and_use(), Some((5000, Some(900))));
        write("sys/fs/cgroup/pod/memory.high", "4000\n");
        assert_eq!(limit_and_use(), Some((4000, Some(900))));
        assert_eq!(room_under(&root), Some(3100));
        write("proc/meminfo", "MemTotal: 8 kB\nMemAvailable: 2 kB\n");
        assert_eq!(room_under(&root), Some(2048));
        write("proc/self/cgroup", "5:cpu:/x\n4:memory,hugetlb:/docker/123\n");
        write("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n");
        write("sys/fs/cgroup/memory/memory.usage_in_bytes", "2000\n");
        write("sys/fs/cgroup/memory/memory.stat", "active_file 1\ntotal_active_file 700\ntotal_inactive_file 300\n");
        assert_eq!(limit_and_use(), Some((3000, Some(1000))));
        fs::remove_dir_all(root).unwrap();
    }
}
