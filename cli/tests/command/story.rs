//! A program whose run has all that can be explored: a leak with an owner, churn, a spike, and a higher peak after it.

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use heaptally::export::recording::Recording;
use heaptally::tensor::{self, External};
use heaptally::{Limit, Recorder};

use crate::common::project::{line_of, scratch};
use crate::common::{Case, Killed, eventually, output, program};
use crate::{block, cases, files, heaptally};

pub const CASES: &[Case] = cases![program_tells_a_story => helper()];

/// A name that would clear a terminal, set its title and ring its bell.
pub const ESCAPES: &str = "\x1b[2J\x1b]0;owned\x07\u{9b}31m\n";

struct Sessions {
    open: Vec<Vec<u8>>,
}

static SESSIONS: Mutex<Sessions> = Mutex::new(Sessions { open: Vec::new() });

/// Such as `story.rs:40`.
pub fn place(marker: &str) -> String {
    format!("story.rs:{}", line_of(include_str!("story.rs"), &format!("// {marker}")))
}

fn serve_a_request(index: usize, on_gpu: &mut Vec<External>) {
    SESSIONS.lock().unwrap().open.push(block!(16 << 10)); // leak
    on_gpu.push(External::new("cuda:0", 1 << 10, "kv")); // on the GPU
    (0..10).for_each(|_| drop(black_box(format!("{index:08}")))); // formats
    let mut reply = String::new();
    (0..8).for_each(|_| reply.push_str(black_box("sixteen letters!"))); // replies
}

/// It ends when its standard input does, and records into the folder `OUT`.
fn program_tells_a_story() {
    heaptally::set_sampling(heaptally::Sampling::All);
    let recorder = Recorder::new(std::env::var("OUT").unwrap()).period(Duration::from_millis(150));
    let recorder = recorder.limit(Limit::Bytes(200 << 20)).start().unwrap();
    let weights = block!(20 << 20); // weights
    tensor::label(&weights, ESCAPES);
    SESSIONS.lock().unwrap().open.reserve(100_000);
    let (started, mut on_gpu) = (Instant::now(), Vec::with_capacity(100_000));
    let mut work_until = |is_done: &dyn Fn() -> bool| {
        // The work keeps pace with the clock, so that a busy machine does not make it uneven.
        eventually("the next part", || {
            (on_gpu.len()..started.elapsed().as_millis() as usize / 5)
                .for_each(|index| serve_a_request(index, &mut on_gpu));
            is_done()
        });
    };
    let has = |ending: &str, count: usize| {
        files(recorder.path()).iter().filter(|it| it.to_str().unwrap().ends_with(ending)).count() >= count
    };
    work_until(&|| has("periodic.json", 4));
    let spike = block!(96 << 20); // spike
    recorder.dump().unwrap();
    drop(spike);
    work_until(&|| has("periodic.json", 8));
    let peak = block!(256 << 20); // peak
    work_until(&|| has("limit.json", 1));
    drop(peak);
    work_until(&|| has("periodic.json", 16));
    println!("ready");
    let input = std::thread::spawn(|| std::io::copy(&mut std::io::stdin(), &mut std::io::sink()));
    work_until(&|| input.is_finished());
    recorder.finish();
}

/// Starts the program, and returns it with its recording's folder once it is past its peak.
pub fn start(test: &str) -> (Killed, PathBuf) {
    let folder = scratch(test);
    let mut command: Command = program("program_tells_a_story");
    let process = crate::recorder::ready(command.env("OUT", &folder).stdin(Stdio::piped()).stderr(Stdio::null()));
    (process, files(&folder).remove(0))
}

/// The folder of a whole run.
pub fn record(test: &str, with_owners: bool) -> PathBuf {
    let (mut process, folder) = start(test);
    if with_owners {
        output(&mut heaptally("owners", &[&folder])).ok();
    }
    drop(process.0.stdin.take());
    assert!(process.0.wait().unwrap().success());
    folder
}

/// The time of the snapshot that has the spike.
pub fn time_of_spike(folder: &Path) -> Duration {
    let recording = Recording::open(folder).unwrap();
    recording.time_of_file(recording.snapshots.iter().find(|it| it.reason.name() == "request").unwrap()).unwrap()
}
