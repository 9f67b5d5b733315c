//! Processes that end without running their destructors.

use std::fs;
use std::path::Path;

use heaptally::Snapshot;

use crate::common::project::scratch;
use crate::common::{Case, Killed, eventually, output, program};
use crate::{block, cases, churn, endings};

pub const CASES: &[Case] = cases![
    #[cfg(unix)]
    endings::exit_writes_a_last_snapshot_in_a_forked_child_too,
    endings::after_a_kill_every_snapshot_opens,
    endings::program_ends => helper(),
];

/// Every snapshot in a folder of recordings whose name ends in `part`.
fn snapshots(folder: &Path, part: &str) -> Vec<Snapshot> {
    let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_wanted = |file: &Path| {
        file.to_string_lossy().ends_with(&format!("{part}.json")) && !file.ends_with("retainers-exit.json")
    };
    let files = list(folder).flat_map(|run| list(&run)).filter(|file| is_wanted(file));
    files.filter_map(|file| fs::read(file).ok()).map(|json| Snapshot::from_json(&json).unwrap()).collect()
}

fn program_ends() {
    let _kept = block!(3 << 20);
    std::thread::spawn(|| std::iter::repeat_with(churn).for_each(drop));
    while std::env::var_os("FOR_EVER").is_some() {
        churn();
    }
    #[cfg(unix)]
    // SAFETY: the child only exits, and the parent waits for its one child.
    unsafe {
        if libc::fork() != 0 {
            libc::wait(std::ptr::null_mut());
        }
    }
    std::process::exit(0);
}

fn recording(folder: &Path) -> std::process::Command {
    let mut command = program("endings::program_ends");
    command.envs(std::env::vars().filter(|(name, _)| name.starts_with("HEAPTALLY_"))).env("HEAPTALLY_OUT", folder);
    command
}

#[cfg_attr(not(unix), allow(dead_code))]
fn exit_writes_a_last_snapshot_in_a_forked_child_too() {
    let folder = scratch(&format!("ending-{}", std::process::id()));
    output(&mut recording(&folder)).ok();
    let largest: Vec<u64> = snapshots(&folder, "-exit").iter().map(|snapshot| snapshot.buffers()[0].size()).collect();
    assert_eq!(largest, [3 << 20; 2]);
}

fn after_a_kill_every_snapshot_opens() {
    let folder = scratch(&format!("ending-{}", std::process::id()));
    let child = Killed(recording(&folder).env("FOR_EVER", "1").env("HEAPTALLY_PERIOD", "1ms").spawn().unwrap());
    let has_block = |snapshot: &Snapshot| snapshot.buffers().first().is_some_and(|buffer| buffer.size() == 3 << 20);
    eventually("the block in a snapshot", || snapshots(&folder, "-periodic").iter().any(has_block));
    drop(child);
    assert!(snapshots(&folder, "-periodic").iter().any(has_block));
}
