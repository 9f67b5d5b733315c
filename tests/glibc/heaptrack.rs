//! Churn by line, against heaptrack's figures for the same run.

use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::process::Command;

use heaptally::{Sampling, Site};

use crate::common::project::scratch;
use crate::common::{Case, output, program};
use crate::{block, cases};

pub const CASES: &[Case] = cases![
    allocations_and_temporaries_by_line_are_heaptracks => needs("heaptrack"),
    program_churns => helper(),
];

const WORK: std::ops::Range<u32> = line!()..line!() + 28;

/// heaptrack also counts a block as temporary if the next call frees another of the same stack and size. No line here does that.
fn work(random: &mut fastrand::Rng, kept: &mut Vec<Vec<u8>>) {
    drop(black_box(format!("request {}", random.u32(..))));
    let first = block!(random.usize(1..100));
    let second = block!(200);
    if random.bool() {
        drop((first, second))
    } else {
        drop((second, first))
    }
    let mut grown = Vec::new();
    for item in 0..random.u64(..200) {
        grown.push(item);
        if random.u8(..20) == 0 {
            drop(black_box(Box::new(item)));
        }
    }
    kept.push(block!(64 + (random.usize(..2) << 17)));
    let table: HashMap<u64, String> =
        HashMap::from_iter(grown.iter().filter(|it| *it % 9 == 0).map(|&it| (it, "a".repeat(it as usize))));
    drop(black_box(table.clone()));
    let words = Vec::from_iter("a bb ccc dddd e".split(' ').map(str::to_uppercase));
    drop(black_box(words.join("-")));
}

fn program_churns() {
    heaptally::set_sampling(Sampling::All);
    let (mut random, mut kept) = (fastrand::Rng::with_seed(1), Vec::new());
    // A thread's first tracked block has the C library find its stack, which allocates.
    drop(block!(1));
    (0..500).for_each(|_| work(&mut random, &mut kept));
    for site in Site::by_line(heaptally::snapshot().all_sites()) {
        let line = site.location().filter(|it| it.file().unwrap().ends_with("heaptrack.rs")).and_then(|it| it.line());
        line.inspect(|line| {
            println!("line {line} {} {}", site.allocated_blocks().value, site.temporaries().unwrap().value)
        });
    }
}

fn allocations_and_temporaries_by_line_are_heaptracks() {
    let (folder, own) = (scratch("heaptrack-churn"), program("program_churns"));
    let mut heaptrack = Command::new("heaptrack");
    heaptrack.arg("-o").arg(folder.join("run")).arg(own.get_program()).env("TEST_CASE", "program_churns");
    let ours = output(&mut heaptrack).ok().stdout;
    let ours = ours.lines().filter_map(|line| {
        Some(Vec::from_iter(line.strip_prefix("line ")?.split(' ').map(|it| it.parse::<u32>().unwrap())))
    });
    let ours = BTreeMap::from_iter(ours.filter(|row| WORK.contains(&row[0])).map(|row| (row[0], [row[1], row[2]])));

    let (log, mut theirs) =
        (folder.read_dir().unwrap().next().unwrap().unwrap().path(), BTreeMap::<u32, [u32; 2]>::new());
    for (column, options, words) in
        [(0, "-a 1 -T 0", " calls to allocation functions with "), (1, "-a 0 -T 1", " temporary allocations of ")]
    {
        let mut print = Command::new("heaptrack_print");
        print.args(format!("-m 0 -p 0 -n 100000 {options} -f").split(' ')).arg(&log);
        for stack in output(&mut print).ok().stdout.split("\n\n") {
            let count = stack.lines().find_map(|line| line.split_once(words)?.0.parse::<u32>().ok());
            let line = stack.split_once("heaptrack.rs:").and_then(|(_, rest)| rest.lines().next()?.parse().ok());
            count.zip(line).inspect(|&(count, line)| theirs.entry(line).or_default()[column] += count);
        }
    }
    theirs.retain(|line, _| WORK.contains(line));
    assert_eq!(ours, theirs);
    assert!(ours.len() >= 10 && ours.values().filter(|it| 0 < it[1] && it[1] < it[0]).count() >= 3, "{ours:?}");
}
