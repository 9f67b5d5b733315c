#![doc = include_str!("../README.md")]

#[macro_use]
mod debug;

mod allocator;
mod analysis;
mod capture;
mod check;
#[cfg(all(target_os = "linux", not(miri), feature = "control"))]
pub mod control;
mod engine;
mod error;
pub mod export;
mod model;
mod owners;
mod scope;
mod start;
mod symbols;
mod sys;
pub mod tensor;
pub mod text;
mod watch;

#[cfg(feature = "jemalloc")]
pub use allocator::JemallocBackend;
pub use allocator::{Backend, Held, Tally, is_installed};
pub use analysis::{AgeBin, Diff, Growth, Listing, Outcome, PartVerdict, Report, Suspect, Verdict};
pub use capture::{
    fragmentation, overhead, peak_snapshot, reset_peak, resident, sampling, set_sampling, snapshot, stats, threads,
};
#[cfg(feature = "bench")]
pub use check::bench::{self, Bench};
#[cfg(feature = "criterion")]
pub use check::criterion;
pub use check::{Leak, Steady, assert_steady, assert_steady_async};
pub use engine::{Counters, Source};
#[cfg(feature = "macros")]
pub use heaptally_macros::test;
pub use model::{
    Buffer, DeviceTotal, Estimate, Fragmentation, Histogram, Member, Overhead, Part, Resident, Sampling, Site,
    Snapshot, Stats, TagTotal, TensorInfo, ThreadStats,
};
pub use owners::{Chain, Holder, Lost, Owner, Retainers, retainers, track_retainers};
#[cfg(feature = "tracing")]
pub use scope::TagLayer;
pub use scope::{Scope, Usage, allow_leaks, forbid_allocs, measure, measure_future, tag, tag_future};
pub use symbols::{Frame, FrameKind, set_user_crates};
#[cfg(feature = "http")]
pub use watch::http;
#[cfg(feature = "record-lean")]
pub use watch::{Limit, Recorder, RecorderHandle};
pub use watch::{Logger, LoggerHandle, sink};

/// What the macros expand to. Not part of the public interface.
#[doc(hidden)]
pub mod __private {
    pub use std::process::ExitCode;

    pub use crate::allocator::install::{Installed, InstalledWithMalloc, installed, installed_with_malloc};
    pub use crate::allocator::malloc;
    pub use crate::check::{LeakTest, run_leak_test};
}

/// Runs the guides' examples as doctests.
#[cfg(doctest)]
mod guides {
    #[doc = include_str!("../docs/numbers.md")]
    struct Numbers;
    #[doc = include_str!("../docs/logger.md")]
    struct Logger;
    #[doc = include_str!("../docs/leak-tests.md")]
    struct LeakTests;
    #[doc = include_str!("../docs/benchmarks.md")]
    struct Benchmarks;
    #[doc = include_str!("../docs/tensors.md")]
    struct TensorLabels;
    #[doc = include_str!("../docs/formats.md")]
    struct Formats;
    #[doc = include_str!("../docs/production.md")]
    struct Production;
    #[doc = include_str!("../docs/explore.md")]
    struct Exploring;
    #[doc = include_str!("../docs/resident.md")]
    struct ResidentMemory;
    #[doc = include_str!("../docs/malloc.md")]
    struct Malloc;
    #[doc = include_str!("../docs/owners.md")]
    struct Owners;
}
