//! Memory as a [Criterion](::criterion) measurement, in place of time.
//!
//! ```no_run
//! use criterion::{Criterion, criterion_group, criterion_main};
//! use heaptally::criterion::Memory;
//!
//! heaptally::install!();
//!
//! fn join(c: &mut Criterion<Memory>) {
//!     c.bench_function("join/bytes", |b| b.iter(|| ["a", "b"].join(", ")));
//! }
//!
//! criterion_group! {
//!     name = memory;
//!     config = Criterion::default().with_measurement(Memory::bytes()).without_plots();
//!     targets = join
//! }
//! criterion_main!(memory);
//! ```
//!
//! Turn the plots off: they cannot draw samples that are all the same. And
//! Criterion skips a benchmark that measures zero, with a message about time.

use ::criterion::Throughput;
use ::criterion::measurement::{Measurement, ValueFormatter};

use crate::capture::stats;
use crate::scope::assert_installed;

/// Counts what all threads allocate while Criterion's iterations run.
#[derive(Clone, Copy, Debug)]
pub struct Memory(Unit);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Unit {
    Bytes,
    Allocations,
}

impl Memory {
    /// Measures bytes allocated. It panics if heaptally is not the global allocator.
    #[track_caller]
    pub fn bytes() -> Self {
        assert_installed();
        Self(Unit::Bytes)
    }

    /// Measures the number of allocations. It panics if heaptally is not the global allocator.
    #[track_caller]
    pub fn allocations() -> Self {
        assert_installed();
        Self(Unit::Allocations)
    }
}

impl Measurement for Memory {
    type Intermediate = u64;
    type Value = u64;

    fn start(&self) -> u64 {
        if self.0 == Unit::Bytes { stats().bytes_allocated } else { stats().num_allocs }
    }

    fn end(&self, start: u64) -> u64 {
        self.start().wrapping_sub(start)
    }

    fn add(&self, a: &u64, b: &u64) -> u64 {
        a + b
    }

    fn zero(&self) -> u64 {
        0
    }

    fn to_f64(&self, value: &u64) -> f64 {
        *value as f64
    }

    fn formatter(&self) -> &dyn ValueFormatter {
        &self.0
    }
}

impl ValueFormatter for Unit {
    fn scale_values(&self, typical: f64, values: &mut [f64]) -> &'static str {
        if *self == Self::Allocations {
            return "allocs";
        }
        let power = (typical.max(1.0).log2() / 10.0).min(3.0) as i32;
        values.iter_mut().for_each(|value| *value /= 1024_f64.powi(power));
        ["B", "KiB", "MiB", "GiB"][power as usize]
    }

    fn scale_throughputs(&self, _typical: f64, throughput: &Throughput, values: &mut [f64]) -> &'static str {
        let (count, units) = match *throughput {
            Throughput::Bits(bits) => (bits, ["bits/B", "bits/alloc"]),
            Throughput::Bytes(bytes) | Throughput::BytesDecimal(bytes) => (bytes, ["B/B", "B/alloc"]),
            Throughput::Elements(elements) | Throughput::ElementsAndBytes { elements, .. } => {
                (elements, ["elem/B", "elem/alloc"])
            }
        };
        // Criterion treats a higher throughput as better, so report the work done for each byte or allocation.
        values.iter_mut().for_each(|value| *value = count as f64 / *value);
        units[*self as usize]
    }

    fn scale_for_machines(&self, _values: &mut [f64]) -> &'static str {
        ["B", "allocs"][*self as usize]
    }
}
