//! Any moment, any two moments, and churn, from the command line.

use std::fs;
use std::path::Path;
use std::process::Command;

use heaptally::export::Symbols;
use serde_json::Value;

use crate::common::project::scratch;
use crate::common::{Case, fixtures, output};
use crate::story::{self, place};
use crate::{block, cases, heaptally, json};

pub const CASES: &[Case] = cases![
    a_time_picks_a_moment_and_two_times_a_change,
    lines_are_ranked_by_churn_and_by_type,
    a_recording_of_the_first_release_says_what_it_lacks,
    #[cfg(target_os = "linux")]
    a_process_can_be_either_side_of_a_diff,
    bash_completes_commands_and_values,
    dh_view_shows_our_totals => needs("Chromium, Node.js and Valgrind"),
];

fn place_of(site: &Value) -> String {
    let file = site["location"]["file"].as_str().unwrap();
    format!("{}:{}", file.rsplit('/').next().unwrap(), site["location"]["line"])
}

fn text(args: &str, path: &Path) -> String {
    output(&mut heaptally(args, &[&path])).ok().stdout
}

#[track_caller]
fn fails(args: &str, path: &Path, why: &str) {
    let ran = output(&mut heaptally(args, &[&path]));
    assert!(!ran.status.success() && ran.stderr.contains(why), "{ran:?}");
}

fn a_time_picks_a_moment_and_two_times_a_change() {
    let folder = story::record("times", false);
    let (time, spike) = (story::time_of_spike(&folder), (place("spike"), 96.0 * 1048576.0));
    let (at, largest) = (format!("{}ns", time.as_nanos()), |it: &Value| {
        (place_of(&it["sites"][0]), it["sites"][0]["live_bytes"]["value"].as_f64().unwrap())
    });
    let top = json(&format!("top --json --at {at}"), &[&folder]);
    assert_eq!((largest(&top), top["seconds"].as_f64()), (spike.clone(), Some(time.as_secs_f64())));
    assert_eq!(largest(&json("top --json", &[&folder])).0, place("peak"));
    assert!(text(&format!("export -f folded --at {at}"), &folder).contains(" 100663296\n"));

    assert_eq!(largest(&json(&format!("diff --json --from 0s --to {at}"), &[&folder])), spike);
    let fall = json(&format!("diff --json -n 1000 --from {at}"), &[&folder]);
    assert_eq!(largest(&fall), (spike.0, -spike.1));
    assert!(fall["seconds_b"].as_f64() > fall["seconds_a"].as_f64(), "{fall}");
    let words = text(&format!("diff --from first --to {at}"), &folder);
    assert!(words.lines().next().unwrap().matches(" at ").count() == 2, "{words}");

    assert_eq!(
        top["resident"]
            .as_array()
            .map(|parts| parts[0]["bytes"].as_u64() < json("top --json", &[&folder])["resident"][0]["bytes"].as_u64()),
        Some(true)
    );
    let cleaned = crate::record("diff-shutdown", "program_cleans_up", &[("HEAPTALLY_PERIOD", "40ms")]);
    assert!(largest(&json("diff --json", &[&cleaned])).1 > 4e6);
    assert!(json("diff --json --to end", &[&cleaned])["net_bytes"].as_i64() < Some(1 << 20));

    fails("diff --at 1s", &folder, "with --from and --to");
    fails("top --at 1h", &folder, "1h is after the end of");
    fails("top --at noon", &folder, "expected a time such as `90s`");
    fails("top --at 1s", &folder.join("peak.json"), "give the recording's folder");
    fails("diff", &folder.join("peak.json"), "Give a second one");

    let code = "SESSIONS.lock().unwrap().open.push(block!(16 << 10)); // leak";
    let (with, without) = (text("top", &folder), text("top --no-source", &folder));
    assert!(with.lines().any(|line| line.trim().starts_with('>') && line.ends_with(code)), "{with}");
    assert!(
        with.contains("Those sizes are from ") && without.contains(&place("leak")) && !without.contains(code),
        "{without}"
    );
    assert!(
        text("report -o -", &folder).contains("SESSIONS.lock()")
            && !text("report -o - --no-source", &folder).contains("SESSIONS.lock()")
    );
}

fn lines_are_ranked_by_churn_and_by_type() {
    let folder = story::record("ranks", false);
    let row = |by: &str, marker: &str| {
        let sites = json(&format!("top --json -n 1000 --by {by}"), &[&folder])["sites"].take();
        let figures = Vec::from_iter(
            sites
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it[by.replace("allocations", "allocated_blocks")]["value"].as_f64().unwrap()),
        );
        assert!(figures.is_sorted_by(|a, b| a >= b), "{by}: {figures:?}");
        sites
            .as_array()
            .unwrap()
            .iter()
            .find(|it| !it["location"]["file"].is_null() && place_of(it) == place(marker))
            .unwrap()
            .clone()
    };
    let requests = row("allocations", "leak")["allocated_blocks"]["value"].as_f64().unwrap();
    assert_eq!(row("temporaries", "formats")["temporaries"]["value"], 10.0 * requests);
    let replies = row("reallocs", "replies");
    assert!(
        replies["reallocs"]["value"] == 3.0 * requests && replies["usual_size"] == 128 && replies["type"] == "String",
        "{replies}"
    );
    let words = text("top --by reallocs", &folder);
    assert!(words.contains(&format!("  {} reallocs, which copied ", 3.0 * requests)), "{words}");
    assert!(
        words.contains("try: the buffer usually grows to 128 B, so start with `String::with_capacity(128)`"),
        "{words}"
    );
    let types = text("top --by type", &folder);
    assert!(
        types.contains("20.0 MiB in 1 block") && types.contains("tensor of u8") && !types.contains('\x1b'),
        "{types}"
    );
    let largest = &json("top --json --by type", &[&folder])["sites"][0];
    assert!(
        largest["type"].as_str().unwrap().starts_with("Vec") && largest["live_blocks"]["value"].as_f64() > Some(100.0),
        "{largest}"
    );
}

fn a_recording_of_the_first_release_says_what_it_lacks() {
    let (folder, lack) = (fixtures().join("recording-v1"), "lacks temporaries, reallocations and lifetimes");
    fails("top --by temporaries", &folder, lack);
    fails("top --by reallocs", &fixtures().join("heap.pb.gz"), "a pprof profile lacks");
    assert!(text("top --by allocations", &folder).contains(lack));
    // Its resident size takes one step, while the recorder reads symbols and writes no points.
    assert!(text("top", &folder).contains("Too early to tell"));
    assert!(json("top --json", &[&folder])["sites"][0]["temporaries"].is_null());
    let page = text("report -o -", &folder);
    assert!(page.contains(lack) && page.contains("lacks the parts of resident memory"));
    assert!(text("diff --from 0s", &folder).contains(" live: from "));
    assert_eq!(json("export -f dhat", &[&folder])["bklt"], false);
}

#[cfg(target_os = "linux")]
fn a_process_can_be_either_side_of_a_diff() {
    let start = || {
        crate::recorder::ready(
            crate::common::program("program_serves").stdin(std::process::Stdio::piped()).env("LEAKS", "1"),
        )
    };
    let ((story, _), leaking) = (story::start("diff-pids"), start());
    let [story_pid, leaking_pid] = [&story, &leaking].map(|it| it.0.id());
    let weights = |diff: Value| {
        diff["sites"].as_array().unwrap().iter().find(|it| place_of(it) == place("weights")).unwrap()["live_bytes"]["value"].clone()
    };
    assert_eq!(weights(json(&format!("diff --json -n 4 {leaking_pid} {story_pid}"), &[])), 20.0 * 1048576.0);
    assert_eq!(weights(json(&format!("diff --json -n 4 {story_pid} {leaking_pid}"), &[])), -20.0 * 1048576.0);
    assert_eq!(place_of(&json(&format!("diff --json {story_pid} --from limit"), &[])["sites"][0]), place("peak"));
    fails("top --at 1s", leaking_pid.to_string().as_ref(), "is not recording");
}

fn bash_completes_commands_and_values() {
    let script = output(&mut heaptally("completions bash", &[])).ok().stdout;
    let complete = |words: &str| {
        let ask = format!(
            "COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _heaptally heaptally \"${{COMP_WORDS[COMP_CWORD]}}\" \"${{COMP_WORDS[COMP_CWORD - 1]}}\"; echo \"${{COMPREPLY[@]}}\""
        );
        let file = scratch("completions").join("script");
        fs::write(&file, format!("{script}\n{ask}")).unwrap();
        output(Command::new("bash").arg(file)).ok().stdout
    };
    let completed = ["heaptally rep", "heaptally top --by te", "heaptally diff --from pe"].map(complete);
    assert_eq!(completed, ["report\n", "temporaries\n", "peak\n"]);
}

/// Both blocks have the same line, and other addresses.
fn twins() -> [Vec<u8>; 2] {
    [block!(1 << 20), block!(2 << 20)]
}

fn dh_view_shows_our_totals() {
    let view = |input: &Path| {
        let file = input.with_extension("dhat");
        output(&mut heaptally("export -f dhat -o", &[&file, &input])).ok();
        let text = output(Command::new("node").arg(fixtures().join("readers/dh_view.js")).arg(&file)).ok().stdout;
        let root = |title: &str| {
            let line =
                text.lines().find_map(|line| Some(line.split_once(title)?.1)).unwrap_or_else(|| panic!("{text}"));
            let number = |before: &str| before.rsplit(' ').next().unwrap().replace(',', "").parse::<u64>().unwrap();
            [" bytes", " blocks"].map(|unit| number(line.split(unit).next().unwrap()))
        };
        (["Total:", "At t-gmax:", "At t-end:"].map(root), text)
    };

    // Blocks from before every one was tracked are in the counters, and have no stack.
    let folder = story::record("dhat", false);
    let sums = |at: &str, kind: &str| {
        let sites = json(&format!("top --json -n 100000 --at {at} --by {kind}"), &[&folder])["sites"].take();
        ["bytes", "blocks"].map(|unit| {
            sites
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it[format!("{kind}_{unit}")]["value"].as_f64().unwrap())
                .sum::<f64>()
        })
    };
    let (totals, text) = view(&folder);
    let expected = [sums("end", "allocated"), sums("peak", "live"), sums("end", "live")];
    assert!(
        totals.as_flattened().iter().zip(expected.as_flattened()).all(|(&shown, own)| (shown as f64 - own).abs() < 5.0),
        "{totals:?} {expected:?}"
    );
    assert!(totals[1][0] > 276 << 20 && text.contains(&place("formats")), "{text}");

    heaptally::set_sampling(heaptally::Sampling::Off);
    let (kept, file) = (twins(), scratch("dhat-twins").join("heap.json"));
    let snapshot = heaptally::snapshot();
    snapshot.write_json(fs::File::create(&file).unwrap(), Symbols::Resolve).unwrap();
    let offsets =
        |index: usize| Vec::from_iter(snapshot.buffers()[index].frames().iter().map(heaptally::Frame::offset));
    assert!(snapshot.buffers()[0].frames() == snapshot.buffers()[1].frames() && offsets(0) != offsets(1));
    let (totals, text) = view(&file);
    assert!(totals[2][0] >= 3 << 20 && text.contains("3,145,728 bytes") && text.contains(" in 2 blocks"), "{text}");
    drop(kept);
}
