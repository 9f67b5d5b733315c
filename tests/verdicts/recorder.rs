//! Writes the recording that a simulated program would leave.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use crate::model::Program;

/// Which recorder to imitate.
#[derive(Clone, Copy, PartialEq)]
pub enum Release {
    /// It took snapshots half as often, and kept no lifetimes by stack.
    First,
    Current,
}

/// The clock's reading when the program starts.
const STARTED_NS: f64 = 1e12;

struct Run<'a> {
    program: &'a Program,
    seconds: f64,
    release: Release,
    /// Each change of the heap: its time, the live bytes, and the peak so far.
    totals: Vec<(f64, f64, f64)>,
}

pub fn record(program: &Program, seconds: f64, release: Release, exits: bool, folder: &Path) {
    let mut changes: Vec<(f64, f64)> =
        program.lots.iter().flat_map(|it| [(it.born, it.bytes), (it.freed, -it.bytes)]).collect();
    changes.retain(|change| change.0 <= 1.0);
    changes.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let mut totals = vec![(-1.0, 0.0, 0.0_f64)];
    for (time, bytes) in changes {
        let (_, live, peak) = totals[totals.len() - 1];
        totals.push((time, live + bytes, peak.max(live + bytes)));
    }
    let run = Run { program, seconds, release, totals };

    let share = if release == Release::First { 4.0 } else { 8.0 };
    let snapshots = run.schedule(40, |age| (age / share).clamp(0.1, 10.0));
    let mut points = [
        run.schedule(300, |age| (age / 100.0).clamp(0.02, 1.0)),
        snapshots.clone(),
        Vec::from_iter(exits.then_some(1.0)),
    ]
    .concat();
    points.sort_by(f64::total_cmp);

    fs::create_dir_all(folder).unwrap();
    let write = |name: String, text: String| fs::write(folder.join(name), text).unwrap();
    for (number, &time) in snapshots.iter().enumerate() {
        write(format!("{number:06}-periodic.json"), run.snapshot(time, time));
    }
    let end = if exits { 1.0 } else { snapshots[snapshots.len() - 1] };
    if exits {
        write(format!("{:06}-exit.json", snapshots.len()), run.snapshot(1.0, 1.0));
    }
    let peak = run.totals.iter().find(|total| total.1 >= run.total(end).2).unwrap();
    write("peak.json".into(), run.snapshot(peak.0 + 2e-7, end));
    write("series.jsonl".into(), run.series(&points));
}

impl Run<'_> {
    /// The times of what is written at gaps that depend on the run's age. If they are too many, the recorder's thinning
    /// leaves gaps that grow with the square root of the time until the end.
    fn schedule(&self, most: u32, gap: impl Fn(f64) -> f64) -> Vec<f64> {
        let ages = std::iter::successors(Some(0.0), |age| Some(age + gap(*age)));
        let all: Vec<f64> = ages.map(|age| age / self.seconds).take_while(|&time| time < 0.9998).collect();
        if all.len() <= most as usize {
            return all;
        }
        let ideal = |index: u32| 1.0 - (1.0 - f64::from(index) / f64::from(most - 1)).powi(2);
        let mut kept: Vec<f64> =
            (0..most).map(|index| all[all.partition_point(|&it| it <= ideal(index)) - 1]).collect();
        kept.dedup();
        kept
    }

    fn total(&self, time: f64) -> (f64, f64, f64) {
        self.totals[self.totals.partition_point(|total| total.0 <= time) - 1]
    }

    fn nanos(&self, time: f64) -> u64 {
        (STARTED_NS + time * self.seconds * 1e9) as u64
    }

    fn series(&self, times: &[f64]) -> String {
        let mut text = format!(
            r#"{{"format":"heaptally-recording","version":1,"program":"app","pid":1,"started_unix_ms":0,"started_clock_ns":{}}}"#,
            self.nanos(0.0)
        );
        for &time in times {
            let (ms, (_, live, peak)) = ((time * self.seconds * 1e3) as u64, self.total(time));
            write!(text, "\n{{\"ms\":{ms},\"live\":{live},\"blocks\":1,\"peak\":{peak},\"allocs\":1,\"allocated\":1}}")
                .unwrap();
        }
        text + "\n"
    }

    /// The heap at `time`, as written at `now`. They differ for the peak.
    fn snapshot(&self, time: f64, now: f64) -> String {
        let (mut buffers, mut lives) = (Vec::new(), vec![0.0_f64; self.program.stacks.len()]);
        for (address, it) in self.program.samples.iter().enumerate() {
            if it.freed <= now && self.release == Release::Current {
                lives[it.stack] = lives[it.stack].max(it.freed - it.born);
            }
            if it.born <= time && time < it.freed {
                let (size, born, weight, stack) = (it.size, self.nanos(it.born), it.weight as f32, it.stack);
                buffers.push(format!(
                    r#"{{"address":{address},"size":{size},"born_ns":{born},"weight":{weight},"thread":1,"stack":{stack}}}"#
                ));
            }
        }
        let (mut frames, mut stacks) = (Vec::new(), Vec::new());
        for (stack, life) in self.program.stacks.iter().zip(lives) {
            let mut call = |frame| {
                frames.iter().position(|known| *known == frame).unwrap_or_else(|| (frames.len(), frames.push(frame)).0)
            };
            let calls: Vec<usize> = stack.iter().chain(&[("main", 1000)]).map(|frame| call(*frame)).collect();
            stacks.push(format!(r#"{{"calls":{calls:?},"longest_life_ns":{}}}"#, (life * self.seconds * 1e9) as u64));
        }
        let call = |(address, (function, line)): (usize, &(&str, u32))| {
            format!(
                r#"{{"address":{address},"frames":[{{"function":"app::{function}","file":"/app/src/{function}.rs","line":{line}}}]}}"#
            )
        };
        let calls: Vec<String> = frames.iter().enumerate().map(call).collect();
        let (clock, at_peak, live, peak) = (self.nanos(time), time != now, self.total(time).1, self.total(now).2);
        format!(
            r#"{{"format":"heaptally-snapshot","version":1,"unix_ms":0,"clock_ns":{clock},"installed":true,
            "at_peak":{at_peak},"bytes_in_use":{live},"sampling":{{"every":524288}},
            "stats":{{"num_allocs":1,"num_frees":0,"num_reallocs":0,"bytes_allocated":1,"bytes_in_use":{live},
            "blocks_in_use":1,"peak_bytes_in_use":{peak},"largest_alloc_size":1}},
            "overhead":{{"own_bytes":0,"symbol_bytes":0,"dropped_blocks":0,"dropped_stacks":0,"dropped_tags":0}},
            "home":{{"file":"src/main.rs","package":"/app/","workspace":"/app/"}},"crates":{{"home":"app","named":[]}},
            "threads":[],"devices":[],"sizes":[],"lifetimes_ns":[[1,1]],"modules":[],"tags":[],"tensors":[],
            "external":[],"handles":[],"calls":[{}],"stacks":[{}],"buffers":[{}]}}"#,
            calls.join(","),
            stacks.join(","),
            buffers.join(",")
        )
    }
}
