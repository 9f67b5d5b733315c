//! A simulated program: when its blocks are allocated and freed, and which of them the sampler picks.

use fastrand::Rng;

pub const KIB: f64 = 1024.0;
pub const MIB: f64 = 1024.0 * KIB;
const SAMPLE_GAP: f64 = 512.0 * KIB;
const LARGE: f64 = 64.0 * KIB;

/// Bytes that are allocated together and freed together. Times are shares of the run, which ends at 1.
pub struct Lot {
    pub born: f64,
    pub freed: f64,
    pub bytes: f64,
}

pub struct Sample {
    pub born: f64,
    pub freed: f64,
    pub size: f64,
    pub weight: f64,
    pub stack: usize,
}

/// A function and a line.
pub type Frame = (&'static str, u32);

pub const NEVER: f64 = f64::INFINITY;
/// When a program that cleans up frees what it still holds: just before it exits.
pub const SHUTDOWN: f64 = 0.9999;

pub struct Program {
    pub random: Rng,
    /// Innermost frame first, without `main`.
    pub stacks: Vec<Vec<Frame>>,
    pub lots: Vec<Lot>,
    pub samples: Vec<Sample>,
}

impl Program {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), stacks: Vec::new(), lots: Vec::new(), samples: Vec::new() }
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.random.f64()
    }

    /// As `between`, with each order of magnitude equally likely.
    pub fn about(&mut self, low: f64, high: f64) -> f64 {
        self.between(low.ln(), high.ln()).exp()
    }

    pub fn exponential(&mut self, mean: f64) -> f64 {
        -mean * (1.0 - self.random.f64()).ln()
    }

    pub fn stack(&mut self, frames: &[Frame]) -> usize {
        self.stacks.push(frames.to_vec());
        self.stacks.len() - 1
    }

    /// A size for a line's blocks. One in seven is large enough to be tracked exactly.
    pub fn block_size(&mut self) -> f64 {
        self.about(32.0, 256.0 * KIB).round()
    }

    /// Allocates about `bytes` in blocks of `size`, and samples them as the engine does.
    pub fn allocate(&mut self, stack: usize, size: f64, bytes: f64, born: f64, freed: f64) {
        let blocks = (bytes / size + self.random.f64()).floor();
        if born >= SHUTDOWN || blocks == 0.0 {
            return;
        }
        self.lots.push(Lot { born, freed, bytes: blocks * size });
        let weight = if size >= LARGE { 1.0 } else { -1.0 / (-size / SAMPLE_GAP).exp_m1() };
        // The index of the next block that is picked.
        let mut next = 0.0;
        loop {
            next += if size >= LARGE { 0.0 } else { (self.exponential(SAMPLE_GAP) / size).floor() };
            if next >= blocks {
                return;
            }
            self.samples.push(Sample { born: born + next / blocks * 1e-7, freed, size, weight, stack });
            next += 1.0;
        }
    }

    /// Allocates `bytes` evenly between two times, in `lots` lots. `freed` gives each one's end from its birth.
    pub fn flow(
        &mut self,
        stacks: &[usize],
        bytes: f64,
        (from, to): (f64, f64),
        lots: f64,
        freed: &dyn Fn(&mut Self, f64) -> f64,
    ) {
        let size = self.block_size();
        for lot in 0..lots as usize {
            let born = from + (to - from) * (lot as f64 + self.random.f64()) / lots;
            let (stack, freed) = (stacks[self.random.usize(..stacks.len())], freed(self, born));
            self.allocate(stack, size, bytes / lots, born, freed);
        }
    }

    /// One block that doubles whenever it is full, and holds `bytes` at time `to`. The old block lives on for a share
    /// `overlap` of its age, as during a rehash.
    pub fn container(&mut self, stack: usize, bytes: f64, to: f64, overlap: f64, freed: f64) {
        let mut size = self.between(KIB, 2.0 * KIB).round();
        while size / 2.0 < bytes {
            let (born, full) = (to * size / 2.0 / bytes, to * size / bytes);
            self.allocate(stack, size, size, born, if size < bytes { full * (1.0 + overlap) } else { freed });
            size *= 2.0;
        }
    }
}
