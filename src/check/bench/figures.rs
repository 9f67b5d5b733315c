//! The four figures of a case, as measured and as stored.

use std::collections::BTreeMap;
use std::fmt;

use crate::text::Bytes;

/// The version of the baseline file's format.
pub(super) const VERSION: i64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Metric {
    Allocs,
    Bytes,
    Peak,
    Retained,
}

/// One value for each [`Metric`], in its order.
pub(super) type PerMetric<T> = [T; 4];

impl Metric {
    pub(super) const ALL: PerMetric<Self> = [Self::Allocs, Self::Bytes, Self::Peak, Self::Retained];

    /// Its key in the baseline.
    pub(super) fn key(self) -> &'static str {
        ["allocs", "bytes", "peak", "retained"][self as usize]
    }

    pub(super) fn title(self) -> &'static str {
        ["allocations", "bytes allocated", "peak", "bytes retained"][self as usize]
    }

    pub(super) fn show(self, value: u64) -> String {
        if self == Self::Allocs { value.to_string() } else { Bytes(value).to_string() }
    }

    pub(super) fn show_spread(self, spread: Spread) -> String {
        match (self.show(spread.low), self.show(spread.high)) {
            (low, high) if low == high => low,
            (low, high) => format!("{low} to {high}"),
        }
    }
}

/// The lowest and the highest of the runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Spread {
    pub(super) low: u64,
    pub(super) high: u64,
}

impl Spread {
    pub(super) fn width(self) -> u64 {
        self.high - self.low
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        self.low <= other.high && other.low <= self.high
    }
}

/// Names a line by its file and its text, which stay the same when it moves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SiteKey {
    pub(super) file: String,
    /// The line's source, or without that its function.
    pub(super) code: String,
}

/// What the baseline holds for one case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Figures {
    pub(super) totals: PerMetric<Spread>,
    pub(super) sites: BTreeMap<SiteKey, PerMetric<u64>>,
}

impl Figures {
    pub(super) fn varies(&self) -> bool {
        self.totals.iter().any(|spread| spread.width() > 0)
    }
}

/// The target and build profile, whose figures are kept apart from others'.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Build {
    pub(super) target: String,
    pub(super) profile: String,
}

impl Build {
    pub(super) fn current() -> Self {
        let libraries = [
            (cfg!(target_env = "gnu"), "-gnu"),
            (cfg!(target_env = "musl"), "-musl"),
            (cfg!(target_env = "msvc"), "-msvc"),
        ];
        let library = libraries.into_iter().find(|library| library.0).map_or("", |library| library.1);
        // Cargo builds into `<profile>/deps`, and that path is the only place where a custom profile's name
        // appears.
        let program = std::env::current_exe().unwrap_or_default();
        let folder =
            program.parent().filter(|folder| folder.ends_with("deps")).and_then(|deps| deps.parent()?.file_name());
        let fallback = if cfg!(debug_assertions) { "debug" } else { "release" };
        Self {
            target: format!("{}-{}{library}", std::env::consts::ARCH, std::env::consts::OS),
            profile: folder.and_then(|name| name.to_str()).unwrap_or(fallback).to_owned(),
        }
    }
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.target, self.profile)
    }
}

/// How far a figure may rise before that is a regression: by the larger of
/// the percentage and the amount. The default is not at all.
///
/// ```
/// heaptally::bench::Tolerance::percent(5.0).bytes(4096).allocs(2);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tolerance {
    pub(super) percent: f64,
    pub(super) bytes: u64,
    pub(super) allocs: u64,
}

impl Tolerance {
    /// Allows every figure this percentage of its baseline.
    pub fn percent(percent: f64) -> Self {
        Self { percent: percent.max(0.0), ..Self::default() }
    }

    /// Allows each figure in bytes this amount.
    #[must_use]
    pub fn bytes(self, bytes: u64) -> Self {
        Self { bytes, ..self }
    }

    /// Allows this many more allocations.
    #[must_use]
    pub fn allocs(self, allocs: u64) -> Self {
        Self { allocs, ..self }
    }

    pub(super) fn amount(self, metric: Metric) -> u64 {
        if metric == Metric::Allocs { self.allocs } else { self.bytes }
    }

    pub(super) fn of(self, baseline: u64) -> u64 {
        (baseline as f64 * self.percent / 100.0) as u64
    }
}
