//! What `heaptally owners` costs the program and the command, by the number of blocks.
//!
//! ```text
//! cargo bench -p heaptally-cli --bench owners -- [MOST BLOCKS]
//! ```
//!
//! Two copies of this program build each heap. The command asks one, which was started with no variable. The peers take
//! turns with it: a plain `fork` of that copy, and `retainers()` in the other, which tracks every block.

mod common;

use std::collections::HashMap;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

heaptally::install!();

const ROUNDS: usize = 3;
const SHAPES: [&str; 2] = ["map of sessions", "shuffled list"];

struct Session {
    _name: String,
    _history: Vec<String>,
}

struct Link {
    next: Option<Box<Link>>,
    _value: [u64; 3],
}

#[derive(Default)]
struct Store {
    sessions: HashMap<usize, Session>,
    list: Option<Box<Link>>,
}

fn build(shape: &str, blocks: usize) -> Store {
    let mut store = Store::default();
    if shape == SHAPES[0] {
        let event = |seed: usize| "event ".repeat(1 + seed % 50);
        let session = |id: usize| Session { _name: id.to_string(), _history: vec![event(id), event(id / 7)] };
        store.sessions = (0..blocks / 4).map(|id| (id, session(id))).collect();
    } else {
        // Each link leads to a random place, and the next one is not known until it has been read.
        let mut links = Vec::from_iter((0..blocks).map(|_| Box::new(Link { next: None, _value: [0; 3] })));
        fastrand::Rng::with_seed(1).shuffle(&mut links);
        for mut link in links {
            link.next = store.list.take();
            store.list = Some(link);
        }
    }
    store
}

fn fork() -> Duration {
    let start = Instant::now();
    // SAFETY: the child only exits, and `waitpid` takes a null pointer for the status.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit(0);
        }
        let time = start.elapsed();
        libc::waitpid(child, std::ptr::null_mut(), 0);
        time
    }
}

fn scan() -> Duration {
    let start = Instant::now();
    black_box(heaptally::retainers().expect("memory can be read"));
    start.elapsed()
}

/// Builds a heap, and then prints the seconds that each job on standard input takes.
fn serve(shape: &str, blocks: usize) {
    let store = build(shape, blocks);
    // A process answers a request to attach when it next allocates.
    std::thread::spawn(|| {
        loop {
            drop(black_box(Box::new(0_u8)));
            std::thread::sleep(Duration::from_millis(5));
        }
    });
    for job in std::io::stdin().lines().map_while(Result::ok) {
        println!("{}", if job == "fork" { fork() } else { scan() }.as_secs_f64());
    }
    std::mem::forget(black_box(store));
}

struct Program(Child);

impl Program {
    fn start(shape: &str, blocks: usize, retainers: &str) -> Self {
        let mut command = Command::new(std::env::current_exe().expect("a path"));
        command.args(["serve", shape, &blocks.to_string()]).env("HEAPTALLY_RETAINERS", retainers);
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("it starts"))
    }

    fn time(&mut self, job: &str) -> f64 {
        writeln!(self.0.stdin.as_ref().expect("a pipe"), "{job}").expect("it listens");
        let line = BufReader::new(self.0.stdout.as_mut().expect("a pipe")).lines().next();
        line.and_then(|line| line.ok()?.parse().ok()).expect("a number")
    }
}

/// The medians of: the heap's bytes, the pause, a `fork`, the command's seconds and MB, and a scan's seconds.
fn measure(shape: &str, blocks: usize) -> [f64; 6] {
    let [mut asked, mut tracked] = ["off", "on"].map(|retainers| Program::start(shape, blocks, retainers));
    // These wait until both heaps are built.
    black_box((asked.time("fork"), tracked.time("fork")));
    let rounds = [(); ROUNDS].map(|()| {
        let (seconds, megabytes, output) = common::run(&["owners", "--json"], asked.0.id().to_string());
        let answer: serde_json::Value = serde_json::from_str(&output).expect("JSON");
        let number = |value: &serde_json::Value| value.as_f64().expect("a number");
        let first = &answer["owners"][0];
        let is_right = first["name"].as_str().is_some_and(|name| name.starts_with("Store."));
        assert!(is_right && number(&first["blocks"]) >= blocks as f64, "{first}");
        let (bytes, pause) = (number(&answer["bytes"]), number(&answer["pause_seconds"]));
        [bytes, pause, asked.time("fork"), seconds, megabytes, tracked.time("scan")]
    });
    [asked, tracked].into_iter().for_each(|mut program| assert!(program.0.wait().expect("it ends").success()));
    std::array::from_fn(|figure| {
        let mut values = rounds.map(|round| round[figure]);
        values.sort_by(f64::total_cmp);
        values[ROUNDS / 2]
    })
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let number = arguments.iter().find_map(|argument| argument.parse::<usize>().ok());
    match arguments.as_slice() {
        [word, shape, _] if word == "serve" => return serve(shape, number.expect("a number")),
        _ if arguments.iter().any(|argument| argument == "--bench") => {}
        _ => return,
    }
    let [_, _, _, base_seconds, base_megabytes, _] = measure(SHAPES[0], 10_000);
    println!("For 10,000 blocks, the command takes {base_seconds:.2} s and {base_megabytes:.0} MB.\n");
    println!("| Shape | Blocks | Heap | Pause | over `fork` | Command | over `retainers()` | Bytes a block |");
    println!("|---|---:|---:|---:|---:|---:|---:|---:|");
    for shape in SHAPES {
        for blocks in [1_000_000, 10_000_000].into_iter().filter(|&blocks| number.is_none_or(|most| blocks <= most)) {
            let [bytes, pause, fork, seconds, megabytes, scan] = measure(shape, blocks);
            println!(
                "| {shape} | {blocks} | {:.0} MiB | {:.1} ms | {:.2}× | {seconds:.2} s | {:.2}× | {:.0} |",
                bytes / f64::from(1 << 20),
                pause * 1e3,
                pause / fork,
                seconds / scan,
                (megabytes - base_megabytes) * 1e6 / blocks as f64
            );
        }
    }
}
