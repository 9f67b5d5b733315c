//! Decides which blocks to track, by Poisson sampling of bytes, as tcmalloc does.
//!
//! Picture sample points scattered at random along the stream of allocated bytes, on average `rate` bytes apart.
//! A block is picked when a point falls inside it, which happens with probability `p = 1 − exp(−size / rate)`. A
//! picked block has the *weight* `1 / p`: it stands for that many blocks like it, so the expected total is the
//! true one.
//!
//! At the default 512 KiB, a 64-byte block has `p = 0.000122` and weight 8192.5; a 32 KiB block has `p = 0.0606`
//! and weight 16.5. The gaps between points are random because a fixed stride would hit the same line of a
//! periodic loop every time.
//!
//! So a *rate* here is the mean gap in bytes, and a higher rate gives fewer samples.
//!
//! Each tracked block keeps the weight that it was picked with, so the rate may change at any time.

/// Blocks of this size and more are always tracked.
pub(crate) const LARGE: usize = 64 << 10;

/// The rate that picks every block.
pub(crate) const ALL: u64 = 0;
/// The rate that picks only large blocks.
pub(crate) const OFF: u64 = u64::MAX;
pub(crate) const DEFAULT_RATE: u64 = 512 << 10;

pub(super) struct Sampler {
    /// The rate that the current gap was drawn with.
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

    /// Draws the number of bytes until the next sample point.
    pub(super) fn draw_gap(&mut self) -> u64 {
        /// A gap that is never reached, yet small enough to compare as a signed distance when counters wrap.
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

    /// The weight of a block, or `None` if it is not picked. `has_sample_point` says whether a point fell inside
    /// the block.
    pub(super) fn weight(&self, size: usize, has_sample_point: bool) -> Option<f32> {
        match self.rate {
            _ if size >= LARGE => Some(1.0),
            ALL => Some(1.0),
            OFF => None,
            rate => has_sample_point.then(|| (-1.0 / (-(size as f64) / rate as f64).exp_m1()) as f32),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sampler(rate: u64) -> Sampler {
        Sampler { rate, ..Sampler::new(1) }
    }

    #[test]
    fn weights_are_those_in_the_header() {
        let weight = |rate, size, has_point| sampler(rate).weight(size, has_point).map(|it| (it * 10.0).round() / 10.0);
        assert_eq!([weight(DEFAULT_RATE, 64, true), weight(DEFAULT_RATE, 32 << 10, true)], [Some(8192.5), Some(16.5)]);
        assert_eq!([weight(DEFAULT_RATE, 64, false), weight(OFF, LARGE - 1, true)], [None; 2]);
        assert_eq!([weight(ALL, 1, false), weight(OFF, LARGE, false)], [Some(1.0); 2]);
    }

    #[test]
    fn gaps_are_exponential_with_the_rate_as_their_mean() {
        let mut sampler = sampler(1000);
        let gaps: Vec<u64> = (0..100_000).map(|_| sampler.draw_gap()).collect();
        assert!((gaps.iter().sum::<u64>() / 100_000).abs_diff(1000) < 10);
        // e^-2 of them are at least twice the mean.
        assert!(gaps.iter().filter(|&&gap| gap >= 2000).count().abs_diff(13_534) < 400);
    }
}
