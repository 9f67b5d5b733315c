//! Recordings stay small, and so does the folder that they share.

use std::fs;
use std::hint::black_box;
use std::time::Duration;

use heaptally::export::Symbols;
use heaptally::export::recording::Recording;
use heaptally::{Recorder, Sampling, Site, Snapshot};
use serde_json::Value;

use crate::common::project::scratch;
use crate::common::{Case, at_line, fixtures, output, program};
use crate::recorder::{ready, wait_for};
use crate::{block, cases, files, json};

pub const CASES: &[Case] = cases![
    like_blocks_are_summed_and_the_leak_among_them_is_named,
    dead_stacks_are_folded_and_keep_their_total,
    a_page_of_very_many_stacks_is_cut_short_and_keeps_their_bytes_and_line,
    the_folders_budget_removes_only_our_recordings_of_ended_processes,
    #[cfg(target_os = "linux")]
    an_unlocked_recording_stays_while_its_process_may_live,
    #[cfg(target_os = "linux")]
    the_largest_scan_is_kept,
    #[cfg(target_os = "linux")]
    a_forked_childs_dumps_are_thinned_out,
];

fn recorder(name: &str) -> heaptally::RecorderHandle {
    Recorder::new(scratch(name)).period(Duration::from_secs(3600)).start().unwrap()
}

fn like_blocks_are_summed_and_the_leak_among_them_is_named() {
    heaptally::set_sampling(Sampling::All);
    let (_still, recorder) = (Vec::from_iter((0..25_000).map(|_| block!(40))), recorder("summed"));
    let (mut last, line, started) = (Default::default(), line!() + 3, std::time::Instant::now());
    for round in 1..=8 {
        for _ in 0..5000 {
            block!(100).leak();
        }
        std::thread::sleep((round * Duration::from_millis(400)).saturating_sub(started.elapsed()));
        last = fs::read(recorder.dump().unwrap()).unwrap();
    }
    let (snapshot, document) = (Snapshot::from_json(&last).unwrap(), serde_json::from_slice::<Value>(&last).unwrap());
    assert!(document["version"] == 2 && last.len() < 400_000, "{} bytes", last.len());
    assert_eq!((snapshot.sites()[0].live_bytes().value, snapshot.sites()[0].live_blocks().value), (4e6, 40_000.0));
    assert_eq!(json("top --json", &[&recorder.path()])["suspects"][0]["site"]["location"]["line"], line);

    // A reader of version 1 knows no `sum` and no `shared`.
    let exported = json("export -f json --at end", &[&recorder.path()]);
    let bytes = |buffer: &Value| buffer["size"].as_f64().unwrap() * buffer["weight"].as_f64().unwrap();
    let total: f64 = exported["buffers"].as_array().unwrap().iter().map(bytes).sum();
    assert!(exported["version"] == 1 && (total - snapshot.estimated_bytes().value).abs() < 100.0, "{total}");
    assert!(exported["stacks"].as_array().unwrap().iter().all(|stack| stack["shared"].is_null()));
}

const DEAD_LINE: u32 = line!() + 4;

fn descend(depth: u32, path: usize) {
    match (depth, path & 1) {
        (0, _) => drop(block!(1 << 16)),
        (_, 0) => descend(depth - 1, path >> 1),
        _ => descend(black_box(depth - 1), path >> 1),
    }
}

fn dead_stacks_are_folded_and_keep_their_total() {
    (0..10_000).for_each(|path| descend(20, path));
    let recorder = Recorder::new(scratch("dead-stacks")).symbols(Symbols::Resolve).start().unwrap();
    let bytes = fs::read(recorder.dump().unwrap()).unwrap();
    let document: Value = serde_json::from_slice(&bytes).unwrap();
    assert!(document["version"] == 1 && document["stacks"].as_array().unwrap().len() <= 2100);
    let lines = Site::by_line(Snapshot::from_json(&bytes).unwrap().all_sites());
    assert_eq!(at_line(&lines, DEAD_LINE)[0].allocated_bytes().value, 10_000.0 * 65_536.0);
}

fn a_page_of_very_many_stacks_is_cut_short_and_keeps_their_bytes_and_line() {
    // The default mode would fold most of these stacks.
    heaptally::set_sampling(heaptally::Sampling::All);
    (0..30_000).for_each(|path| descend(30, path));
    let file = scratch("many-stacks").join("heap.json");
    heaptally::snapshot().write_json(fs::File::create(&file).unwrap(), Symbols::Resolve).unwrap();
    let page = output(&mut crate::heaptally("report -o -", &[&file])).ok().stdout;
    let data = &page[page.find("application/json").unwrap()..];
    let data: Value = serde_json::from_str(data.split_once('>').unwrap().1.split_once("</").unwrap().0).unwrap();
    let data = &data["heap"];
    let numbers =
        |list: &Value| Vec::from_iter(list.as_array().unwrap().iter().map(|it| it.as_u64().unwrap() as usize));
    let (nodes, place) = (numbers(&data["tree"]["nodes"]), format!("sizes.rs:{DEAD_LINE}"));
    let is_line = |node: &usize| data["tree"]["frames"][nodes[2 * node - 1]][1].as_str().unwrap().ends_with(&place);
    let outwards = |node| std::iter::successors(Some(node), |&it| Some(it - nodes[2 * it - 2]).filter(|&it| it > 0));
    let (sizes, leaves) = (numbers(&data["views"][0]["sizes"]), numbers(&data["leaves"]));
    let bytes: usize =
        sizes.chunks(2).filter(|it| outwards(leaves[2 * it[0]]).any(|node| is_line(&node))).map(|it| it[1]).sum();
    assert_eq!(bytes, 30_000 << 16);
    assert!((250_000..320_000).contains(&(nodes.len() / 2)), "{} nodes", nodes.len() / 2);
}

fn the_folders_budget_removes_only_our_recordings_of_ended_processes() {
    const COPY: &str = "copy-20260101T000000Z-1";
    const OLDER: &str = "older-20260101T000000Z-1";
    let folder = scratch("total-budget");
    let _running = ready(program("program_follows_orders").env("HEAPTALLY_OUT", &folder));
    let running = wait_for(&folder, "series.jsonl");
    let record = |budget: &str| {
        let before = files(&folder);
        output(program("program_exits").env("HEAPTALLY_OUT", &folder).env("HEAPTALLY_DISK_TOTAL", budget)).ok();
        files(&folder).into_iter().find(|run| !before.contains(run)).unwrap()
    };
    let [annotated, ended, _] = ["", "off", "1GiB"].map(record);
    assert_eq!(files(&folder).len(), 4);
    fs::write(annotated.join("notes.txt"), "mine").unwrap();
    for (from, to) in [(ended, COPY), (fixtures().join("recording-v1"), OLDER)] {
        fs::create_dir(folder.join(to)).unwrap();
        for file in from.read_dir().unwrap().flatten() {
            fs::copy(file.path(), folder.join(to).join(file.file_name())).unwrap();
        }
    }
    let newest = record("1kB");
    let whole = Vec::from_iter(files(&folder).into_iter().filter(|run| Recording::open(run).is_ok()));
    let mut expected = [running.parent().unwrap().to_owned(), newest, folder.join(OLDER), folder.join(COPY)];
    expected.sort();
    assert_eq!(whole, expected);
    assert_eq!((files(&folder).len(), files(&annotated)), (5, vec![annotated.join("notes.txt")]));
}

fn an_unlocked_recording_stays_while_its_process_may_live() {
    let folder = scratch("unlocked");
    let record = |budget: &str| {
        let before = files(&folder);
        output(program("program_exits").env("HEAPTALLY_OUT", &folder).env("HEAPTALLY_DISK_TOTAL", budget)).ok();
        files(&folder).into_iter().find(|run| !before.contains(run)).unwrap()
    };
    let runs @ [remote, closed_its_lock] = &["off"; 2].map(record);
    let lock = fs::read_to_string(remote.join(".lock")).unwrap();
    fs::write(remote.join(".lock"), format!("{}\nanother machine\n", lock.lines().next().unwrap())).unwrap();
    let exit = files(closed_its_lock).into_iter().find(|file| file.to_string_lossy().ends_with("-exit.json"));
    fs::remove_file(exit.unwrap()).unwrap();
    let now = std::time::SystemTime::now();
    let (minute, hour) = (Duration::from_secs(60), Duration::from_secs(3600));
    for (times, stay) in [([now - minute, now + minute], true), ([now - hour, now - minute], false)] {
        for (run, time) in runs.iter().zip(times) {
            fs::File::open(run.join("series.jsonl")).unwrap().set_modified(time).unwrap();
        }
        record("1kB");
        assert_eq!(runs.each_ref().map(|run| run.exists()), [stay; 2]);
    }
}

fn the_largest_scan_is_kept() {
    heaptally::track_retainers();
    let (recorder, large) = (recorder("largest-scan"), block!(9 << 20));
    recorder.dump().unwrap();
    drop(large);
    recorder.dump().unwrap();
    let recording = Recording::open(recorder.path()).unwrap();
    let scans = recording.scans().flatten().map(|scan| (scan.is_largest, scan.to_string().contains("9.0 MiB")));
    assert_eq!(Vec::from_iter(scans), [(false, false), (true, true)]);
}

#[cfg(target_os = "linux")]
fn a_forked_childs_dumps_are_thinned_out() {
    let recorder = recorder("forked-dumps");
    let mut status = -1;
    // SAFETY: the child runs only code of ours and the allocator's, and exits. `status` is a local.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(
                files(Vec::from_iter((0..30).map(|_| recorder.dump().unwrap()))[0].parent().unwrap()).len() as i32,
            ),
            child => libc::waitpid(child, &mut status, 0),
        }
    };
    assert!((11..=12).contains(&libc::WEXITSTATUS(status)), "ten dumps and the series: {}", libc::WEXITSTATUS(status));
}
