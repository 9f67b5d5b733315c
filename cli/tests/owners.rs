//! `heaptally owners` on the programs in `tests/owners`, whose truth is what dropping the owner frees.
//!
//! The tests make release builds, so they are ignored unless they are asked for. `.ci/run` does that.

#![cfg(target_os = "linux")]

#[path = "../../tests/common/mod.rs"]
mod common;

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::{fs, thread};

use common::project::{line_of, scratch};
use common::{Killed, Ran, output};
use serde_json::Value;

/// Each case, and the type of the field `Store.items` in it.
const CONTAINERS: [(&str, &str); 18] = [
    ("hash_map", "HashMap<u64, Session>"),
    ("btree_map", "BTreeMap<u64, Session>"),
    ("vec_deque", "VecDeque<(u64, Session)>"),
    ("linked_list", "LinkedList<(u64, Session)>"),
    ("slices", "Vec<(Arc<[Session]>, Box<[Session]>, Arc<str>)>"),
    ("dashmap", "DashMap<u64, Session>"),
    ("indexmap", "IndexMap<u64, Session>"),
    ("smallvec", "SmallVec<[SmallVec<[Session; 2]>; 4]>"),
    ("lru", "LruCache<u64, Session>"),
    ("slab", "Slab<Session>"),
    ("moka", "Cache<u64, Arc<Session>>"),
    ("ndarray", "Vec<ArrayBase<OwnedRepr<f32>, Dim<[usize; 2]>, f32>>"),
    ("callbacks", "Vec<Box<dyn Fn<(), Output=usize>>>"),
    ("bytes", "Vec<Bytes>"),
    ("std_channel", "Receiver<(u64, Session)>"),
    ("tokio_channel", "UnboundedReceiver<(u64, Session)>"),
    ("spare", "Vec<Vec<Session>>"),
    ("shuffled_list", "Link"),
];

/// Builds the programs with `cargo`, and returns a copy that is called `name`.
fn build(name: &str, mut cargo: Command, target: &str, args: &str) -> PathBuf {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let (_turn, target) = (ONE_AT_A_TIME.lock(), Path::new(env!("CARGO_TARGET_TMPDIR")).join(target));
    cargo.current_dir(common::fixtures().with_file_name("owners")).env("CARGO_TARGET_DIR", &target);
    output(cargo.args(["rustc", "--release", "--locked"]).args(args.split_whitespace())).ok();
    let copy = scratch(&format!("shop-{name}")).join("shop");
    // A copy that this process wrote could be open in a child that another thread is starting, and would not run.
    output(Command::new("cp").arg(target.join("release/shop")).arg(&copy)).ok();
    copy
}

fn variant(name: &str, args: &str) -> PathBuf {
    build(name, Command::new(env!("CARGO")), "owners", args)
}

static SHOP: LazyLock<PathBuf> = LazyLock::new(|| variant("release", ""));

fn heaptally(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_heaptally"));
    common::without_our_variables(&mut command).env_remove("DEBUGINFOD_URLS").args(args.split_whitespace());
    command
}

struct Shop(Killed, BufReader<ChildStdout>);

impl Shop {
    fn start(program: &Path, case: &str, folder: Option<&Path>) -> Self {
        let mut command = Command::new(program);
        common::without_our_variables(&mut command).envs(folder.map(|folder| ("HEAPTALLY_OUT", folder)));
        Self::ready(command.args(case.split(' ')))
    }

    fn ready(command: &mut Command) -> Self {
        let mut child = Killed(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let stdout = BufReader::new(child.0.stdout.take().unwrap());
        let mut shop = Self(child, stdout);
        assert_eq!(shop.line(), "ready", "{command:?}");
        shop
    }

    fn line(&mut self) -> String {
        self.1.by_ref().lines().next().unwrap().unwrap()
    }

    fn ask(&self, flags: &str) -> Ran {
        output(&mut heaptally(&format!("owners {} {flags}", self.0.0.id()))).ok()
    }

    fn answer(&self, flags: &str) -> Value {
        serde_json::from_str(&self.ask(&format!("--json {flags}")).stdout).unwrap()
    }

    fn drop_owner(mut self) -> f64 {
        writeln!(self.0.0.stdin.as_ref().unwrap()).unwrap();
        self.line().parse().unwrap()
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// An answer as the command prints it.
fn text(name: &str, answer: &Value) -> String {
    let file = scratch(&format!("answer-{name}")).join("answer.json");
    fs::write(&file, answer.to_string()).unwrap();
    output(heaptally("top").arg(file)).ok().stdout
}

/// Checks the first owner of a case, and returns the answer.
fn check(program: &Path, flags: &str, case: &str, name: &str, type_name: Option<&str>) -> Value {
    let shop = Shop::start(program, case, None);
    let (answer, freed) = (shop.answer(flags), shop.drop_owner());
    let first = &answer["owners"][0];
    assert_eq!(
        (first["name"].as_str(), first["type"].as_str()),
        (Some(name), type_name),
        "{case}: {}",
        text(case, &answer)
    );
    let (share, typed) =
        (number(&first["retained_bytes"]) / freed, number(&answer["typed_bytes"]) / number(&answer["bytes"]));
    println!("{case}: {:.2}% of what was freed, {:.1}% typed", 100.0 * share, 100.0 * typed);
    assert!((0.98..1.02).contains(&share) && typed >= 0.95, "{case}: {share}, {}", text(case, &answer));
    answer
}

fn check_containers(program: &Path, flags: &str) {
    thread::scope(|scope| {
        for half in CONTAINERS.chunks(CONTAINERS.len().div_ceil(2)) {
            scope.spawn(move || {
                for (case, type_name) in half {
                    let answer = check(program, flags, &format!("{case} 6000"), "Store.items", Some(type_name));
                    let expected =
                        [("hash_map", 4000), ("btree_map", 6000), ("dashmap", 6000), ("lru", 3000), ("moka", 0)];
                    if let Some((_, entries)) = expected.iter().find(|it| it.0 == *case) {
                        assert_eq!(answer["owners"][0]["entries"].as_u64().unwrap_or(0), *entries, "{case}");
                    }
                    let first = &answer["owners"][0];
                    let wastes = ["spare_bytes", "pinned_bytes"]
                        .map(|it| number(&first[it]) > 0.9 * number(&first["retained_bytes"]));
                    assert_eq!(wastes, [*case == "spare", *case == "bytes"], "{case}");
                    if wastes.contains(&true) {
                        let remark =
                            if wastes[0] { "which `shrink_to_fit` frees" } else { "is pinned by small `Bytes`" };
                        assert_eq!(text(case, &answer).matches(remark).count(), 1, "{case}");
                    }
                }
            });
        }
    });
}

#[test]
#[ignore = "makes a release build"]
fn each_container_is_named_by_its_field() {
    check_containers(&SHOP, "");
}

#[test]
#[ignore = "makes a release build"]
fn each_kind_of_root_is_found() {
    let map = Some("HashMap<u64, Session>");
    for (case, name, type_name) in [
        ("static", "static SESSIONS", map),
        ("thread_local", "thread-local SCRATCH", Some("Vec<Session>")),
        ("stack", "App.sessions", map),
        ("busy_stack", "App.sessions", map),
        ("async_main", "App.sessions", map),
        ("axum", "AppState.sessions", map),
        ("cloned_state", "Handles.sessions", map),
        ("cycle", "reference cycle", Some("Peer")),
        ("shared", "local index in shared", Some("Index")),
    ] {
        check(&SHOP, "", &format!("{case} 8000"), name, type_name);
    }
}

#[test]
#[ignore = "makes a release build, and needs root"]
fn a_daemon_that_has_dropped_root_is_read_over_the_socket() {
    check(&SHOP, "", "dropped_root 8000", "static SESSIONS", Some("HashMap<u64, Session>"));
}

#[test]
#[ignore = "makes a release build"]
fn parked_tasks_are_counted_at_the_users_line() {
    let answer = check(&SHOP, "", "tasks", "tasks in wait_for_reply", None);
    let (tasks, line) = (&answer["tasks"][0], line_of(include_str!("../../tests/owners/src/tasks.rs"), "// parked"));
    let found = format!("{} {} {} {}", tasks["count"], tasks["function"], tasks["file"], tasks["line"]);
    assert_eq!(found, format!(r#"20000 "wait_for_reply" "src/tasks.rs" {line}"#));
    assert_eq!(answer["owners"][0]["children"][0]["name"], "local request in serve");
    assert!(text("tasks", &answer).contains(&format!("20000 tasks in wait_for_reply, waiting at src/tasks.rs:{line}")));
}

#[test]
#[ignore = "makes a release build"]
fn answers_are_stored_without_contents_and_can_be_compared() {
    let folder = scratch("stored-answers");
    let [small, large] = [1000, 3000].map(|count| {
        let (folder, shop) = (folder.join(count.to_string()), &*SHOP);
        let shop = Shop::start(shop, &format!("static {count}"), Some(&folder));
        fs::write(folder.with_extension("json"), shop.ask("--json").stdout).unwrap();
        output(heaptally("snapshot").arg(&folder)).ok();
        shop.drop_owner();
        folder
    });
    let answer: Value = serde_json::from_slice(&fs::read(large.with_extension("json")).unwrap()).unwrap();
    let count_of = |name: &str| {
        answer["types"].as_array().unwrap().iter().find(|it| it["type"] == name).map(|it| it["count"].clone())
    };
    let events: u64 = (0..3000).map(|id| 1 + id % 7).sum();
    assert_eq!([count_of("(u64, Session)"), count_of("Event")], [Some(3000.into()), Some(events.into())]);

    let top = output(heaptally("top").arg(&large)).ok().stdout;
    assert!(
        top.contains("Who holds it, ") && top.contains("static SESSIONS: HashMap<u64, Session>, 3000 entries"),
        "{top}"
    );
    for extension in ["", "json"] {
        let diff = output(heaptally("diff").args([&small, &large].map(|it| it.with_extension(extension)))).ok().stdout;
        let row = diff.lines().find(|line| line.ends_with("static SESSIONS: HashMap<u64, Session>"));
        assert!(row.is_some_and(|row| row.starts_with("  +957.6 KiB, from 535.7 KiB to 1.5 MiB")), "{diff}");
    }
    output(heaptally("report -o").arg(folder.join("page.html")).arg(&large)).ok();
    assert!(fs::read_to_string(folder.join("page.html")).unwrap().contains("Session._history"));
    let has = |text: &str| output(Command::new("grep").args(["-rlaF", "-D", "skip", text]).arg(&folder)).status.code();
    assert_eq!([has("s3cr3t"), has("user-1"), has("Event._text")], [Some(1), Some(1), Some(0)]);
}

#[test]
#[ignore = "makes a release build"]
fn a_cache_that_grows_shows_beside_a_larger_catalogue_from_the_same_line() {
    let run = |flags: &str| {
        let (folder, mut command) = (scratch("growing"), heaptally(&format!("run {flags} -o")));
        let mut shop = Shop::ready(command.arg(&folder).arg(&*SHOP).arg("growing").stderr(Stdio::piped()));
        let answers = || output(Command::new("find").arg(&folder).args(["-name", "owners-*.json"])).stdout;
        common::eventually("an answer", || flags.is_empty() || !answers().is_empty());
        drop(shop.0.0.stdin.take());
        std::io::read_to_string(shop.0.0.stderr.take().unwrap()).unwrap()
    };
    let without = run("");
    assert!(
        without.contains("To see who holds it: heaptally run --owners") && !without.contains("held by"),
        "{without}"
    );
    let with = run("--owners");
    assert!(with.contains("held by Shop.cache: Vec<Vec<u8>>") && !with.contains("held by Shop._catalogue"), "{with}");
    assert!(!with.contains("To see who holds it"), "{with}");

    let text = Shop::start(&SHOP, "growing", None).ask("-n 1").stdout;
    let lines: Vec<&str> = text.lines().collect();
    assert!(
        lines[1].contains("Shop._catalogue") && lines[2].contains("Shop.cache") && lines[3].contains("keeps growing"),
        "{text}"
    );
}

#[test]
#[ignore = "makes a release build"]
fn a_garbled_heap_gives_a_poorer_answer() {
    for seed in 1..=5 {
        let answer = Shop::start(&SHOP, &format!("garbled {seed}"), None).answer("");
        let rows: f64 = answer["owners"].as_array().unwrap().iter().map(|row| number(&row["retained_bytes"])).sum();
        assert_eq!(rows, number(&answer["bytes"]), "each byte is in one row");
        assert!(number(&answer["typed_bytes"]) > 1e6 && number(&answer["guessed_bytes"]) > 1e6, "{seed}");
    }
}

/// Each of these makes a build of its own, so only `.ci/long` runs them.
mod other_builds {
    use super::*;

    #[test]
    #[ignore = "makes a release build, with the oldest Rust that .ci/tools.sh installs"]
    fn containers_are_named_on_the_oldest_rust_with_fat_lto_and_stripped() {
        let bin = common::fixtures().join("../../target/tools/oldest/bin");
        let mut cargo = Command::new(bin.join("cargo"));
        cargo.env("RUSTC", bin.join("rustc")).env("CARGO_PROFILE_RELEASE_LTO", "fat");
        cargo.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER", "cc");
        let program = build("oldest", cargo, "owners-oldest", "--no-default-features --features containers");
        let debug_file = program.with_file_name("elsewhere");
        output(Command::new("objcopy").arg("--only-keep-debug").args([&program, &debug_file])).ok();
        output(Command::new("strip").arg(&program)).ok();
        let without = Shop::start(&program, "hash_map 100", None).ask("").stdout;
        assert!(without.contains("0% typed") && without.contains("give its debug file with --binary"), "{without}");
        check_containers(&program, &format!("--binary {}", debug_file.display()));
    }

    #[test]
    #[ignore = "makes a release build"]
    fn line_tables_give_statics_lines_and_a_note() {
        let program = variant("lines", "--no-default-features -- -C debuginfo=line-tables-only");
        let shop = Shop::start(&program, "static", None);
        let (answer, freed) = (shop.answer(""), shop.drop_owner());
        let (first, text) = (&answer["owners"][0], text("lines", &answer));
        // Sizes are rounded up, and a stale word can give a block to another root.
        assert!(
            first["name"] == "static SESSIONS" && (0.9..1.2).contains(&(number(&first["retained_bytes"]) / freed)),
            "{text}"
        );
        for part in ["table<u64, Session> (src/roots.rs:", "of Vec<Event> from ", "of String from ", "`debug = 2`"] {
            assert!(text.contains(part), "{part}: {text}");
        }
    }

    #[test]
    #[ignore = "makes a release build"]
    fn over_another_allocator_sizes_come_from_types() {
        let program = variant("system", "--no-default-features --features system-allocator");
        check(&program, "", "stack", "App.sessions", Some("HashMap<u64, Session>"));
        let answer = check(&program, "", "static", "static SESSIONS", Some("HashMap<u64, Session>"));
        assert!(text("system", &answer).contains("the allocator did not list its blocks"));
    }

    #[test]
    #[ignore = "makes a release build"]
    fn the_candle_examples_losses_hold_their_graphs() {
        let program = variant("candle", "--no-default-features --features candle");
        check(&program, "", "candle 10", "Trainer.losses", Some("Vec<Tensor>"));
    }
}
