//! What becomes of a stack's blocks: how long they live, how many are temporary, and how often they are reallocated.
//!
//! All of it is learned on the cold path, from blocks that are tracked anyway, and each event counts with its block's
//! weight. A `realloc` is a free of the old block and an allocation of the new one.
//!
//! This code runs inside the allocator and must not unwind.

use std::ops::AddAssign;

use allocator_api2::boxed::Box;

use super::amount::{Amount, Sum};
use super::arena::Arena;

/// Sizes are put in classes by their power of two. The last class takes all from 256 GiB on.
const CLASSES: usize = 40;
/// A buffer's usual size is one that this share of the stack's buffers do not outgrow.
const USUAL_SHARE: f64 = 0.75;

/// A reading of one stack's counters, or a sum of readings.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Churn {
    pub(crate) lives: Lives,
    /// The calls to `realloc`, and the bytes that they copied.
    pub(crate) reallocs: Amount,
    /// The size that reallocated blocks usually end at, or zero.
    pub(crate) usual_size: u64,
}

impl Churn {
    pub(super) fn new(lives: Lives, regrowth: Option<&Regrowth>) -> Self {
        let (reallocs, usual_size) = regrowth.map(|it| (it.reallocs, it.usual_size())).unwrap_or_default();
        Self { lives, reallocs, usual_size }
    }

    /// Adding this subtracts an earlier reading.
    pub(crate) fn cancelled(self) -> Self {
        let Lives { freed, covariance, temporaries: Sum { value, variance } } = self.lives;
        let temporaries = Sum { value: -value, variance: -variance };
        let lives = Lives { freed: freed.cancelled(), covariance: -covariance, temporaries };
        Self { lives, reallocs: self.reallocs.cancelled(), usual_size: 0 }
    }
}

impl AddAssign for Churn {
    fn add_assign(&mut self, other: Self) {
        if other.usual_size > 0 && (self.usual_size == 0 || other.reallocs.blocks.value > self.reallocs.blocks.value) {
            self.usual_size = other.usual_size;
        }
        self.lives += other.lives;
        self.reallocs += other.reallocs;
    }
}

/// The part of a [`Churn`] that frees add to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Lives {
    /// The freed blocks, with their lifetimes in nanoseconds in place of bytes.
    pub(crate) freed: Amount,
    /// The covariance of the two sums in `freed`.
    pub(crate) covariance: f64,
    pub(crate) temporaries: Sum,
}

impl Lives {
    #[inline]
    pub(super) fn of_block(nanos: u64, weight: f64, is_temporary: bool) -> Self {
        let freed = Amount::sample(nanos as f64, weight);
        let temporaries = if is_temporary { freed.blocks } else { Sum::default() };
        Self { freed, covariance: freed.blocks.variance * nanos as f64, temporaries }
    }
}

impl AddAssign for Lives {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.freed += other.freed;
        self.covariance += other.covariance;
        self.temporaries += other.temporaries;
    }
}

/// The part of a [`Churn`] that calls to `realloc` add to.
pub(crate) struct Regrowth {
    reallocs: Amount,
    /// For each size class: the blocks that were not reallocated again, and the largest size that any had.
    ends: [(f64, u64); CLASSES],
}

impl Regrowth {
    /// Counts a call in `regrowth`, which is first made if there is none.
    pub(super) fn count_realloc(regrowth: &mut Option<Box<Self, Arena>>, copied: usize, weight: f32) {
        if regrowth.is_none() {
            *regrowth = Box::try_new_in(Self { reallocs: Amount::default(), ends: [(0.0, 0); CLASSES] }, Arena).ok();
        }
        regrowth.iter_mut().for_each(|it| it.reallocs += Amount::sample(copied as f64, weight.into()));
    }

    /// Counts a block as its buffer's last. If it is reallocated after all, a negative `weight` takes that back.
    pub(super) fn count_end(&mut self, size: usize, weight: f32) {
        let class = (usize::BITS - size.saturating_sub(1).leading_zeros()) as usize;
        let (blocks, largest) = &mut self.ends[class.min(CLASSES - 1)];
        (*blocks, *largest) = (*blocks + f64::from(weight), (*largest).max(size as u64));
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        self.reallocs += other.reallocs;
        self.ends.iter_mut().zip(&other.ends).for_each(|(own, other)| *own = (own.0 + other.0, own.1.max(other.1)));
    }

    fn usual_size(&self) -> u64 {
        let ends = || self.ends.iter().filter(|(blocks, _)| *blocks >= 0.5);
        let mut rest = USUAL_SHARE * ends().map(|(blocks, _)| blocks).sum::<f64>();
        let usual = ends().find(|(blocks, _)| {
            rest -= blocks;
            rest <= 0.0
        });
        usual.map_or(0, |&(_, largest)| largest)
    }
}
