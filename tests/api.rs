//! Every item of the released public API is still there, with the same signature.
//!
//! `fixtures/api-0.1.txt` lists that API. It is never edited: a new release adds a listing of its own,
//! which this test leaves in `target/tmp/api.txt`.

#![cfg(unix)]

mod common;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use common::output;
use common::project::{ROOT, scratch};
use serde_json::Value;

fn cargo(args: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(args.split(' ')).current_dir(ROOT);
    cargo
}

/// One line for each public item, and for each feature and what it turns on.
fn list_api() -> BTreeSet<String> {
    // JSON output is unstable. Setting the variable for all of Cargo would rebuild the dependencies.
    let (folder, flags) = (scratch("api"), "-Z unstable-options --output-format json");
    let rustdoc = folder.join("rustdoc");
    fs::write(&rustdoc, format!("#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc {flags} \"$@\"\n")).unwrap();
    fs::set_permissions(&rustdoc, fs::Permissions::from_mode(0o755)).unwrap();
    let json = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("doc/heaptally.json");
    let _ = fs::remove_file(&json);
    // Without its page, Cargo runs rustdoc again.
    let _ = fs::remove_dir_all(json.with_extension(""));
    let mut doc = cargo("doc -p heaptally --lib --no-deps --all-features --locked");
    // Nothing is linked, so jemalloc need not be built.
    let jemalloc = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libjemalloc.a");
    fs::write(&jemalloc, "").unwrap();
    output(doc.env("RUSTDOC", &rustdoc).env("JEMALLOC_OVERRIDE", jemalloc)).ok();

    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build().unwrap();
    // A type may gain an auto trait, and no stable program can name the two unstable ones.
    let is_promise = |line: &String| {
        !["impl !", "> !core::", "::Freeze for", "::UnsafeUnpin for"].iter().any(|it| line.contains(it))
    };
    let mut lines: BTreeSet<String> = api.items().map(ToString::to_string).filter(is_promise).collect();
    let metadata: Value =
        serde_json::from_str(&output(&mut cargo("metadata --no-deps --format-version 1")).ok().stdout).unwrap();
    let package = metadata["packages"].as_array().unwrap().iter().find(|it| it["name"] == "heaptally").unwrap();
    for (feature, enabled) in package["features"].as_object().unwrap() {
        let others = enabled.as_array().unwrap().iter().filter_map(Value::as_str).filter(|it| !it.contains([':', '/']));
        lines.extend(others.map(|other| format!("feature {feature} turns on {other}")));
        lines.insert(format!("feature {feature}"));
    }
    lines
}

#[test]
#[ignore = "documents the crate with all features, candle included"]
fn nothing_that_was_released_is_lost_or_changed() {
    let api = list_api();
    fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join("api.txt"), Vec::from_iter(api.clone()).join("\n") + "\n")
        .unwrap();
    let lost: Vec<&str> = include_str!("fixtures/api-0.1.txt").lines().filter(|line| !api.contains(*line)).collect();
    assert!(lost.is_empty(), "these released items are gone or have changed:\n{}", lost.join("\n"));
}
