//! `Bench`, in a crate of its own, in the order that a user meets it.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::common::project::{Project, line_of};
use crate::common::{Ran, output};

const BENCH: &str = r#"use heaptally::bench::{Bench, Case, Tolerance};
heaptally::install!();
fn main() -> std::process::ExitCode {
    Bench::new()
        .case("words", || work::words("a bb ccc"))
        .with(Case::with_sizes("table", [10, 100, 1000], |n| vec![1_u8; n], |row| work::table(&row)))
        .with(Case::with_inputs("odd|`name", ["<b>"], String::from, |text| text.repeat(2)).tolerance(Tolerance::percent(50.0)))
        .run()
}"#;

const LIBRARY: &str = "pub fn words(text: &str) -> Vec<String> {
    let words: Vec<String> = text.split(' ').map(String::from).collect();
    // more
    words
}
pub fn table(row: &[u8]) -> Vec<u8> {
    row.repeat(2)
}";

const BASELINE: &str = "benches/memory.baseline.toml";

/// Each has its own name, since the projects share a target folder.
fn project(name: &str, dependencies: &str) -> Project {
    let targets = "[lib]\nname = \"work\"\n[[bench]]\nname = \"memory\"\nharness = false\n[profile.release]\ndebug = \"line-tables-only\"";
    let project = Project::with_features(name, "\"bench\"", &format!("{dependencies}\n{targets}"));
    project.write("benches/memory.rs", BENCH).write("src/lib.rs", LIBRARY);
    project
}

#[track_caller]
fn expect(ran: Ran, code: i32, texts: &[&str]) -> Ran {
    let all = format!("{}{}", ran.stdout, ran.stderr);
    assert_eq!(ran.status.code(), Some(code), "{all}");
    texts.iter().for_each(|text| assert!(all.contains(text), "no {text:?} in {all}"));
    ran
}

#[track_caller]
fn bench(project: &Project, args: &str, code: i32, texts: &[&str]) -> Ran {
    expect(output(&mut project.cargo(format!("bench -q --profile dev --bench memory -- {args}").trim())), code, texts)
}

fn a_users_first_day(name: &str, profile: &str) {
    let project = project(name, "");
    let command = |args: &str| project.cargo(format!("bench -q --profile {profile} --bench memory -- {args}").trim());
    let bench = |args: &str, code: i32, texts: &[&str]| expect(output(&mut command(args)), code, texts);
    let how = ["there is no baseline at benches/memory.baseline.toml", "cargo bench --bench memory -- --accept"];
    bench("", 0, &how);
    expect(output(command("").env("CI", "true")), 2, &how);
    assert!(!project.0.join(BASELINE).exists());

    bench("--accept", 0, &["accepted 5 cases", "table: the peak is linear"]);
    let accepted = project.read(BASELINE);
    assert!(
        accepted.contains("allocs = 4\nbytes = 102\npeak = 102\nretained = 0")
            && !accepted.contains(project.0.to_str().unwrap()),
        "{accepted}"
    );
    assert!(!expect(output(command("").env("CI", "true")), 0, &[]).stdout.contains("accept"));

    let moved = "\n".repeat(10) + LIBRARY;
    project.write("src/lib.rs", &moved);
    bench("", 0, &[]);
    bench("--accept", 0, &[]);
    assert_eq!(project.read(BASELINE), accepted);

    let cloned = moved.replace("// more", "std::hint::black_box(words.clone());");
    project.write("src/lib.rs", &cloned);
    let line = format!("(src/lib.rs:{})", line_of(&cloned, "clone()"));
    let texts = [
        "memory regression in `words`: allocations 8, baseline 4",
        "+78 B in 4 allocations",
        &line,
        "-- words --accept",
    ];
    assert_eq!(bench("", 1, &texts).stdout.matches("      at ").count(), 1, "only that line is blamed");
    assert_eq!(project.read(BASELINE), accepted);
    bench("words --accept", 0, &["accepted 1 case"]);
    bench("", 0, &[]);

    project.write("src/lib.rs", LIBRARY);
    bench("", 0, &["memory improvement in `words`", "To lock it in"]);
}

#[test]
fn from_no_baseline_to_a_regression_and_back() {
    a_users_first_day("first-day", "dev");
}

#[test]
#[ignore = "needs a release build"]
fn the_same_when_optimised() {
    a_users_first_day("first-day-optimised", "bench");
}

#[test]
fn the_rows_of_a_regression_add_up() {
    let project = project("rows", "");
    let boxes = |sizes: std::ops::Range<usize>| -> String {
        sizes.map(|size| format!("std::hint::black_box(Box::new([1_u8; {size}]));\n")).collect()
    };
    project.write("src/lib.rs", &LIBRARY.replace("// more", &boxes(50..51)));
    bench(&project, "--accept", 0, &[]);
    project.write("src/lib.rs", &LIBRARY.replace("// more", &boxes(10..17)));
    let texts = [
        "bytes allocated 193 B, baseline 152 B\n(+41 B,",
        "-50 B in 1 fewer allocation, -50 B at the peak\n      gone from src/lib.rs: std::hint::black_box(Box::new([1_u8; 50]));",
        "+21 B in 2 allocations\n      on all other lines",
    ];
    let text = bench(&project, "words", 1, &texts).stdout;
    let rows = text.lines().filter_map(|line| line.strip_prefix("  ")?.split_once(" B in ")?.0.parse::<i32>().ok());
    assert_eq!(Vec::from_iter(rows), [16, 15, 14, 13, 12, -50, 21], "{text}");
}

#[test]
fn tolerances_growth_and_formats() {
    let project = project("tolerances", "");
    bench(&project, "--accept", 0, &[]);
    project.write("src/lib.rs", &LIBRARY.replace("// more", "std::hint::black_box(Box::new(1_u8));"));
    bench(
        &project,
        "--tolerance 0",
        1,
        &["+1 B in 1 allocation", "(src/lib.rs:3)", "(+1, +25.0%, allowed +0%; exact count)"],
    );
    bench(&project, "--tolerance 24%", 1, &["allocations 5"]);
    bench(&project, "--tolerance=25%", 0, &[]);
    bench(&project, "--tolerance-allocs 1 --tolerance-bytes 1KiB", 0, &[]);
    bench(&project, "--tolerance lots", 2, &["expected a percentage"]);
    bench(&project, "--acept", 2, &["--acept"]);

    let json: serde_json::Value =
        serde_json::from_str(&bench(&project, "--json", 1, &["memory regression"]).stdout).unwrap();
    assert_eq!(json["words"]["allocations"], serde_json::json!({ "value": 5, "lower_value": 5, "upper_value": 5 }));
    assert_eq!((json.as_object().unwrap().len(), &json["table/1000"]["peak-bytes"]["value"]), (5, &2000.into()));
    let markdown =
        bench(&project, "--markdown", 1, &["| words | 5 (+1) | 103 B (+1 B) |", "```text\nmemory regression"]).stdout;
    assert!(markdown.contains("| odd&#124;&#96;name/&#60;b&#62; | 1 |"), "{markdown}");

    project.write("src/lib.rs", &LIBRARY.replace("repeat(2)", "repeat(row.len())"));
    project.write("benches/memory.rs", &BENCH.replace("text.repeat(2)", "text.repeat(3)"));
    bench(&project, "odd", 0, &["(+3 B)"]);
    bench(
        &project,
        "--tolerance 1000000",
        1,
        &["the peak is quadratic in the size, baseline linear", "(src/lib.rs:7)"],
    );

    project.write("benches/memory.rs", &BENCH.replace("\"words\"", "\"renamed\""));
    let in_ci = output(project.cargo("bench -q --profile dev --bench memory -- renamed").env("CI", "1"));
    expect(in_ci, 2, &["lacks them: `renamed`", "`words` is no longer a case", "--accept"]);
    assert!(bench(&project, "--list", 0, &[]).stdout.starts_with("renamed: benchmark\ntable/10: benchmark\n"));
    expect(
        output(&mut project.cargo("test -q --bench memory -- --nocapture --test-threads 2")),
        0,
        &["test table/1000 ... ok"],
    );

    project.write("benches/memory.rs", &BENCH.replace("heaptally::install!();", ""));
    bench(&project, "", 2, &["add `heaptally::install!();`"]);
}

#[test]
fn edited_baselines_read_the_same_and_keep_their_comments() {
    let project = project("edited", "");
    bench(&project, "--accept --baseline elsewhere/base.toml", 0, &[]);
    let plain = project.read("elsewhere/base.toml");
    let edited = plain
        .replace(
            "allocs = 4\nbytes = 102\npeak = 102",
            "peak = \"102 B\" # agreed\n# why\nbytes = \"0.102kB\"\nallocs = 4",
        )
        .replace(
            "\n    { file = \"src/lib.rs\", code = \"let words",
            "\n    # a site\n    { file = \"src/lib.rs\", code = \"let words",
        )
        + "\n# from a laptop\n[other-target.release.words]\nallocs = 1\nbytes = 1\npeak = 1\nretained = 0\n";
    project.write(BASELINE, &format!("\u{feff}{}", edited.replace('\n', "\r\n")));
    assert_eq!(bench(&project, "", 0, &[]).stdout.matches("  ok\n").count(), 5);

    project.write(
        "src/lib.rs",
        &LIBRARY.replace("let words: Vec<String> = text.split(' ')", "let words: Vec<String> = text.split('b')"),
    );
    bench(&project, "words --accept", 0, &[]);
    let rewritten = project.read(BASELINE);
    for kept in [
        "# agreed\r\n# why\r\n",
        "# a site",
        "# from a laptop\r\n[other-target.release.words]",
        "\"table/1000\"",
        "split('b')",
    ] {
        assert!(rewritten.contains(kept), "no {kept:?} in {rewritten}");
    }
    bench(&project, "", 0, &[]);

    project.write(BASELINE, &plain.replace(".debug.", ".custom."));
    bench(&project, "", 0, &["has no figures for", "(debug); it has", "(custom)"]);

    for (from, to, cause) in [
        ("allocs = 4\n", "<<<<<<< HEAD\nallocs = 4\n=======\nallocs = 5\n>>>>>>> other\n", "a merge conflict"),
        ("version = 1", "version = 2", "version 2 is from a newer heaptally"),
        ("allocs = 4\n", "alocs = 4\n", "unknown key `alocs`"),
        ("allocs = 4\n", "allocs = -4\n", "expected a whole number"),
        ("bytes = 102\n", "bytes = \"102 bits\"\n", "expected a size"),
        ("bytes = 102\n", "bytes = [9, 1]\n", "a spread is"),
        (
            "bytes = 102\n",
            "bytes =\u{a0}102\n",
            "string values must be quoted, expected literal string (the line has a no-break space)",
        ),
        ("bytes = 102\n", "bytes = \"102\n", "invalid basic string"),
    ] {
        let (damaged, line) = (plain.replace(from, to), plain[..plain.find(from).unwrap()].matches('\n').count() + 1);
        bench(project.write(BASELINE, &damaged), "--accept", 2, &[&format!("{BASELINE}:{line}: {cause}")]);
        assert_eq!(project.read(BASELINE), damaged);
    }
}

#[test]
#[ignore = "takes minutes"]
fn an_unchanged_program_passes_a_hundred_times_under_load() {
    let project = project("steady", "rayon = \"1\"");
    project.write("benches/memory.rs", include_str!("../fixtures/bench_steady.rs"));
    let stop = AtomicBool::new(false);
    let program = project.executable("bench --bench memory");
    let bench = |args: &str| {
        output(std::process::Command::new(&program).arg("--bench").arg(args).current_dir(&project.0).env("CI", "true"))
    };
    println!("{}", bench("--accept").ok().stdout);
    let failures: Vec<Ran> = std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !stop.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let failures = (0..100).map(|_| bench("--tolerance=0")).filter(|ran| !ran.status.success()).collect();
        stop.store(true, Ordering::Relaxed);
        failures
    });
    assert!(failures.is_empty(), "{} failed; the first: {}", failures.len(), failures[0].stdout);
}

#[test]
#[ignore = "needs cargo-nextest, and builds Criterion and divan"]
fn it_works_with_nextest_criterion_and_divan() {
    expect(
        output(&mut project("nextest", "").cargo("nextest run --bench memory --color never")),
        0,
        &["5 tests run: 5 passed"],
    );

    let dependencies = "criterion = { version = \"0.8\", default-features = false }\ndivan = \"0.1\"\n[[bench]]\nname = \"memory\"\nharness = false";
    let project = Project::with_features("harnesses", "\"criterion\"", dependencies);
    let criterion = "heaptally::install!();
        use heaptally::criterion::Memory;
        fn main() {
            for (name, memory) in [(\"bytes\", Memory::bytes()), (\"count\", Memory::allocations())] {
                let mut criterion = criterion::Criterion::default().with_measurement(memory).without_plots().configure_from_args();
                criterion.bench_function(name, |b| b.iter(|| [vec![0_u8; 1024], vec![0_u8; 2048]]));
            }
        }";
    project.write("src/lib.rs", "").write("benches/memory.rs", criterion);
    let quick = "--warm-up-time 0.1 --measurement-time 0.2 --nresamples 2000 --discard-baseline";
    bench(&project, quick, 0, &["[3.0000 KiB 3.0000 KiB 3.0000 KiB]", "[2.0000 allocs 2.0000 allocs 2.0000 allocs]"]);

    let divan = "#[global_allocator]
        static ALLOCATOR: divan::AllocProfiler<heaptally::Tally<std::alloc::System>> = divan::AllocProfiler::new(heaptally::Tally::system());
        #[divan::bench]
        fn kilobyte() -> Vec<u8> { vec![1; 1000] }
        fn main() {
            divan::main();
            let kept = std::hint::black_box(vec![1_u8; 1 << 20]);
            println!(\"{}\", heaptally::snapshot());
        }";
    bench(
        project.write("benches/memory.rs", divan),
        "",
        0,
        &["alloc:", "1 KB", "1.0 MiB in 1 block", "(benches/memory.rs:7)"],
    );
}
