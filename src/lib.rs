#![doc = include_str!("../README.md")]

mod backend;
mod check;
mod engine;
pub mod export;
#[cfg(test)]
mod honesty;
mod scope;
mod snapshot;
mod start;
mod sys;
mod tally;
pub mod tensor;
mod watch;

pub use backend::{Backend, Held};
#[cfg(feature = "bench")]
pub use check::bench::{self, Bench};
#[cfg(feature = "criterion")]
pub use check::criterion;
pub use check::{Leak, Steady, assert_steady};
#[cfg(feature = "macros")]
pub use heaptally_macros::test;
#[cfg(feature = "tracing")]
pub use scope::TagLayer;
pub use scope::{Scope, Usage, allow_leaks, forbid_allocs, measure, measure_future, tag, tag_future};
pub use snapshot::retainers::{Chain, Holder, Lost, Owner, Retainers, retainers, track_retainers};
pub use snapshot::{
    AgeBin, Buffer, DeviceTotal, Diff, Estimate, Fragmentation, Frame, Histogram, Listing, Overhead, Report, Sampling,
    Site, Snapshot, Stats, Suspect, TagTotal, TensorInfo, ThreadStats, fragmentation, overhead, peak_snapshot,
    reset_peak, sampling, set_sampling, set_user_crates, snapshot, stats, threads,
};
pub use tally::{Tally, is_installed};
#[cfg(feature = "http")]
pub use watch::http;
#[cfg(feature = "record")]
pub use watch::{Limit, Recorder, RecorderHandle};
pub use watch::{Logger, LoggerHandle, sink};

/// What the macros expand to. Not part of the public interface.
#[doc(hidden)]
pub mod __private {
    pub use std::process::ExitCode;

    pub use crate::check::{LeakTest, run_leak_test};
    pub use crate::tally::{Installed, installed};
}

#[cfg(feature = "record")]
#[doc(hidden)]
pub mod __command;

/// Runs the guides' examples as doctests.
#[cfg(doctest)]
mod guides {
    #[doc = include_str!("../docs/logger.md")]
    struct Logger;
    #[doc = include_str!("../docs/leak-tests.md")]
    struct LeakTests;
    #[doc = include_str!("../docs/benchmarks.md")]
    struct Benchmarks;
    #[doc = include_str!("../docs/tensors.md")]
    struct Tensors;
    #[doc = include_str!("../docs/formats.md")]
    struct Formats;
    #[doc = include_str!("../docs/production.md")]
    struct Production;
    #[doc = include_str!("../docs/retainers.md")]
    struct Retainers;
}
