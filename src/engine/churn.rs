//! What becomes of a stack's blocks: how long they live, how many are temporary, and how often they are reallocated.
//!
//! All of it is learned on the cold path, from blocks that are tracked anyway, and each event counts with its block's
//! weight. A `realloc` is a free of the old block and an allocation of the new one.
//!
//! This code runs inside the allocator and must not unwind.

use std::ops::AddAssign;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use allocator_api2::boxed::Box;

use super::amount::{Amount, AtomicSums, Sum};
use super::arena::Arena;
use super::link::{self, Link};

/// Sizes are put in classes by their power of two. The last class takes all from 256 GiB on.
const CLASSES: usize = 40;
/// A buffer's usual size is one that this share of the stack's buffers do not outgrow.
const USUAL_SHARE: f64 = 0.75;

/// A reading of one stack's counters, or a sum of readings.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Churn {
    /// The freed blocks, with their lifetimes in nanoseconds in place of bytes.
    pub(crate) lives: Amount,
    /// The covariance of the two sums in `lives`.
    pub(crate) lives_covariance: f64,
    pub(crate) temporaries: Sum,
    /// The calls to `realloc`, and the bytes that they copied.
    pub(crate) reallocs: Amount,
    /// The size that reallocated blocks usually end at, or zero.
    pub(crate) usual_size: u64,
}

impl Churn {
    /// Adding this subtracts an earlier reading.
    pub(crate) fn cancelled(self) -> Self {
        let temporaries = Sum { value: -self.temporaries.value, variance: -self.temporaries.variance };
        let (lives, reallocs) = (self.lives.cancelled(), self.reallocs.cancelled());
        Self { lives, lives_covariance: -self.lives_covariance, temporaries, reallocs, usual_size: 0 }
    }
}

impl AddAssign for Churn {
    fn add_assign(&mut self, other: Self) {
        if other.usual_size > 0 && (self.usual_size == 0 || other.reallocs.blocks.value > self.reallocs.blocks.value) {
            self.usual_size = other.usual_size;
        }
        self.lives += other.lives;
        self.lives_covariance += other.lives_covariance;
        self.temporaries += other.temporaries;
        self.reallocs += other.reallocs;
    }
}

pub(crate) struct ChurnCounters {
    lives: AtomicSums<4>,
    lives_covariance: AtomicSums<1>,
    temporaries: AtomicSums<2>,
    /// Empty until the stack is seen to call `realloc`, which few do.
    regrowth: Link<Regrowth>,
}

struct Regrowth {
    reallocs: AtomicSums<4>,
    /// For each size class: the blocks that were not reallocated again, and the largest size that any had.
    ends: [(AtomicSums<1>, AtomicU64); CLASSES],
}

impl ChurnCounters {
    pub(super) const fn new() -> Self {
        Self {
            lives: AtomicSums::new(),
            lives_covariance: AtomicSums::new(),
            temporaries: AtomicSums::new(),
            regrowth: Link::new(),
        }
    }

    #[inline]
    pub(super) fn count_free(&self, nanos: u64, weight: f64, is_temporary: bool) {
        let life = Amount::sample(nanos as f64, weight);
        self.lives.add(life.to_array());
        self.lives_covariance.add([life.blocks.variance * nanos as f64]);
        if is_temporary {
            self.temporaries.add([life.blocks.value, life.blocks.variance]);
        }
    }

    pub(super) fn count_realloc(&self, copied: usize, weight: f64) {
        if let Some(regrowth) = self.regrowth.get().or_else(|| self.add_regrowth()) {
            regrowth.reallocs.add(Amount::sample(copied as f64, weight).to_array());
        }
    }

    #[cold]
    fn add_regrowth(&self) -> Option<&'static Regrowth> {
        link::charge(size_of::<Regrowth>())?;
        let ends = [const { (AtomicSums::new(), AtomicU64::new(0)) }; CLASSES];
        self.regrowth.publish(Box::try_new_in(Regrowth { reallocs: AtomicSums::new(), ends }, Arena).ok()?)
    }

    /// Counts a block as its buffer's last. If it is reallocated after all, a negative `weight` takes that back. Returns
    /// false, and counts nothing, unless the stack has been seen to call `realloc`.
    #[inline]
    pub(super) fn count_end(&self, size: usize, weight: f64) -> bool {
        let Some(regrowth) = self.regrowth.get() else { return false };
        let class = (usize::BITS - size.saturating_sub(1).leading_zeros()) as usize;
        let (blocks, largest) = &regrowth.ends[class.min(CLASSES - 1)];
        blocks.add([weight]);
        largest.fetch_max(size as u64, Relaxed);
        true
    }

    pub(crate) fn read(&self) -> Churn {
        let ([lives_covariance], [value, variance]) = (self.lives_covariance.read(), self.temporaries.read());
        let (lives, regrowth) = (Amount::from_array(self.lives.read()), self.regrowth.get());
        Churn {
            lives,
            lives_covariance,
            temporaries: Sum { value, variance },
            reallocs: regrowth.map(|it| Amount::from_array(it.reallocs.read())).unwrap_or_default(),
            usual_size: regrowth.map_or(0, Regrowth::usual_size),
        }
    }
}

impl Regrowth {
    fn usual_size(&self) -> u64 {
        let ends = || self.ends.iter().map(|(blocks, largest)| (blocks.read()[0], largest)).filter(|it| it.0 >= 0.5);
        let mut rest = USUAL_SHARE * ends().map(|(blocks, _)| blocks).sum::<f64>();
        let usual = ends().find(|(blocks, _)| {
            rest -= blocks;
            rest <= 0.0
        });
        usual.map_or(0, |(_, largest)| largest.load(Relaxed))
    }
}
