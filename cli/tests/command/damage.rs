//! Recordings that have lost a file, a part of one, or their whole folder.

use std::fs;
use std::path::Path;
use std::time::Duration;

use heaptally::Recorder;
use heaptally::export::recording::{Recording, SERIES};

use crate::common::project::scratch;
use crate::common::{Case, eventually, fixtures, output, program};
use crate::{cases, files, heaptally};

pub const CASES: &[Case] = cases![
    the_version_1_recording_opens_with_any_one_file_cut_or_emptied,
    so_does_a_new_recording,
    a_damaged_line_of_the_series_is_skipped,
    recording_resumes_after_its_folder_is_deleted,
];

fn copy_of(run: &Path, name: &str) -> std::path::PathBuf {
    let copy = scratch(name);
    files(run).iter().for_each(|file| _ = fs::copy(file, copy.join(file.file_name().unwrap())).unwrap());
    copy
}

/// Each command must succeed, and `top` must name the damaged file and still find the block of `bytes`.
fn opens_with_any_one_file_damaged(run: &Path, name: &str, bytes: f64) {
    let copy = copy_of(run, name);
    for file in files(&copy) {
        let (whole, name) = (fs::read(&file).unwrap(), file.file_name().unwrap().to_str().unwrap());
        for length in [0, whole.len().min(200) / 4, whole.len() / 2] {
            fs::write(&file, &whole[..length]).unwrap();
            let ran = output(&mut heaptally("top --json --by allocated", &[&copy])).ok();
            let top: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
            assert_eq!(top["sites"][0]["allocated_bytes"]["value"], bytes, "{name} cut to {length}");
            let said = output(&mut heaptally("report -o -", &[&copy])).ok().stderr;
            assert!(said.contains(name) && top["recording"]["peak_bytes"].as_f64() > Some(bytes), "{name}: {said}");
        }
        output(&mut heaptally("export -f tensorboard -o", &[&scratch(&format!("{name}-events")), &copy])).ok();
        fs::write(&file, whole).unwrap();
    }
}

fn the_version_1_recording_opens_with_any_one_file_cut_or_emptied() {
    opens_with_any_one_file_damaged(&fixtures().join("recording-v1"), "cut-old", f64::from(3 << 20));
}

fn so_does_a_new_recording() {
    let folder = scratch("to-cut");
    output(program("program_dumps").env("OUT", &folder).env("HEAPTALLY_RETAINERS", "1")).ok();
    let run = files(&folder).remove(0);
    opens_with_any_one_file_damaged(&run, "cut-new", f64::from(3 << 20));
}

fn a_damaged_line_of_the_series_is_skipped() {
    let copy = copy_of(&fixtures().join("recording-v1"), "bad-line");
    let (series, points) =
        (fs::read_to_string(copy.join(SERIES)).unwrap(), Recording::open(&copy).unwrap().points.len());
    fs::write(copy.join(SERIES), series.replacen("\n{", "\n\0", 1)).unwrap();
    assert_eq!(Recording::open(&copy).unwrap().points.len(), points - 1);
    assert!(output(&mut heaptally("top", &[&copy])).ok().stderr.contains("skipping line 2, which is damaged"));
}

fn recording_resumes_after_its_folder_is_deleted() {
    let (folder, _kept) = (scratch("deleted").join("out"), crate::block!(1 << 20));
    let recorder = Recorder::new(&folder).period(Duration::from_secs(3600)).start().unwrap();
    let is_whole = || {
        Recording::open(recorder.path()).is_ok_and(|it| !it.snapshots.is_empty() && it.path.join("peak.json").exists())
    };
    eventually("the recording", is_whole);
    fs::rename(&folder, folder.with_extension("gone")).unwrap();
    eventually("it to resume", is_whole);
    let recording = Recording::open(recorder.path()).unwrap();
    assert!(recording.damage.is_empty() && recording.is_running() == Some(true), "{recording:?}");
}
