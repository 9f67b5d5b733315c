//! What the recorder leaves on disk, whatever happens to its program.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use heaptally::export::recording::Recording;
use heaptally::{Limit, Recorder, Snapshot};

use crate::common::project::scratch;
use crate::common::{Case, Killed, eventually, output, program};
use crate::programs::line;
use crate::{block, cases, files, json, record};

pub const CASES: &[Case] = cases![
    exit_leaves_a_last_snapshot_and_the_peak,
    a_recording_killed_at_100_moments_always_opens,
    old_snapshots_thin_out_and_the_series_is_bounded,
    processes_share_a_folder,
    crossing_the_limit_dumps_the_heap,
    #[cfg(target_os = "linux")]
    a_mapped_file_does_not_count_towards_the_limit,
    bad_settings_name_their_cause,
    #[cfg(unix)]
    settings_are_read_as_people_type_them,
    #[cfg(target_os = "linux")]
    a_signal_dumps_the_heap,
    #[cfg(target_os = "linux")]
    a_full_or_unwritable_disk_gives_one_warning,
    #[cfg(target_os = "linux")]
    a_forked_child_dumps_under_its_own_id,
    #[cfg(target_os = "linux")]
    a_setuid_program_ignores_the_variables => needs("root, or a second group"),
];

fn names(run: &Path) -> Vec<String> {
    files(run).iter().map(|file| file.file_name().unwrap().to_str().unwrap().to_owned()).collect()
}

fn snapshot(file: &Path) -> Snapshot {
    Snapshot::from_json(&fs::read(file).unwrap()).unwrap()
}

pub fn ready(command: &mut Command) -> Killed {
    let mut child =
        Killed(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    assert_eq!(BufReader::new(child.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap(), "ready");
    child
}

pub fn wait_for(folder: &Path, ending: &str) -> PathBuf {
    let find = || files(files(folder).first()?).into_iter().find(|file| file.to_str().unwrap().ends_with(ending));
    eventually(ending, || find().is_some());
    find().unwrap()
}

fn exit_leaves_a_last_snapshot_and_the_peak() {
    let folder = record("exit", "program_exits", &[("MIB", "5"), ("HEAPTALLY_PERIOD", "1h")]);
    let run = &files(&folder)[0];
    assert_eq!(names(run), ["000000-periodic.json", "000001-exit.json", "peak.json", "series.jsonl"]);
    let last = snapshot(&run.join("000001-exit.json"));
    assert_eq!((last.buffers()[0].size(), last.overhead().symbol_bytes), (5 << 20, 0));
    assert!(last.buffers()[0].frames().iter().all(|frame| frame.function().is_none()));
    for moment in ["peak", "end"] {
        let top = json(&format!("top --json --at {moment}"), &[&folder]);
        assert_eq!(
            [&top["sites"][0]["location"]["line"], &top["sites"][0]["live_bytes"]["value"]],
            [line("kept") as f64, 5242880.0]
        );
        assert!(top["recording"]["exited"] == true && top["suspects"].is_null(), "{top}");
    }
    let resolved = record("exit-resolved", "program_exits", &[("HEAPTALLY_SYMBOLS", "resolve")]);
    assert_eq!(
        snapshot(&wait_for(&resolved, "exit.json")).sites()[0].location().unwrap().line(),
        Some(line("kept") as u32)
    );
}

fn a_recording_killed_at_100_moments_always_opens() {
    let (mut random, mut opened) = (fastrand::Rng::with_seed(9), 0);
    for round in 0..100 {
        let folder = scratch("killed");
        let child = Killed(
            program("program_churns").env("HEAPTALLY_OUT", &folder).env("HEAPTALLY_PERIOD", "1ms").spawn().unwrap(),
        );
        if round % 4 != 0 {
            eventually("the folder", || !files(&folder).is_empty());
        }
        std::thread::sleep(Duration::from_micros(random.u64(..if round % 4 == 0 { 20_000 } else { 150_000 })));
        drop(child);
        // Killed before its first snapshot, it shows no folder at all.
        let Some(run) = files(&folder).pop() else { continue };
        files(&run).iter().filter(|file| !file.ends_with("series.jsonl")).for_each(|file| drop(snapshot(file)));
        let points = Recording::open(&run).unwrap().points;
        assert!(!points.is_empty() && names(&run)[0] == "000000-periodic.json");
        if round % 20 == 1 {
            assert_eq!(json("top --json", &[&folder])["recording"]["exited"], false);
        }
        opened += 1;
    }
    assert!(opened >= 75);

    let series = fs::read(crate::common::fixtures().join("recording-v1/series.jsonl")).unwrap();
    let folder = scratch("cut-series");
    let lines = |cut: usize| series[..cut].iter().filter(|&&byte| byte == b'\n').count();
    for cut in (0..=series.len()).filter(|&cut| lines(cut) > 0) {
        fs::write(folder.join("series.jsonl"), &series[..cut]).unwrap();
        assert_eq!(Recording::open(&folder).unwrap().points.len(), lines(cut) - 1);
    }
}

fn old_snapshots_thin_out_and_the_series_is_bounded() {
    let (folder, _kept) = (scratch("thinned"), block!(1 << 20));
    for (budget, most) in [(u64::MAX, 40), (1, 2)] {
        let recorder = Recorder::new(&folder).period(Duration::from_micros(1)).disk_budget(budget).start().unwrap();
        let run = recorder.path().to_owned();
        eventually("60 snapshots", || names(&run).iter().any(|name| ("000060".."a").contains(&name.as_str())));
        let asked: Vec<PathBuf> = (0..12).map(|_| recorder.dump().unwrap()).collect();
        recorder.finish();
        let count = |kind: &str| names(&run).iter().filter(|name| name.contains(kind)).count();
        assert_eq!(["periodic", "request", "exit", "peak"].map(count), [most, if most == 2 { 1 } else { 10 }, 1, 1]);
        assert!(names(&run)[0] == "000000-periodic.json" && asked[11].exists());
    }
}

fn processes_share_a_folder() {
    let folder = scratch("shared");
    let start =
        |mib: u32| program("program_exits").env("HEAPTALLY_OUT", &folder).env("MIB", mib.to_string()).spawn().unwrap();
    let mut children = [1, 2, 3, 4].map(start);
    children.iter_mut().for_each(|child| assert!(child.wait().unwrap().success()));
    for (child, mib) in children.iter().zip(1..) {
        assert_eq!(
            json(&format!("top --json --pid {}", child.id()), &[&folder])["sites"][0]["live_bytes"]["value"],
            f64::from(mib << 20)
        );
    }
    let [first, second] = [(); 2].map(|()| Recorder::new(&folder).start().unwrap());
    assert_ne!(first.path(), second.path());
}

fn crossing_the_limit_dumps_the_heap() {
    let folder = scratch("limit");
    let mut command = program("program_follows_orders");
    let mut child =
        ready(command.env("HEAPTALLY_OUT", &folder).env("HEAPTALLY_LIMIT", "200MiB").env("HEAPTALLY_PERIOD", "1h"));
    wait_for(&folder, "series.jsonl");
    child.0.stdin.as_mut().unwrap().write_all(b"100\n101\n").unwrap();
    let warning = BufReader::new(child.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    drop(child);
    assert!(warning.contains("the limit is 200.0 MiB") && warning.ends_with("000001-limit.json"), "{warning}");
    let top = json("top --json --at limit", &[&folder]);
    assert_eq!(
        [&top["sites"][0]["location"]["line"], &top["sites"][0]["live_bytes"]["value"]],
        [line("ordered") as f64, f64::from(201 << 20)]
    );

    if cfg!(target_os = "linux") {
        // With no heap to speak of, the program's stacks and variables are over that share.
        let ran =
            output(program("program_exits").envs([("HEAPTALLY_LIMIT", "0.0001%"), ("MIB", "0")]).current_dir(&folder))
                .ok();
        let is_counted =
            [" resident, and the limit", " in its cgroup, and the limit"].iter().any(|it| ran.stderr.contains(it));
        assert!(is_counted && ran.stderr.contains("heaptally-out"), "{ran:?}");
    }
}

#[cfg(target_os = "linux")]
fn a_mapped_file_does_not_count_towards_the_limit() {
    use std::os::fd::AsRawFd;
    const SIZE: usize = 100 << 20;
    let folder = scratch("mapped");
    let file = fs::File::create_new(folder.join("weights")).unwrap();
    file.set_len(SIZE as u64).unwrap();
    // SAFETY: the kernel chooses the address, and nothing reads the mapping.
    let mapped = unsafe {
        libc::mmap(
            std::ptr::null_mut(),
            SIZE,
            libc::PROT_READ,
            libc::MAP_SHARED | libc::MAP_POPULATE,
            file.as_raw_fd(),
            0,
        )
    };
    assert_ne!(mapped, libc::MAP_FAILED);
    let out = folder.join("out");
    let recorder = Recorder::new(&out).limit(Limit::Bytes(80 << 20)).start().unwrap();
    let points = || Recording::open(recorder.path()).map_or(Vec::new(), |recording| recording.points);
    eventually("points", || points().len() > 3);
    assert!(points()[0].resident > Some(SIZE as u64));
    let _leak = block!(90 << 20);
    assert_eq!(snapshot(&wait_for(&out, "limit.json")).buffers()[0].size(), 90 << 20);
}

#[cfg(unix)]
fn settings_are_read_as_people_type_them() {
    let off = ["LIMIT", "SIGNAL", "HTTP", "DISK", "DISK_TOTAL"].map(|name| (format!("HEAPTALLY_{name}"), "off"));
    for (value, made) in [
        ("off", None),
        ("0", None),
        ("true", Some("heaptally-out")),
        ("'a b'", Some("a b")),
        ("~/heap", Some("home/heap")),
    ] {
        let folder = scratch("typed");
        let mut command = program("program_exits");
        command.env("HEAPTALLY_OUT", value).env("HEAPTALLY_PERIOD", "\"10S\"").envs(off.clone());
        assert_eq!(output(command.env("HOME", folder.join("home")).current_dir(&folder)).ok().stderr, "");
        assert_eq!(
            (files(&folder).len(), made.map_or(0, |made| files(&folder.join(made)).len())),
            (made.iter().count(), made.iter().count()),
            "{value}"
        );
    }
    for signal in ["15", "TERM", "2"] {
        let ran = output(program("program_exits").env("HEAPTALLY_SIGNAL", signal).current_dir(scratch("typed"))).ok();
        assert!(ran.stderr.contains("ignoring HEAPTALLY_SIGNAL"), "{ran:?}");
    }
}

fn bad_settings_name_their_cause() {
    let folder = scratch("settings");
    let bad = [
        ("HEAPTALLY_LIMIT", "150%"),
        ("HEAPTALLY_SIGNAL", "KILL"),
        ("HEAPTALLY_PERIOD", "0s"),
        ("HEAPTALLY_DISK", "big"),
    ];
    let ran = output(program("program_exits").env("HEAPTALLY_OUT", &folder).envs(bad)).ok();
    assert!(
        bad.iter().all(|(name, value)| ran.stderr.contains(&format!("ignoring {name}={value:?}: expected"))),
        "{ran:?}"
    );
    assert_eq!(files(&folder).len(), 1);
    let refusal = |recorder: Recorder| recorder.start().unwrap_err().to_string();
    assert!(refusal(Recorder::new(&folder).period(Duration::ZERO)).contains("more than zero"));
    assert!(refusal(Recorder::new(&folder).limit(Limit::Percent(f64::NAN))).contains("at most 100%"));
    assert!(refusal(Recorder::new(&folder).signal(9)).contains("signal 9 cannot be handled"));
}

#[cfg(target_os = "linux")]
pub fn send(child: &Killed, signal: i32) {
    // SAFETY: the process is our own child, and has not been reaped.
    assert_eq!(unsafe { libc::kill(child.0.id() as i32, signal) }, 0);
}

#[cfg(target_os = "linux")]
fn a_signal_dumps_the_heap() {
    let folder = scratch("signal");
    let mut child =
        ready(program("program_follows_orders").env("HEAPTALLY_OUT", &folder).env("HEAPTALLY_SIGNAL", "USR2"));
    send(&child, libc::SIGUSR2);
    snapshot(&wait_for(&folder, "request.json"));
    drop(child.0.stdin.take());
    assert!(child.0.wait().unwrap().success());
}

#[cfg(target_os = "linux")]
fn a_full_or_unwritable_disk_gives_one_warning() {
    use std::os::unix::process::CommandExt;
    let folder = scratch("full");
    fs::write(folder.join("file"), "").unwrap();
    for (out, room) in [("file/under", u64::MAX), ("none", 0), ("some", 2000)] {
        let mut command = program("program_exits");
        command.env("HEAPTALLY_OUT", folder.join(out)).envs([
            ("HEAPTALLY_PERIOD", "5ms"),
            ("MS", "200"),
            ("HEAPTALLY_SAMPLE", "all"),
        ]);
        let limit = libc::rlimit { rlim_cur: room, rlim_max: room };
        // SAFETY: `setrlimit` may be called between `fork` and `exec`.
        unsafe {
            command.pre_exec(move || {
                libc::setrlimit(libc::RLIMIT_FSIZE, &limit);
                Ok(())
            })
        };
        let warnings = output(&mut command).ok().stderr;
        assert!(
            warnings.lines().count() == 1 && warnings.contains("cannot record") && warnings.contains(out),
            "{warnings}"
        );
    }
    assert_eq!(fs::read_dir(folder.join("none")).unwrap().count(), 0);
}

#[cfg(target_os = "linux")]
fn a_forked_child_dumps_under_its_own_id() {
    let folder = scratch("forked");
    let recorder = Recorder::new(&folder).period(Duration::from_micros(1)).start().unwrap();
    std::thread::spawn(|| {
        loop {
            drop(block!(1 << 17));
        }
    });
    for _ in 0..10 {
        // SAFETY: the child runs only code of ours and the allocator's, and exits.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let _kept = block!(7 << 20);
            std::process::exit(recorder.dump().is_err().into());
        }
        let mut status = 1;
        // SAFETY: the pointer is to a local.
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
        let run = files(&folder).into_iter().find(|run| run.to_str().unwrap().ends_with(&format!("-{child}"))).unwrap();
        assert_eq!(names(&run)[..2], ["000000-request.json", "000001-exit.json"]);
        assert_eq!(snapshot(&run.join("000001-exit.json")).buffers()[0].size(), 7 << 20);
    }
}

/// It needs root, or a second group, to give a copy of this program rights that its caller lacks.
#[cfg(target_os = "linux")]
fn a_setuid_program_ignores_the_variables() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
    let folder = scratch("setuid");
    let copy = folder.join("copy");
    fs::copy(std::env::current_exe().unwrap(), &copy).unwrap();
    let own_group = copy.metadata().unwrap().gid();
    (1..1000).find(|&group| group != own_group && chown(&copy, None, Some(group)).is_ok()).expect("a second group");
    for (mode, recordings) in [(0o2700 | 0o010, 0), (0o700, 1)] {
        fs::set_permissions(&copy, fs::Permissions::from_mode(mode)).unwrap();
        output(Command::new(&copy).env("TEST_CASE", "program_exits").env("HEAPTALLY_OUT", folder.join("out"))).ok();
        assert_eq!(files(&folder.join("out")).len(), recordings);
        let as_a_test = [
            ("TEST_CASE", "program_tells_its_sampling"),
            ("__HEAPTALLY_TEST", &format!("{} test", std::process::id())),
        ];
        assert_eq!(output(Command::new(&copy).envs(as_a_test)).ok().stdout, (recordings == 1).to_string());
    }
}
