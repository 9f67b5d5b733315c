//! The commands that ask a running process: how they find it, and when they refuse.

use std::collections::HashMap;
use std::fs;
use std::hint::black_box;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use heaptally::export::recording::Recording;
use heaptally::{Sampling, Snapshot};

use crate::common::project::{line_of, scratch};
use crate::common::{Case, Killed, eventually, fixtures, output, program};
use crate::recorder::{ready, wait_for};
use crate::{cases, files, heaptally, json};

pub const CASES: &[Case] = cases![
    program_serves => helper(),
    a_process_with_no_variable_names_its_leak_and_the_owner,
    attach_sample_and_detach_leave_it_as_it_was,
    a_recorder_is_found_by_pid_or_by_a_long_path,
    a_process_that_cannot_answer_is_told_apart,
    an_unanswered_request_is_withdrawn,
    a_finished_recorder_unlocks_its_folder_at_once,
    a_stored_answer_of_version_1_opens,
    another_user_and_a_setuid_program_are_refused => needs("root"),
    a_container_is_asked_through_its_folder_or_its_pid => needs("root, and unshare"),
];

struct Cache {
    entries: HashMap<u64, Vec<u8>>,
}

static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(|| Mutex::new(Cache { entries: HashMap::new() }));

/// Allocates now and then for ever. With `LEAKS` it keeps 200 blocks of 100 kB a second, for two seconds before it is ready.
fn program_serves() {
    let (leaks, started) = (std::env::var("LEAKS").is_ok(), Instant::now());
    for step in 0.. {
        let block = black_box(vec![1_u8; if leaks { 100_000 } else { 1 }]); // kept
        if leaks {
            CACHE.lock().unwrap().entries.insert(step, block);
        }
        if step == if leaks { 400 } else { 0 } {
            println!("ready");
        }
        std::thread::sleep((Duration::from_millis(5) * step as u32).saturating_sub(started.elapsed()));
    }
}

pub fn ask(args: &str, process: &Killed) -> Command {
    heaptally(&args.replace("PID", &process.0.id().to_string()), &[])
}

#[track_caller]
pub fn refusal(command: &mut Command, why: &str) {
    let ran = output(command);
    assert!(ran.status.code() == Some(1) && ran.stderr.contains(why) && ran.stdout.is_empty(), "{ran:?}");
}

pub fn our_threads(pid: u32) -> usize {
    let is_ours =
        |thread: &PathBuf| fs::read_to_string(thread.join("comm")).is_ok_and(|name| name.starts_with("heaptally"));
    files(format!("/proc/{pid}/task").as_ref()).into_iter().filter(is_ours).count()
}

fn printed_path(command: &mut Command) -> PathBuf {
    output(command).ok().stdout.trim_end().into()
}

fn a_process_with_no_variable_names_its_leak_and_the_owner() {
    let (leaky, steady) = (ready(program("program_serves").env("LEAKS", "1")), ready(&mut program("program_serves")));
    let (top, line) =
        (output(&mut ask("top PID", &leaky)).ok().stdout, line_of(include_str!("control.rs"), concat!("// ", "kept")));
    let suspect = top.split_once("1 line keeps growing").expect(&top).1.lines().nth(2).unwrap();
    assert!(suspect.ends_with(&format!("control.rs:{line})")), "{top}");
    let top = output(&mut ask("top PID", &steady)).ok().stdout;
    assert!(top.contains("No line's blocks keep piling up"), "{top}");

    let first = &json(&format!("owners --json {}", leaky.0.id()), &[])["owners"][0];
    assert_eq!(
        [&first["name"], &first["type"], &first["path"][0]],
        ["Cache.entries", "HashMap<u64, Vec<u8>>", "static CACHE"]
    );
    assert!(
        first["sites"][0]["line"] == line
            && first["bytes_per_second"].as_f64().is_some_and(|it| (1e7..4e7).contains(&it)),
        "{first}"
    );
    eventually("our thread to end", || our_threads(leaky.0.id()) == 0);
}

fn attach_sample_and_detach_leave_it_as_it_was() {
    let (process, folder) = (ready(&mut program("program_serves")), scratch("attach"));
    let sampling = || {
        let file = folder.join(printed_path(ask("snapshot PID", &process).current_dir(&folder)));
        (Snapshot::from_json(&fs::read(&file).unwrap()).unwrap().sampling(), file.parent().unwrap().to_owned())
    };
    let (own, _) = sampling();
    for _ in 0..2 {
        let recording = printed_path(ask("attach PID -o out", &process).current_dir(&folder));
        assert!(
            recording.starts_with(folder.join("out"))
                && Recording::open(&recording).unwrap().is_running() == Some(true)
        );
        assert_eq!(printed_path(&mut ask("attach PID", &process)), recording);
        for (size, expected) in [("ALL", Sampling::All), ("64kib", Sampling::Every(64 << 10))] {
            output(&mut ask(&format!("sample PID {size}"), &process)).ok();
            assert_eq!(sampling(), (expected, recording.clone()));
        }
        assert_eq!(printed_path(&mut ask("detach PID", &process)), recording);
        assert!(Recording::open(&recording).unwrap().has_exited());
        assert_eq!(sampling(), (own, folder.clone()));
        eventually("our threads to end", || our_threads(process.0.id()) == 0);
    }
    refusal(&mut ask("attach PID -o /proc/nowhere", &process), "/proc/nowhere");
}

fn a_recorder_is_found_by_pid_or_by_a_long_path() {
    let folder = scratch("socket").join("a long name.".repeat(20));
    // It is idle and takes no attaching, so only the socket can reach it.
    let process = ready(program("program_follows_orders").env("HEAPTALLY_OUT", &folder).env("HEAPTALLY_ATTACH", "off"));
    let recording = wait_for(&folder, "-periodic.json").parent().unwrap().to_owned();
    for mut command in
        [heaptally("snapshot", &[&folder]), heaptally("snapshot", &[&recording]), ask("snapshot PID", &process)]
    {
        let file = printed_path(&mut command);
        assert!(
            file.is_file() && file.starts_with(&recording) && file.to_str().unwrap().ends_with("-request.json"),
            "{file:?}"
        );
    }
    assert_eq!(recording.join(".control").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(output(&mut ask("detach PID", &process)).ok().stderr.contains("no attached recorder"));
    assert_eq!(Recording::open(&recording).unwrap().is_running(), Some(true));
    drop(process);
    refusal(&mut heaptally("owners", &[&folder]), "no process answers");
}

fn a_process_that_cannot_answer_is_told_apart() {
    let folder = scratch("older");
    // The first release is known by the names of its variables, without the mailbox.
    let source = r#"#include <stdio.h>
        int main(int count, char **words) { puts(count > 1 ? NAME : "ready"); fflush(stdout); return getchar(); }"#;
    fs::write(folder.join("main.c"), source).unwrap();
    for (name, why) in [("HEAPTALLY_SAMPLE", "has an older release"), ("OTHER", "lacks the line")] {
        output(Command::new("cc").args(["main.c", "-o", name, &format!("-DNAME={name:?}")]).current_dir(&folder)).ok();
        refusal(&mut ask("owners PID", &ready(&mut Command::new(folder.join(name)))), why);
    }
    for value in ["off", "'No'", "never"] {
        let process = ready(program("program_serves").env("HEAPTALLY_ATTACH", value));
        refusal(&mut ask("top PID", &process), "HEAPTALLY_ATTACH=off");
    }
    let process = ready(&mut program("program_serves"));
    output(Command::new("sh").args(["-c", &format!("kill -STOP {}", process.0.id())])).ok();
    eventually("it to stop", || fs::read_to_string(format!("/proc/{}/stat", process.0.id())).unwrap().contains(") T "));
    refusal(&mut ask("owners PID", &process), "is stopped");
    refusal(&mut heaptally("owners 4000000000", &[]), "there is no process 4000000000");
    refusal(&mut heaptally("owners nowhere", &[]), "neither a process id nor a folder");
}

fn an_unanswered_request_is_withdrawn() {
    use std::io::Write;
    let process = ready(&mut program("program_follows_orders"));
    std::thread::sleep(Duration::from_millis(200));
    refusal(&mut ask("owners PID", &process), "the request is withdrawn");
    // A request that was left would be taken now, and its thread would wait three seconds.
    writeln!(process.0.stdin.as_ref().unwrap(), "1").unwrap();
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(our_threads(process.0.id()), 0);
}

fn a_finished_recorder_unlocks_its_folder_at_once() {
    let recorder = heaptally::Recorder::new(scratch("unlock")).start().unwrap();
    let folder = recorder.path().to_owned();
    eventually("the socket", || folder.join(".control").exists());
    recorder.finish();
    assert_eq!(Recording::open(&folder).unwrap().is_running(), Some(false));
}

fn a_stored_answer_of_version_1_opens() {
    let file = fixtures().join("owners-v1.json");
    let text = output(&mut heaptally("top", &[&file])).ok().stdout;
    assert!(text.contains("20000 tasks in wait_for_reply, waiting at src/tasks.rs:62"), "{text}");
    let stored = fs::read_to_string(&file).unwrap();
    assert_eq!(json("top --json", &[&file]), serde_json::from_str::<serde_json::Value>(&stored).unwrap());
    let changed = scratch("answer").join("answer.json");
    fs::write(&changed, stored.replace("wait_for_reply", r"a\u001b[2Jb")).unwrap();
    assert!(output(&mut heaptally("top", &[&changed])).ok().stdout.contains(r"tasks in a\u{1b}[2Jb,"));
    fs::write(&changed, stored.replace(r#""version":1"#, r#""version":2"#)).unwrap();
    refusal(&mut heaptally("top", &[&changed]), "upgrade heaptally");
}

/// A folder that every user can enter, unlike the one that the tests were built in.
struct Public(PathBuf);

impl Drop for Public {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

fn another_user_and_a_setuid_program_are_refused() {
    const NOBODY: u32 = 65534;
    let Public(folder) = &Public(std::env::temp_dir().join(format!("heaptally-test-{}", std::process::id())));
    fs::create_dir(folder).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_heaptally"), folder.join("heaptally")).unwrap();
    let as_nobody = |target: &dyn AsRef<std::ffi::OsStr>| {
        let mut command = Command::new(folder.join("heaptally"));
        command.arg("owners").arg(target).uid(NOBODY).gid(NOBODY).current_dir(folder);
        command
    };
    let process = ready(program("program_serves").env("HEAPTALLY_OUT", folder.join("out")));
    let socket = wait_for(&folder.join("out"), "-periodic.json").with_file_name(".control");
    output(&mut ask("snapshot PID", &process)).ok();
    refusal(&mut as_nobody(&process.0.id().to_string()), "use sudo, or start it with HEAPTALLY_OUT");
    refusal(&mut as_nobody(&folder.join("out")), "Permission denied");
    set_mode(&socket, 0o666);
    refusal(&mut as_nobody(&folder.join("out")), "only root may ask");

    let copy = scratch("setgid").join("copy");
    fs::copy(std::env::current_exe().unwrap(), &copy).unwrap();
    std::os::unix::fs::chown(&copy, None, Some(NOBODY)).unwrap();
    set_mode(&copy, 0o2710);
    refusal(&mut ask("owners PID", &ready(Command::new(&copy).env("TEST_CASE", "program_serves"))), "is setuid");
}

/// Starts a case as process 1 of a namespace, after the shell commands in `first`. Returns its pid.
pub fn in_container(path: &Path, case: &str, first: &str, variables: &[(&str, &Path)]) -> (Killed, u32) {
    let mut command = Command::new("unshare");
    // The program is opened first, since it may be in `/tmp`.
    let script = format!(r#"exec 9<"$0"; {first} exec /proc/self/fd/9"#);
    command.args(["--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec", &script]).arg(path);
    let outer = ready(command.env("TEST_CASE", case).envs(variables.iter().copied()));
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", outer.0.id())).unwrap();
    (outer, children.trim().parse().unwrap())
}

fn a_container_is_asked_through_its_folder_or_its_pid() {
    let (folder, this) = (scratch("container"), std::env::current_exe().unwrap());
    let shares = format!("mount --bind '{}' /mnt;", folder.display());
    let (_outer, pid) = in_container(&this, "program_serves", &shares, &[("HEAPTALLY_OUT", "/mnt".as_ref())]);
    let recording = wait_for(&folder, "-periodic.json").parent().unwrap().to_owned();
    assert!(printed_path(&mut heaptally("snapshot", &[&folder])).starts_with(&recording));
    assert!(printed_path(&mut heaptally(&format!("snapshot {pid}"), &[])).is_file());
    assert_eq!(Recording::open(&recording).unwrap().header.pid, 1);

    let (_outer, pid) = in_container(&this, "program_serves", "mount -t tmpfs none /tmp;", &[]);
    let recording = printed_path(&mut heaptally(&format!("attach {pid}"), &[]));
    assert!(
        recording.starts_with(format!("/proc/{pid}/root/tmp")) && Recording::open(&recording).is_ok(),
        "{recording:?}"
    );
}
