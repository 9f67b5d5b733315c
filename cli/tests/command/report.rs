//! The HTML report, in a real browser.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use heaptally::text::{Bytes, Elapsed};
use serde_json::{Value, json};

use crate::common::project::scratch;
use crate::common::{Case, HOSTILE, browse, fixtures, output};
use crate::programs::line;
use crate::{cases, heaptally, record, story};

pub const CASES: &[Case] = cases![
    chromium_zooms_searches_and_changes_view => needs("Chromium and Node.js"),
    a_run_is_explored_by_mouse => needs("Chromium and Node.js"),
    a_run_is_explored_by_keyboard_alone => needs("Chromium and Node.js"),
    the_page_prints_sizes_and_times_as_the_library_does => needs("Node.js"),
    the_programs_own_code_is_known_in_profiles_from_elsewhere => needs("Chromium, Node.js and Go"),
];

fn drive(input: &Path, page: &Path) -> Value {
    output(&mut heaptally("report -o", &[&page, &input])).ok();
    let seen = browse(page, &format!("programs.rs:{}", line("spike")));
    assert_eq!(
        ["errors", "requests", "images", "overflows"].map(|it| seen[it].clone()),
        [json!([]), json!([]), json!(0), json!(false)]
    );
    assert_eq!(
        seen["texts"].as_array().unwrap().iter().filter(|text| *text == HOSTILE).count(),
        2,
        "a tag and a tensor"
    );
    let text = |name: &str| seen[name].as_str().unwrap();
    assert!(
        text("zoomed").contains("Zoomed to ") && text("tip").contains("% of all") && text("reset") == text("start"),
        "{seen}"
    );
    assert!(text("matched").starts_with("Matched 512.0 MiB, 98.") && seen["repainted"] == true, "{seen}");
    seen
}

fn chromium_zooms_searches_and_changes_view() {
    let folder = record("report", "program_leaks", &[("HEAPTALLY_PERIOD", "40ms"), ("HEAPTALLY_RETAINERS", "1")]);
    let seen = drive(&folder, &folder.join("recording.html"));
    let verdict = seen["verdict"].as_str().unwrap();
    assert!(
        verdict.starts_with("1 line keeps growing") && verdict.contains(&format!("programs.rs:{}", line("leak"))),
        "{verdict}"
    );
    assert!(seen["curves"] == 3 && seen["texts"].as_array().unwrap().contains(&json!("</script><img ")), "{seen}");
    for (view, note, matched) in [
        ("At end", "as the program exited", "0 B"),
        ("Growth", "What grew", "0 B"),
        ("All allocations", "allocated in all", "512.0 MiB"),
    ] {
        let [status, found] = ["status", "matched"].map(|it| seen["views"][view][it].as_str().unwrap());
        assert!(status.contains(note) && found.starts_with(&format!("Matched {matched}")), "{view}: {status}; {found}");
    }
    let rows: Vec<&str> = seen["retained"].as_array().unwrap().iter().map(|row| row.as_str().unwrap()).collect();
    assert!(rows.iter().any(|row| row.starts_with("8.0 MiBstack of main → tensor \"</script><img")), "{rows:?}");
    let profile = folder.join("heap.pb.gz");
    output(&mut heaptally("export -f pprof -o", &[&profile, &folder])).ok();
    assert_eq!(drive(&profile, &folder.join("profile.html"))["curves"], 0);
}

fn a_run_is_explored_by_mouse() {
    explore("mouse");
}

fn a_run_is_explored_by_keyboard_alone() {
    explore("keyboard");
}

/// Screenshots of each step go into the folder that `SCREENSHOTS` names, if it is set.
fn explore(way: &str) {
    let folder = story::record(&format!("explore-by-{way}"), true);
    let page = folder.with_file_name("page.html");
    output(&mut heaptally("report -o", &[&page, &folder])).ok();
    let places = Value::from_iter(["leak", "spike", "peak", "on the GPU"].map(|marker| (marker, story::place(marker))));
    let mut node = Command::new("node");
    node.arg(fixtures().join("readers/explore.js")).arg(way).arg(page).arg(places.to_string());
    output(node.args(std::env::var_os("SCREENSHOTS"))).ok();
}

fn the_page_prints_sizes_and_times_as_the_library_does() {
    // Sixteenths of a unit, and multiples of 50 ms, include those that lie half way between two roundings.
    let sizes = Vec::from_iter((0..4).flat_map(|power| (0..200_u64).map(move |count| count << (6 + 10 * power))));
    let times = Vec::from_iter((1..3000).map(|count| 50 * count));
    let code = include_str!("../../src/report/page/elements.js");
    let script = format!("{code}; console.log([...{sizes:?}.map(bytes), ...{times:?}.map(duration)].join('\\n'))");
    let printed = output(Command::new("node").args(["-e", &script])).ok().stdout;
    let expected = sizes.iter().map(|&size| Bytes(size).to_string());
    let expected = expected.chain(times.iter().map(|&ms| Elapsed(Duration::from_millis(ms)).to_string()));
    let differences = Vec::from_iter(printed.lines().zip(expected).filter(|(page, library)| page != library));
    assert_eq!((printed.lines().count(), differences), (sizes.len() + times.len(), Vec::new()));
}

fn the_programs_own_code_is_known_in_profiles_from_elsewhere() {
    let (folder, mut go) = (scratch("foreign-profiles"), Command::new("go"));
    let (profile, page) = (folder.join("go.pb.gz"), folder.join("page.html"));
    go.arg("run").arg(fixtures().join("readers/heap.go")).arg("binary");
    assert!(go.stdout(std::fs::File::create(&profile).unwrap()).status().unwrap().success());
    output(&mut heaptally("report -o", &[&page, &profile])).ok();
    assert_eq!(browse(&page, "hoard")["ownCode"], json!(["all", "main.main", "main.hoard"]));

    // A recording whose binary is gone has no lines, and its executable's frames are then the user's.
    let mut snapshot = Vec::new();
    let _kept = crate::block!(1 << 20);
    heaptally::snapshot().write_json(&mut snapshot, heaptally::export::Symbols::Later).unwrap();
    let own_path = std::env::current_exe().unwrap();
    std::fs::write(&profile, String::from_utf8(snapshot).unwrap().replace(own_path.to_str().unwrap(), "/gone/app"))
        .unwrap();
    output(&mut heaptally("report -o", &[&page, &profile])).ok();
    let names = browse(&page, "app")["ownCode"].take();
    assert!(
        names.as_array().unwrap()[1..].iter().all(|name| name.as_str().unwrap().starts_with("app+0x"))
            && names[2].is_string(),
        "{names}"
    );
}
