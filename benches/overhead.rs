//! What heaptally and its peers cost, as ratios to bare mimalloc, or for C's calls to bare glibc, in one interleaved run.
//!
//! ```text
//! cargo bench --bench overhead -- [--rounds N] [--only-us] [--instructions] [WORKLOAD...] [stalls] [stacks]
//! ```
//!
//! Each allocator is a program in `benches/peers`. A round starts them all on one
//! workload, and they take turns at batches of a few milliseconds, so that a
//! noisy machine slows them alike. A figure is the median of the ratios to
//! the bare allocator's batch of the same turn. `--instructions` counts with callgrind instead.

#[path = "shared/turns.rs"]
mod turns;

use std::path::{Path, PathBuf};
use std::process::Command;

use turns::{Running, median};

const TURNS: usize = 20;

const WORKLOADS: [&str; 9] =
    ["pairs", "mixed", "mixed-2-threads", "remote-free", "serde_json", "regex", "btree", "parser", "tokio"];

const C_WORKLOADS: [&str; 4] = ["c-pairs", "c-mixed", "sqlite", "sqlite-uncached"];

struct Peer {
    name: &'static str,
    program: &'static str,
    variables: &'static [(&'static str, &'static str)],
    /// Takes one turn a round, as it takes a hundred times as long.
    slow: bool,
}

const fn peer(name: &'static str, program: &'static str) -> Peer {
    Peer { name, program, variables: &[], slow: false }
}

/// Debian's heaptrack, without the processes that resolve and compress what it writes. That favours it.
const HEAPTRACK: &[(&str, &str)] =
    &[("LD_PRELOAD", "/usr/lib/heaptrack/libheaptrack_preload.so"), ("DUMP_HEAPTRACK_OUTPUT", "heaptrack.out")];

const PEERS: [Peer; 13] = [
    peer("mimalloc", "mimalloc"),
    peer("heaptally", "tally"),
    Peer { variables: &[("HEAPTALLY_SAMPLE", "all")], ..peer("heaptally, Sampling::All", "tally") },
    Peer { variables: &[("HEAPTALLY_OUT", "recordings")], ..peer("heaptally, recording", "tally") },
    Peer { variables: &[("MIMALLOC_PURGE_DELAY", "0")], ..peer("heaptally, no purge delay", "tally") },
    peer("system allocator", "system"),
    peer("cap over mimalloc", "cap"),
    peer("stats_alloc over mimalloc", "stats_alloc"),
    Peer { variables: &[("_RJEM_MALLOC_CONF", "prof:true")], ..peer("jemalloc, profiling", "jemalloc") },
    peer("mimalloc, profiling", "mimalloc_profiler"),
    peer("heapscope over mimalloc", "../frame-pointers/release/heapscope"),
    Peer { variables: HEAPTRACK, ..peer("heaptrack", "system") },
    Peer { slow: true, ..peer("dhat", "dhat") },
];

const C_PEERS: [Peer; 4] = [
    peer("glibc", "system"),
    peer("heaptally", "tally_malloc"),
    Peer { variables: &[("HEAPTALLY_SAMPLE", "all")], ..peer("heaptally, Sampling::All", "tally_malloc") },
    Peer { variables: HEAPTRACK, slow: true, ..peer("heaptrack", "system") },
];

struct Programs(PathBuf);

impl Programs {
    fn build(with_others: bool) -> Self {
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers");
        let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/Cargo.toml");
        let build = |target: &Path, options: &str, flags: Option<&str>| {
            let mut cargo = Command::new(env!("CARGO"));
            cargo.args(["build", "--release", "--manifest-path", manifest, "--target-dir"]).arg(target);
            cargo.args(options.split_whitespace()).envs(flags.map(|flags| ("RUSTFLAGS", flags)));
            assert!(cargo.status().expect("cargo runs").success(), "the peers did not build");
        };
        build(&target, if with_others { "" } else { "--no-default-features" }, None);
        if with_others {
            let options = "--bin heapscope --no-default-features --features heapscope --ignore-rust-version";
            build(&target.join("frame-pointers"), options, Some("-C force-frame-pointers=yes"));
        }
        let _ = std::fs::remove_dir_all(target.join("release/recordings"));
        Self(target.join("release"))
    }

    fn start(&self, peer: &Peer, workload: &str, live_mib: usize) -> Running {
        let mut command = Command::new(self.0.join(peer.program));
        command
            .args(["time", workload, &live_mib.to_string()])
            .envs(peer.variables.iter().copied())
            .current_dir(&self.0);
        Running::start(&mut command)
    }

    fn run_stalls(&self) {
        for program in ["stall", "stall_recording"] {
            println!();
            // Without huge pages, the page tables are the longest to read.
            let status =
                Command::new(self.0.join(program)).env("MIMALLOC_ALLOW_THP", "0").current_dir(&self.0).status();
            assert!(status.expect("it starts").success());
        }
    }

    fn run_stacks(&self) {
        let columns = ["200,000", "400,000", "600,000", "800,000", "1,000,000", "ns a stack"];
        header("own MiB after this many stacks", &columns);
        for peer in &PEERS[1..3] {
            let output =
                Command::new(self.0.join("stacks")).envs(peer.variables.iter().copied()).output().expect("it starts");
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            row(peer.name, String::from_utf8_lossy(&output.stdout).split_whitespace().map(str::to_owned));
        }
    }

    /// Instructions an operation: the difference between a long run and a short one.
    fn instructions(&self, peer: &Peer, workload: &str) -> f64 {
        let number = |bytes: &[u8], after: &str| -> Option<f64> {
            String::from_utf8_lossy(bytes).split_once(after)?.1.split_whitespace().next()?.parse().ok()
        };
        let [short, long] = ["10", "30"].map(|batches| {
            let mut command = Command::new("valgrind");
            command.args(["--tool=callgrind", "--callgrind-out-file=callgrind.out"]).arg(self.0.join(peer.program));
            let output = command
                .args(["count", workload, batches])
                .envs(peer.variables.iter().copied())
                .current_dir(&self.0)
                .output()
                .expect("valgrind is installed");
            number(&output.stderr, "Collected :").zip(number(&output.stdout, "")).expect("callgrind prints its total")
        });
        (long.0 - short.0) / (long.1 - short.1)
    }
}

fn row(name: &str, cells: impl IntoIterator<Item = String>) {
    println!("| {name:<26} |{}", cells.into_iter().map(|cell| format!(" {cell:>15} |")).collect::<String>());
}

fn header(title: &str, columns: &[&str]) {
    println!();
    row(title, columns.iter().map(ToString::to_string));
    row("---", columns.iter().map(|_| "---:".to_owned()));
}

fn ratio(value: f64) -> String {
    format!("{value:.*}×", if value < 10.0 { 2 } else { 0 })
}

fn row_of_ratios(name: &str, ratios: Vec<f64>) {
    let mean = ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64);
    row(name, ratios.into_iter().chain([mean]).map(ratio));
}

fn compare_times(programs: &Programs, peers: &[Peer], workloads: &[&str], rounds: usize) {
    // By workload and peer: each turn's ratio, or for mimalloc its time.
    let mut figures = vec![vec![Vec::new(); peers.len()]; workloads.len()];
    let (mut own_bytes, mut random) = (0.0_f64, fastrand::Rng::with_seed(1));
    for round in 0..rounds {
        eprintln!("round {} of {rounds}", round + 1);
        for (workload, figures) in workloads.iter().zip(&mut figures) {
            let mut running: Vec<Running> = peers.iter().map(|peer| programs.start(peer, workload, 0)).collect();
            for turn in 0..TURNS {
                let mut order: Vec<usize> = (0..peers.len()).filter(|&index| !peers[index].slow || turn == 0).collect();
                random.shuffle(&mut order);
                let mut runs: Vec<(usize, (f64, f64))> =
                    order.into_iter().map(|index| (index, running[index].batch())).collect();
                runs.sort_by_key(|run| run.0);
                let (base, _) = runs[0].1;
                own_bytes = own_bytes.max(runs[1].1.1);
                for (index, (time, _)) in runs {
                    figures[index].push(if index == 0 { time } else { time / base });
                }
            }
        }
    }
    header("time", &[workloads, &["geometric mean"]].concat());
    row(
        &format!("{}, ns", peers[0].name),
        figures.iter().map(|figures| format!("{:.1}", median(figures[0].clone()))).chain([String::new()]),
    );
    for (index, peer) in peers.iter().enumerate().skip(1) {
        row_of_ratios(peer.name, figures.iter().map(|figures| median(figures[index].clone())).collect());
    }
    if peers.len() == PEERS.len() {
        let speed_up = |figures: &Vec<Vec<f64>>| median(figures[PEERS.len() - 1].clone()) / median(figures[2].clone());
        row_of_ratios("dhat ÷ Sampling::All", figures.iter().map(speed_up).collect());
    }
    println!("\nheaptally's own memory, at most: {:.2} MiB", own_bytes / f64::from(1 << 20));
}

fn compare_heap_sizes(programs: &Programs, rounds: usize) {
    const LIVE_MIB: [usize; 2] = [10, 8192];
    let mut runs: [Vec<[f64; 3]>; LIVE_MIB.len()] = Default::default();
    for _ in 0..rounds {
        let mut running = LIVE_MIB.map(|live| [0, 1].map(|peer| programs.start(&PEERS[peer], "mixed", live)));
        for _ in 0..5 * TURNS {
            for (pair, runs) in running.iter_mut().zip(&mut runs) {
                let [(base, _), (time, own_bytes)] = pair.each_mut().map(Running::batch);
                runs.push([time, time / base, own_bytes / f64::from(1 << 20)]);
            }
        }
    }
    header("`mixed` on a live heap of", &["heaptally, ns", "over mimalloc", "own MiB", "own MiB allowed"]);
    for (live, runs) in LIVE_MIB.into_iter().zip(runs) {
        let [time, times, own] = [0, 1, 2].map(|column| median(runs.iter().map(|run| run[column]).collect()));
        let allowed = 2.0 + live as f64 / 1000.0;
        row(&format!("{live} MiB"), [format!("{time:.1}"), ratio(times), format!("{own:.2}"), format!("{allowed:.2}")]);
    }
}

fn compare_instructions(programs: &Programs, peers: &[Peer], workloads: &[&str]) {
    let base: Vec<f64> = workloads.iter().map(|workload| programs.instructions(&peers[0], workload)).collect();
    header("instructions", workloads);
    row(peers[0].name, base.iter().map(|count| format!("{count:.0}")));
    for peer in &peers[1..3] {
        row(
            peer.name,
            workloads.iter().zip(&base).map(|(workload, base)| ratio(programs.instructions(peer, workload) / base)),
        );
    }
}

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let has = |flag: &str| args.iter().any(|arg| arg == flag);
    // `cargo test --all-targets` runs this without the flag.
    if !has("--bench") {
        return;
    }
    let rounds = args
        .iter()
        .skip_while(|arg| *arg != "--rounds")
        .nth(1)
        .map_or(7, |text| text.parse().expect("a number of rounds"));
    let is_all =
        !WORKLOADS.iter().chain(&C_WORKLOADS).any(|workload| has(workload)) && !has("stalls") && !has("stacks");
    let has_rust = is_all || WORKLOADS.into_iter().any(has);
    let programs = Programs::build(has_rust && !has("--only-us") && !has("--instructions"));
    // Each table has its workloads, its peers, and how many of those are the base or heaptally.
    for (workloads, peers, ours) in [(&WORKLOADS[..], &PEERS[..], 5), (&C_WORKLOADS, &C_PEERS, 3)] {
        let workloads = Vec::from_iter(workloads.iter().copied().filter(|workload| is_all || has(workload)));
        match () {
            () if workloads.is_empty() => {}
            () if has("--instructions") => compare_instructions(&programs, peers, &workloads),
            () if has("--only-us") => compare_times(&programs, &peers[..ours], &workloads, rounds),
            () if Path::new(HEAPTRACK[0].1).exists() => compare_times(&programs, peers, &workloads, rounds),
            () => panic!("install heaptrack, or pass --only-us"),
        }
    }
    if is_all && !has("--instructions") {
        compare_heap_sizes(&programs, rounds.div_ceil(3));
    }
    if (is_all || has("stacks")) && !has("--instructions") {
        programs.run_stacks();
    }
    if (is_all || has("stalls")) && !has("--instructions") {
        programs.run_stalls();
    }
}
