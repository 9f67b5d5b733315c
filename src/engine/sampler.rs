//! Byte-Poisson sampling.
//!
//! Picture marks scattered at random along the stream of allocated bytes, on
//! average `rate` bytes apart. A block is picked when a mark falls inside it,
//! which happens with probability `p = 1 − exp(−size / rate)`. A picked block
//! stands for `1 / p` blocks like it, so the expected total is the true one.
//!
//! At the default 512 KiB, a 64-byte block has `p = 0.000122` and weight 8192.5;
//! a 32 KiB block has `p = 0.0606` and weight 16.5. The gaps are random because
//! a fixed stride would hit the same line of a periodic loop every time.
//!
//! Each record keeps the weight that it was drawn with, so the rate may change
//! at any time.

/// Blocks of this size and more are always tracked.
pub(crate) const LARGE: usize = 64 << 10;

/// The rate that picks every block.
pub(crate) const ALL: u64 = 0;
/// The rate that picks only large blocks.
pub(crate) const OFF: u64 = u64::MAX;
pub(crate) const DEFAULT_RATE: u64 = 512 << 10;

pub(super) struct Sampler {
    /// The rate of the gap now running.
    pub(super) rate: u64,
    state: u64,
}

impl Sampler {
    pub(super) const fn new(seed: u64) -> Self {
        Self { rate: OFF, state: seed }
    }

    pub(super) fn reseed(&mut self, seed: u64) {
        self.state = seed;
    }

    /// How many bytes lie before the next mark.
    pub(super) fn draw_gap(&mut self) -> u64 {
        /// Small enough to compare as a signed distance when counters wrap.
        const NEVER: u64 = 1 << 62;
        match self.rate {
            ALL | OFF => NEVER,
            rate => {
                // SplitMix64.
                self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
                let mut bits = self.state;
                bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
                bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
                let uniform = ((bits ^ (bits >> 31)) >> 11) as f64 / (1_u64 << 53) as f64;
                ((-(1.0 - uniform).ln() * rate as f64) as u64).min(NEVER)
            }
        }
    }

    /// The weight of a block, or `None` if it is not picked. `marked` says
    /// whether the running gap ended inside it.
    pub(super) fn weight(&self, size: usize, marked: bool) -> Option<f32> {
        match self.rate {
            _ if size >= LARGE => Some(1.0),
            ALL => Some(1.0),
            OFF => None,
            rate => marked.then(|| (-1.0 / (-(size as f64) / rate as f64).exp_m1()) as f32),
        }
    }
}
