//! heaptally's own memory while a million distinct stacks come and go. It prints that five times, and then the time for each stack.

use std::hint::black_box;
use std::time::Instant;

use heaptally::export::Symbols;

heaptally::install!();

const STACKS: u32 = 1_000_000;
/// Such a block is tracked in every mode.
const SIZE: usize = 64 << 10;

/// The bits of `path` choose among two lines at each level.
#[inline(never)]
fn descend(depth: u32, path: u32) {
    match (depth, path & 1) {
        (0, _) => drop(black_box(Vec::<u8>::with_capacity(SIZE))),
        (_, 0) => descend(depth - 1, path >> 1),
        _ => _ = black_box((descend(depth - 1, black_box(path >> 1)), path)),
    }
    black_box(depth);
}

fn main() {
    let start = Instant::now();
    for path in 1..=STACKS {
        descend(40, path);
        if path % (STACKS / 5) == 0 {
            println!("{:.1}", heaptally::overhead().own_bytes as f64 / f64::from(1 << 20));
        }
    }
    println!("{}", start.elapsed().as_nanos() / u128::from(STACKS));

    let profile = heaptally::snapshot().profile(Symbols::Resolve);
    let is_descend = |frame: &heaptally::Frame| frame.function().is_some_and(|name| name.ends_with("descend"));
    let samples = profile.samples().iter().filter(|sample| sample.frames().iter().any(is_descend));
    assert_eq!(samples.map(|sample| sample.allocated_blocks().value).sum::<f64>(), f64::from(STACKS));
}
