//! The HTML report, in a real browser.

use std::path::Path;

use serde_json::{Value, json};

use crate::common::{Case, HOSTILE, browse, output};
use crate::programs::line;
use crate::{cases, heaptally, record};

pub const CASES: &[Case] = cases![
    chromium_zooms_searches_and_changes_view => needs("Chromium and Node.js"),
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
        text("zoomed").starts_with("Zoomed to ") && text("tip").contains("% of all") && text("reset") == text("start"),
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
        ("All allocations", "Every byte", "512.0 MiB"),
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
