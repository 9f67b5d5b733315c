//! The memory at which the kernel will kill this process. Allocates.

use std::fs;
use std::path::Path;

/// The lowest limit of the process's cgroup and those above it, or else the machine's memory.
pub(crate) fn memory_limit() -> Option<u64> {
    limit_under(Path::new("/"))
}

fn limit_under(root: &Path) -> Option<u64> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let machine = read("proc/meminfo".as_ref()).lines().find_map(|line| {
        Some(line.strip_prefix("MemTotal:")?.trim().strip_suffix("kB")?.trim().parse::<u64>().ok()? * 1024)
    });
    let mut limits = Vec::from_iter(machine);
    for line in read("proc/self/cgroup".as_ref()).lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<&str>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, kinds, group] if kinds.split(',').any(|kind| kind == "memory") => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group)
            }
            _ => continue,
        };
        // A container may see its own group at the mount's root, which is the last ancestor.
        let files = Path::new(group.trim_start_matches('/')).ancestors().map(|it| Path::new(mount).join(it).join(file));
        limits.extend(files.filter_map(|file| read(&file).trim().parse::<u64>().ok()));
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_up_counts() {
        let root = std::env::temp_dir().join(format!("heaptally-cgroup-{}", std::process::id()));
        let write = |path: &str, text: &str| {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        };
        assert_eq!(limit_under(&root), None);
        write("proc/meminfo", "MemTotal:       8 kB\n");
        write("proc/self/cgroup", "0::/pod/app\n");
        write("sys/fs/cgroup/pod/app/memory.max", "max\n");
        assert_eq!(limit_under(&root), Some(8192));
        write("sys/fs/cgroup/pod/memory.max", "5000\n");
        assert_eq!(limit_under(&root), Some(5000));
        write("proc/self/cgroup", "5:cpu:/x\n4:memory,hugetlb:/docker/123\n");
        write("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n");
        assert_eq!(limit_under(&root), Some(3000));
        fs::remove_dir_all(root).unwrap();
    }
}
