//! `run`, `top`, `diff`, `export` and `dump`.

use std::fs;
use std::process::Command;

use heaptally::export::tensorflow::MemAllocatorStats;
use serde_json::{Value, json};

use crate::common::project::scratch;
use crate::common::{Case, fixtures, output};
use crate::programs::line;
use crate::{cases, files, heaptally, json, record};

pub const CASES: &[Case] = cases![
    run_names_the_leak_and_a_steady_program_has_none,
    #[cfg(target_os = "linux")]
    a_clean_shutdown_does_not_erase_the_growth,
    stacks_fold_the_runtimes_frames_unless_asked_for_all,
    run_passes_on_the_status_and_says_what_is_missing,
    #[cfg(target_os = "linux")]
    run_passes_on_signals,
    #[cfg(target_os = "linux")]
    run_shows_who_keeps_the_memory,
    every_export_opens_again_and_diffs,
    bad_input_gets_an_error_that_names_it,
    the_version_1_recording_opens,
    dump_prints_the_nd4j_sample_and_allocator_stats,
    #[cfg(target_os = "linux")]
    a_stripped_binary_is_resolved_later_and_another_build_is_refused => needs("objcopy and Go"),
];

fn this_program() -> std::path::PathBuf {
    std::env::current_exe().unwrap()
}

fn run_names_the_leak_and_a_steady_program_has_none() {
    let folder = scratch("run");
    let ran =
        output(heaptally("run --period 40ms -o", &[&folder, &"--", &this_program()]).env("TEST_CASE", "program_leaks"))
            .ok();
    let (suspects, peak) = ran.stderr.split_once("live at the peak").expect(&ran.stderr);
    assert!(
        suspects.contains("keeps growing") && suspects.contains(&format!("programs.rs:{}", line("leak"))),
        "{suspects}"
    );
    assert!(
        peak.contains("512.0 MiB in 1 block") && peak.contains(&format!("programs.rs:{}", line("spike"))),
        "{peak}"
    );
    assert!(ran.stdout.is_empty() && peak.contains(r"\n]]>"), "{ran:?}");
    let top = json("top --json", &[&folder]);
    assert_eq!(top["suspects"][0]["site"]["location"]["line"], line("leak"));
    assert_eq!(
        json("top --json --by allocated -n 1", &[&folder])["sites"][0]["allocated_bytes"]["value"],
        f64::from(512 << 20)
    );
    let steady = record("steady", "program_leaks", &[("STEADY", "1"), ("HEAPTALLY_PERIOD", "40ms")]);
    assert_eq!(json("top --json", &[&steady])["suspects"], json!([]));
}

#[cfg(target_os = "linux")]
fn a_clean_shutdown_does_not_erase_the_growth() {
    let top = json("top --json", &[&record("cleans-up", "program_cleans_up", &[("HEAPTALLY_PERIOD", "100ms")])]);
    let verdict = &top["recording"]["verdict"];
    assert_eq!(top["suspects"][0]["site"]["location"]["line"], line("owned"), "{verdict}");
    assert_eq!(verdict["outcome"], "grew_until_shutdown");
    let outside = top["recording"]["growth_outside_heap"].as_f64().unwrap_or_else(|| panic!("{verdict}"));
    assert!((25e6..80e6).contains(&outside), "{verdict}");
    let parts = top["resident"].as_array().unwrap();
    let largest = parts.iter().max_by_key(|part| part["bytes"].as_u64()).unwrap();
    assert_eq!([&top["recording"]["verdict"]["parts"][0]["name"], &largest["name"]], ["C heap"; 2], "{verdict}");
}

fn stacks_fold_the_runtimes_frames_unless_asked_for_all() {
    let folder = record("folded", "program_exits", &[]);
    let [folded, all] = ["top -n 1 --stacks", "top -n 1 --stacks --all-frames"]
        .map(|it| output(&mut heaptally(it, &[&folder])).ok().stdout);
    let place = format!("program_exits (cli/tests/command/programs.rs:{})", line("kept"));
    assert!(folded.matches(&place).count() == 2 && folded.contains("frames of the runtime)"), "{folded}");
    assert!(
        !folded.contains("catch_unwind") && all.contains("catch_unwind") && !all.contains("of the runtime"),
        "{all}"
    );
}

fn run_passes_on_the_status_and_says_what_is_missing() {
    let folder = scratch("status");
    let run = |command: &[&dyn AsRef<std::ffi::OsStr>]| {
        output(heaptally("run --", command).current_dir(&folder).env("TEST_CASE", "program_exits").env("STATUS", "42"))
    };
    let lacking = run(&[&env!("CARGO_BIN_EXE_heaptally"), &"--version"]).ok();
    assert!(
        lacking.stdout.starts_with("heaptally 0.") && lacking.stderr.contains("`heaptally::install!();`"),
        "{lacking:?}"
    );
    let absent = run(&[&"./no such program"]);
    assert!(absent.status.code() == Some(127) && absent.stderr.contains("cannot run ./no such program"), "{absent:?}");
    assert!(files(&folder).is_empty());
    assert_eq!((run(&[&this_program()]).status.code(), files(&folder.join("heaptally-out")).len()), (Some(42), 1));
}

#[cfg(target_os = "linux")]
fn run_passes_on_signals() {
    use std::os::unix::process::ExitStatusExt;
    let folder = scratch("run-signals");
    let mut command = heaptally("run -o", &[&folder, &"--", &this_program()]);
    let mut child =
        crate::recorder::ready(command.env("TEST_CASE", "program_follows_orders").env("HEAPTALLY_SIGNAL", "USR1"));
    crate::recorder::send(&child, libc::SIGUSR1);
    crate::common::eventually("a dump", || {
        files(&folder).iter().flat_map(|run| files(run)).any(|it| it.to_str().unwrap().contains("request"))
    });
    crate::recorder::send(&child, libc::SIGTERM);
    let summary = std::io::read_to_string(child.0.stderr.take().unwrap()).unwrap();
    assert!(
        child.0.wait().unwrap().signal() == Some(libc::SIGTERM) && summary.contains("was killed or crashed"),
        "{summary}"
    );
}

#[cfg(target_os = "linux")]
fn run_shows_who_keeps_the_memory() {
    let folder = scratch("run-retainers");
    let ran =
        output(heaptally("run --retainers -o", &[&folder, &"--", &this_program()]).env("TEST_CASE", "program_exits"))
            .ok();
    let row = format!("1.0 MiB in 1 block  stack of main → Vec (cli/tests/command/programs.rs:{})", line("kept"));
    assert!(
        ran.stderr.split_once("Who keeps it alive, at exit").is_some_and(|(_, tree)| tree.contains(&row)),
        "{}",
        ran.stderr
    );
    assert_eq!(
        json("top --json", &[&folder])["recording"]["retainers"][1]["sections"][0]["children"][0]["bytes"],
        1 << 20
    );
}

fn every_export_opens_again_and_diffs() {
    let [small, large] = ["2", "5"].map(|mib| record(&format!("export-{mib}"), "program_exits", &[("MIB", mib)]));
    let export = |format: &str| {
        let file = large.join(format);
        output(&mut heaptally(&format!("export -f {format} -o"), &[&file, &large])).ok();
        file
    };
    for later in [&large, &export("json"), &export("pprof")] {
        let (diff, back) = (json("diff --json", &[&small, later]), json("diff --json", &[later, &small]));
        assert_eq!(
            [&diff["sites"][0]["location"]["line"], &diff["sites"][0]["live_bytes"]["value"]],
            [line("kept") as f64, 3145728.0]
        );
        assert_eq!(back["sites"][0]["live_bytes"]["value"], -3145728.0);
    }
    assert!(output(&mut heaptally("diff", &[&small, &large])).ok().stdout.starts_with("+3.0 MiB live"));
    assert!(fs::read_to_string(export("folded")).unwrap().contains(" 5242880\n"));
    assert!(fs::read_to_string(export("svg")).unwrap().contains("5,242,880 bytes"));
    assert_eq!(json("dump", &[&export("tensorflow")])["messages"][0]["largest_alloc_size"], 5 << 20);
    let log = json("dump", &[&export("nd4j")]);
    let has_histogram =
        |log: &Value| log["events"].as_array().unwrap().iter().any(|it| it["name"] == "lifetime_nanoseconds");
    output(&mut heaptally("export -f nd4j --histogram -o", &[&large.join("with"), &large])).ok();
    assert!(!has_histogram(&log) && has_histogram(&json("dump", &[&large.join("with")])));
    let page = output(heaptally("report -o -", &[&large]).current_dir(&small)).ok().stdout;
    assert!(page.trim_end().ends_with("</html>") && !small.join("-").exists());
    let last = log["events"].as_array().unwrap().iter().rfind(|event| event["name"] == "live_bytes").unwrap();
    assert_eq!(last["content"]["values"][0].as_f64(), json("top --json --at end", &[&large])["live_bytes"].as_f64());
    assert!(fs::read(&files(&export("tensorboard"))[0]).unwrap().windows(17).any(|it| it == b"memory/live_bytes"));
}

fn bad_input_gets_an_error_that_names_it() {
    let (folder, snapshot) = (scratch("bad-input"), fs::read(fixtures().join("json-v1/snapshot.json")).unwrap());
    for (name, bytes) in [
        ("whole", &snapshot[..]),
        ("cut", &snapshot[..500]),
        ("text", b"hello there"),
        ("empty", b""),
        ("other", b"{\"format\":\"x\",\"version\":1}"),
    ] {
        fs::write(folder.join(name), bytes).unwrap();
    }
    for (args, cause) in [
        ("top .", "has no recording"),
        ("top absent", "absent"),
        ("top cut", "not a whole heaptally-snapshot file"),
        ("top text", "not a valid pprof profile"),
        ("top empty", "not a heap profile"),
        ("report other", "and this is \"x\""),
        ("top whole --binary text", "not an ELF"),
        ("dump text", "neither"),
        ("dump empty", "is empty"),
        ("export whole -f nd4j -o log", "takes a recording"),
        ("report whole -o whole", "would be lost"),
    ] {
        let ran = output(heaptally(args, &[]).current_dir(&folder));
        assert!(ran.status.code() == Some(1) && ran.stderr.contains(cause) && ran.stdout.is_empty(), "{args}: {ran:?}");
    }
    assert_eq!((files(&folder).len(), fs::read(folder.join("whole")).unwrap()), (5, snapshot));
}

fn the_version_1_recording_opens() {
    // At its peak 3.1 MiB were live, and at its exit almost none.
    let stats = scratch("version-1").join("stats");
    output(&mut heaptally("export -f tensorflow -o", &[&stats, &fixtures().join("recording-v1")])).ok();
    assert!(json("dump", &[&stats])["messages"][0]["fragmentation_metric"].as_f64().unwrap() < 0.5);
    assert_eq!(
        json("top --json --at request", &[&fixtures().join("recording-v1")])["sites"][0]["live_blocks"]["value"],
        1.0
    );
    assert!(output(&mut heaptally("top --pid 1", &[&fixtures().join("recording-v1")])).stderr.contains("of process 1"));
    let top = json("top --json", &[&fixtures().join("recording-v1")]);
    assert_eq!((&top["recording"]["program"], &top["recording"]["snapshots"]), (&json!("sample"), &json!(3)));
    assert_eq!(
        [&top["sites"][0]["location"]["line"], &top["sites"][0]["tensors"][0]["name"]],
        [&json!(9), &json!("weights")]
    );
    assert_eq!(top["recording"]["retainers"][0]["sections"][0]["children"][0]["bytes"], 3 << 20);
}

/// Whether `ours` has all that `theirs` has, but for what only tells how it was laid out.
fn covers(ours: &Value, theirs: &Value) -> bool {
    match theirs {
        Value::Object(fields) => fields
            .iter()
            .all(|(name, it)| ["length", "byteOrder", "shape_info"].contains(&&**name) || covers(&ours[name], it)),
        Value::Array(items) => ours
            .as_array()
            .is_some_and(|ours| ours.len() == items.len() && ours.iter().zip(items).all(|(a, b)| covers(a, b))),
        _ => ours == theirs,
    }
}

fn dump_prints_the_nd4j_sample_and_allocator_stats() {
    let (sample, file) = (fixtures().join("nd4j/sample.bin"), scratch("dump").join("file"));
    let (ours, theirs) = (
        json("dump", &[&sample]),
        serde_json::from_slice::<Value>(&fs::read(sample.with_extension("json")).unwrap()).unwrap(),
    );
    assert!(
        covers(&ours["static"][0]["content"], &theirs["static"][0]["content"])
            && covers(&ours["events"], &theirs["events"]),
        "{ours:#}"
    );
    assert_eq!(ours["events_offset"], theirs["events_offset"]);

    fs::write(&file, &fs::read(sample).unwrap()[..2100]).unwrap();
    assert!(output(&mut heaptally("dump", &[&file])).ok().stderr.contains("ends at offset 2068, before 32 bytes"));
    let out = fs::File::create(&file).unwrap();
    (1..=3).for_each(|count| {
        MemAllocatorStats::default().with_num_allocs(count).with_bytes_in_use(9).write_delimited(&out).unwrap()
    });
    assert!(covers(
        &json("dump", &[&file])["messages"],
        &json!([{ "num_allocs": 1 }, { "num_allocs": 2 }, { "bytes_in_use": 9 }])
    ));
}

#[cfg(target_os = "linux")]
fn a_stripped_binary_is_resolved_later_and_another_build_is_refused() {
    let folder = scratch("stripped");
    let [stripped, debug, out, profile] = ["app", "elsewhere.dbg", "out", "raw.pb.gz"].map(|name| folder.join(name));
    output(Command::new("objcopy").arg("--only-keep-debug").args([&this_program(), &debug])).ok();
    output(Command::new("objcopy").arg("--strip-all").args([&this_program(), &stripped])).ok();
    output(Command::new(&stripped).env("TEST_CASE", "program_exits").env("HEAPTALLY_OUT", &out)).ok();
    output(&mut heaptally("export -f pprof -o", &[&profile, &out])).ok();
    let site = |args: &[&dyn AsRef<std::ffi::OsStr>]| json("top --json", args)["sites"][0].take();
    for input in [&out, &profile] {
        let bare = site(&[input]);
        assert!(bare["live_bytes"]["value"] == 1048576.0 && bare["location"]["function"].is_null(), "{bare}");
        assert!(output(&mut heaptally("top", &[input])).ok().stdout.contains("line-tables-only"));
        assert_eq!(site(&[input, &"--binary", &debug])["location"]["line"], line("kept"));
        let refused = output(&mut heaptally("top --binary", &[&env!("CARGO_BIN_EXE_heaptally"), input]));
        assert!(
            !refused.status.success() && refused.stderr.contains("refusing") && refused.stdout.is_empty(),
            "{refused:?}"
        );
    }
    let by_go = output(Command::new("go").args(["tool", "pprof", "-top", "-lines"]).args([&this_program(), &profile]))
        .ok()
        .stdout;
    assert!(by_go.contains(&format!("programs.rs:{}", line("kept"))), "{by_go}");

    output(Command::new("objcopy").arg(format!("--add-gnu-debuglink={}", debug.display())).arg(&stripped)).ok();
    assert_eq!(site(&[&out])["location"]["line"], line("kept"));
    fs::copy(env!("CARGO_BIN_EXE_heaptally"), &stripped).unwrap();
    assert!(output(&mut heaptally("top", &[&out])).stderr.contains("refusing"));
    assert!(site(&[&out])["location"]["function"].is_null());
}
