//! Families of programs whose truth is known. A stack that leaks has a function named `guilty`.
//!
//! A leak gains 20 to 300 MiB over the run. A healthy program has levelled off by half of the run, or by 40% if it
//! has a container, whose next doubling cannot be missed any sooner.

use std::f64::consts::TAU;

use crate::model::{KIB, MIB, NEVER, Program, SHUTDOWN};

pub struct Family {
    pub name: &'static str,
    pub leaks: bool,
    /// Whether the thresholds were chosen without looking at this family.
    pub is_held_out: bool,
    /// Takes the size of the leak or of the cache.
    pub build: fn(&mut Program, f64),
}

macro_rules! families {
    ($($leaks:literal, $is_held_out:literal: $($name:ident)*;)*) => {
        &[$($(Family { name: stringify!($name), leaks: $leaks, is_held_out: $is_held_out, build: $name },)*)*]
    };
}

pub const FAMILIES: &[Family] = families![
    true, false: steady saw_same saw_beside bursts vec_doubling vec_copying map_rehash many_paths many_lines helper late big_heap owned;
    false, false: warm_up warm_up_random lru sawtooth batch queue lru_on_many_lines;
    true, true: daily_cycle backlog lost_sessions cache_entries many_functions;
    false, true: random_eviction sessions_in_many_functions cache_with_map reused_buffer;
];

const ALWAYS: (f64, f64) = (0.0, 1.0);

/// What every program does besides: start-up data, requests in flight, a large temporary, and a small sawtooth.
pub fn background(program: &mut Program) {
    let stacks = [("load", 1), ("request", 2), ("temporary", 3), ("flush", 4)].map(|frame| program.stack(&[frame]));
    let (base, loaded) = (program.about(KIB, 100.0 * MIB), program.about(1e-4, 0.05));
    program.flow(&stacks[..1], base, (0.0, loaded), 50.0, &|_, _| NEVER);
    let (in_flight, life) = (program.about(10.0 * KIB, 8.0 * MIB), program.about(0.003, 0.05));
    program.flow(&stacks[1..2], in_flight / life, ALWAYS, 20.0 / life, &|it, born| born + it.exponential(life));
    let largest = program.about(100.0 * KIB, 20.0 * MIB);
    for turn in 0..200 {
        let (size, born) = (program.between(0.1, 1.0) * largest, f64::from(turn) / 200.0);
        program.allocate(stacks[2], size.round(), size.round(), born, born + 0.004);
    }
    let (height, period) = (program.about(10.0 * KIB, 10.0 * MIB), program.about(0.02, 0.3));
    teeth(program, stacks[3], height, period);
}

fn teeth(program: &mut Program, stack: usize, height: f64, period: f64) {
    let freed = |_: &mut Program, born: f64| ((born / period).ceil() * period).min(SHUTDOWN);
    program.flow(&[stack], height / period, ALWAYS, 60.0 / period, &freed);
}

fn evicting(program: &mut Program, stacks: &[usize], bytes: f64, life: f64) {
    program.flow(stacks, bytes / life, ALWAYS, 400.0 / life, &|_, born| born + life);
}

fn leak(program: &mut Program, stacks: &[usize], bytes: f64) {
    program.flow(stacks, bytes, ALWAYS, 2000.0, &|_, _| NEVER);
}

fn guilty(program: &mut Program) -> usize {
    program.stack(&[("guilty", 10)])
}

fn innocent(program: &mut Program) -> usize {
    program.stack(&[("cache", 20)])
}

fn steady(program: &mut Program, bytes: f64) {
    let stack = guilty(program);
    leak(program, &[stack], bytes);
}

fn leak_and_teeth(program: &mut Program, bytes: f64, leaking: usize, other: usize) {
    leak(program, &[leaking], bytes);
    let (height, period) = (bytes * program.about(0.3, 3.0), program.about(0.03, 0.25));
    teeth(program, other, height, period);
}

fn saw_same(program: &mut Program, bytes: f64) {
    let stack = guilty(program);
    leak_and_teeth(program, bytes, stack, stack);
}

fn saw_beside(program: &mut Program, bytes: f64) {
    let (leaking, other) = (guilty(program), innocent(program));
    leak_and_teeth(program, bytes, leaking, other);
}

fn bursts(program: &mut Program, bytes: f64) {
    let (stack, count, size, phase) =
        (guilty(program), program.about(4.0, 40.0).round(), program.block_size(), program.random.f64());
    for burst in 0..count as u32 {
        let born = (f64::from(burst) + 0.8 * phase + program.between(0.0, 0.2)) / count;
        program.allocate(stack, size, bytes / count, born, NEVER);
    }
}

fn vec_doubling(program: &mut Program, bytes: f64) {
    let stack = guilty(program);
    program.container(stack, bytes, 1.0, 0.0, NEVER);
}

/// While `realloc` copies a block, the totals have that block and a snapshot does not.
fn vec_copying(program: &mut Program, bytes: f64) {
    let (first, share) = (program.samples.len(), program.between(0.02, 0.12));
    vec_doubling(program, bytes);
    program.samples[first..].iter_mut().for_each(|sample| sample.freed *= 1.0 - share);
}

fn map_rehash(program: &mut Program, bytes: f64) {
    let (stack, overlap) = (guilty(program), program.about(0.005, 0.15));
    program.container(stack, bytes, 1.0, overlap, NEVER);
}

fn many_paths(program: &mut Program, bytes: f64) {
    let path =
        |path: u32| [("guilty", 10), ("step", 30 + path % 6), ("step", 30 + path / 6 % 6), ("step", 30 + path / 36)];
    let stacks: Vec<usize> = (0..program.random.u32(10..200)).map(|it| program.stack(&path(it))).collect();
    leak(program, &stacks, bytes);
}

fn many_lines(program: &mut Program, bytes: f64) {
    let stacks: Vec<usize> =
        (0..program.random.u32(10..200)).map(|line| program.stack(&[("guilty", 100 + line)])).collect();
    leak(program, &stacks, bytes);
}

fn helper(program: &mut Program, bytes: f64) {
    let [leaking, pool] = ["guilty", "pool"].map(|caller| program.stack(&[("helper", 5), (caller, 10)]));
    leak(program, &[leaking], bytes);
    let (size, life) = (bytes * program.about(0.5, 2.0), program.about(0.05, 0.4));
    evicting(program, &[pool], size, life);
}

fn late(program: &mut Program, bytes: f64) {
    let (stack, from) = (guilty(program), program.between(0.5, 0.8));
    program.flow(&[stack], bytes, (from, 1.0), 1000.0, &|_, _| NEVER);
}

fn big_heap(program: &mut Program, bytes: f64) {
    steady(program, bytes.min(40.0 * MIB));
    let (stack, size, life) = (innocent(program), program.about(200.0, 600.0) * MIB, program.about(0.15, 0.45));
    evicting(program, &[stack], size, life);
}

fn owned(program: &mut Program, bytes: f64) {
    let stack = guilty(program);
    program.flow(&[stack], bytes, ALWAYS, 2000.0, &|_, _| SHUTDOWN);
}

fn warm_up(program: &mut Program, bytes: f64) {
    let (stack, full) = (innocent(program), program.between(0.02, 0.5));
    program.flow(&[stack], bytes, (0.0, full), 1000.0, &|_, _| NEVER);
}

/// It is at least 95% full at half of the run.
fn warm_up_random(program: &mut Program, bytes: f64) {
    let (stack, mean, size) = (innocent(program), program.between(0.02, 0.167), program.block_size());
    for _ in 0..2000 {
        let born = program.exponential(mean);
        program.allocate(stack, size, bytes / 2000.0, born, NEVER);
    }
}

fn lru(program: &mut Program, bytes: f64) {
    let (stack, life) = (innocent(program), program.about(0.05, 0.5));
    evicting(program, &[stack], bytes, life);
}

fn sawtooth(program: &mut Program, bytes: f64) {
    let (stack, period) = (innocent(program), program.about(0.05, 0.5));
    teeth(program, stack, bytes, period);
}

fn batch(program: &mut Program, bytes: f64) {
    let (rows, list, built) = (innocent(program), program.stack(&[("cache", 21)]), program.between(0.2, 0.8));
    let freed = program.between(built, 0.9);
    program.flow(&[rows], bytes, (0.0, built), 1000.0, &|_, _| freed);
    program.container(list, bytes / 100.0, built, 0.0, freed);
}

/// It backs up, and then drains.
fn queue(program: &mut Program, bytes: f64) {
    let (stack, longest) = (innocent(program), program.between(0.2, 0.55));
    let empty = program.between(longest + 0.1, 0.9);
    program.flow(&[stack], bytes, (0.0, longest), 1000.0, &|_, born| longest + born / longest * (empty - longest));
}

/// The leak follows the traffic, which falls to as little as a fifth of its peak.
fn daily_cycle(program: &mut Program, bytes: f64) {
    let (stack, size) = (guilty(program), program.block_size());
    let (days, phase, swing) = (program.about(1.0, 10.0), program.between(0.0, TAU), program.between(0.2, 0.67));
    for born in (0..2000).map(|lot| f64::from(lot) / 2000.0) {
        program.allocate(stack, size, bytes / 2000.0 * (1.0 + swing * (TAU * days * born + phase).sin()), born, NEVER);
    }
}

/// A queue whose consumer is too slow. Every block is freed in its turn.
fn backlog(program: &mut Program, bytes: f64) {
    let (stack, served) = (guilty(program), program.between(0.2, 0.8));
    program.flow(&[stack], bytes / (1.0 - served), ALWAYS, 4000.0, &|_, born| born / served);
}

/// Most sessions end after a random time, and some never do.
fn lost_sessions(program: &mut Program, bytes: f64) {
    let (stack, lost, life) = (guilty(program), program.about(0.03, 0.5), program.about(0.002, 0.05));
    let freed = |it: &mut Program, born: f64| if it.random.f64() < lost { NEVER } else { born + it.exponential(life) };
    program.flow(&[stack], bytes / lost, ALWAYS, 1000.0 / lost, &freed);
}

/// Each entry is four blocks that one function builds, and its caller puts into a map.
fn cache_entries(program: &mut Program, bytes: f64) {
    let stacks: Vec<usize> = (0..4).map(|line| program.stack(&[("build", 40 + line), ("guilty", 10)])).collect();
    leak(program, &stacks, 0.9 * bytes);
    let map = program.stack(&[("guilty", 11)]);
    program.container(map, 0.1 * bytes, 1.0, 0.02, NEVER);
}

fn many_functions(program: &mut Program, bytes: f64) {
    let function = |index: u32| [(&*format!("part{index}").leak(), 200 + index), ("guilty", 500 + index)];
    let stacks: Vec<usize> = (0..program.random.u32(10..100)).map(|it| program.stack(&function(it))).collect();
    leak(program, &stacks, bytes);
}

fn random_eviction(program: &mut Program, bytes: f64) {
    let (stack, life) = (innocent(program), program.about(0.05, 0.167));
    program.flow(&[stack], bytes / life, ALWAYS, 1000.0 / life, &|it, born| born + it.exponential(life));
}

fn lru_on_many_lines(program: &mut Program, bytes: f64) {
    let stacks: Vec<usize> =
        (0..program.random.u32(10..200)).map(|line| program.stack(&[("cache", 100 + line)])).collect();
    let life = program.about(0.05, 0.5);
    evicting(program, &stacks, bytes, life);
}

/// Each session lives for between a half and the whole of a timeout.
fn sessions_in_many_functions(program: &mut Program, bytes: f64) {
    let function = |index: u32| [(&*format!("part{index}").leak(), 200 + index), ("cache", 500 + index)];
    let stacks: Vec<usize> = (0..program.random.u32(5..100)).map(|it| program.stack(&function(it))).collect();
    let timeout = program.about(0.05, 0.5);
    let freed = |it: &mut Program, born: f64| born + it.between(0.5, 1.0) * timeout;
    program.flow(&stacks, bytes / (0.75 * timeout), ALWAYS, 1000.0 / timeout, &freed);
}

fn cache_with_map(program: &mut Program, bytes: f64) {
    let (values, map, full) = (innocent(program), program.stack(&[("cache", 21)]), program.between(0.05, 0.4));
    program.flow(&[values], bytes, (0.0, full), 1000.0, &|_, _| NEVER);
    let share = program.about(0.02, 1.0);
    program.container(map, share * bytes, full, 0.02, NEVER);
}

/// One buffer doubles whenever a request does not fit. Large requests are rare, but the largest comes in time.
fn reused_buffer(program: &mut Program, bytes: f64) {
    let (stack, mut size, mut born) = (innocent(program), 64.0 * KIB, 0.0);
    for request in 1..=400 {
        let (needed, time) = (bytes * program.random.f64().powi(30) / 4.0, f64::from(request) / 1000.0);
        if needed > size {
            program.allocate(stack, size, size, born, time);
            (size, born) = (needed.max(2.0 * size).round(), time);
        }
    }
    program.allocate(stack, size, size, born, NEVER);
}
