//! What the command says when something is amiss, and where else it looks for symbols.

use std::fs;
use std::io::Write;
use std::process::Command;

use crate::common::project::scratch;
use crate::common::{Case, output};
use crate::programs::line;
use crate::recorder::{ready, wait_for};
use crate::{cases, files, heaptally, json};

pub const CASES: &[Case] = cases![
    #[cfg(target_os = "linux")]
    run_blames_a_full_disk_and_not_the_program,
    #[cfg(target_os = "linux")]
    top_knows_that_a_process_runs_and_reads_it_after_a_redeploy,
    #[cfg(target_os = "linux")]
    debuginfod_is_asked_for_a_stripped_binary => needs("objcopy and debuginfod-find"),
];

fn run_blames_a_full_disk_and_not_the_program() {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -f 0 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_heaptally"), "run", "--"]);
    shell.arg(std::env::current_exe().unwrap()).env("TEST_CASE", "program_exits").current_dir(scratch("full-disk"));
    let said = output(&mut shell).ok().stderr;
    assert!(said.contains("Nothing can be written to") && !said.contains("install!"), "{said}");
}

fn top_knows_that_a_process_runs_and_reads_it_after_a_redeploy() {
    let folder = scratch("redeployed");
    let [app, out] = ["app", "out"].map(|name| folder.join(name));
    fs::copy(std::env::current_exe().unwrap(), &app).unwrap();
    let mut child = ready(Command::new(&app).env("TEST_CASE", "program_follows_orders").env("HEAPTALLY_OUT", &out));
    child.0.stdin.as_mut().unwrap().write_all(b"9\n").unwrap();
    fs::remove_file(&app).and_then(|()| fs::copy(env!("CARGO_BIN_EXE_heaptally"), &app)).unwrap();
    wait_for(&out, "peak.json");
    let top = || output(&mut heaptally("top", &[&out])).ok().stdout;
    crate::common::eventually("the block", || top().contains("9.0 MiB in 1 block"));
    let running = top();
    assert!(running.contains("and it still runs;") && running.contains(&format!(":{})", line("ordered"))), "{running}");
    drop(child);
    let ended = top();
    assert!(ended.contains("then it was killed or crashed;") && ended.contains("was rebuilt"), "{ended}");
    assert!(!ended.contains("line-tables-only"), "{ended}");
}

/// The server is a folder, which the real client reads through a `file:` URL.
fn debuginfod_is_asked_for_a_stripped_binary() {
    let (folder, whole) = (scratch("debuginfod"), std::env::current_exe().unwrap());
    let [app, out] = ["app", "out"].map(|name| folder.join(name));
    output(Command::new("objcopy").arg("--strip-all").args([&whole, &app])).ok();
    output(Command::new(&app).env("TEST_CASE", "program_exits").env("HEAPTALLY_OUT", &out)).ok();
    let peak: serde_json::Value = serde_json::from_slice(&fs::read(files(&out)[0].join("peak.json")).unwrap()).unwrap();
    let served = folder.join("buildid").join(peak["modules"][0]["build_id"].as_str().unwrap());
    fs::create_dir_all(&served).and_then(|()| fs::copy(whole, served.join("debuginfo"))).unwrap();

    let mut top = heaptally("top", &[&out]);
    top.env("DEBUGINFOD_URLS", format!("file://{}", folder.display()))
        .env("DEBUGINFOD_CACHE_PATH", folder.join("cache"));
    let ran = output(&mut top).ok();
    assert!(ran.stdout.contains(&format!("programs.rs:{}", line("kept"))), "{ran:?}");
    assert!(json("top --json", &[&out])["sites"][0]["location"]["line"].is_null());
}
