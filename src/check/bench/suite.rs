//! The set of cases that a benchmark runs.

use std::process::ExitCode;

use super::{Case, Tolerance, run};
use crate::engine::guarded;

/// A set of cases, for a benchmark target with `harness = false`.
///
/// ```no_run
/// use heaptally::Bench;
/// use heaptally::bench::{Case, Tolerance};
///
/// heaptally::install!();
///
/// fn main() -> std::process::ExitCode {
///     Bench::new()
///         .case("join", || ["a", "b"].join(", "))
///         .with(Case::with_sizes("sort", [2000, 20_000, 200_000], |n| vec![0_u32; n], |mut v| v.sort()))
///         .tolerance(Tolerance::percent(2.0))
///         .run()
/// }
/// ```
#[must_use = "nothing is measured until `run` is called"]
pub struct Bench<'a> {
    cases: Vec<Case<'a>>,
    tolerance: Tolerance,
    runs: usize,
}

impl Default for Bench<'_> {
    fn default() -> Self {
        Self { cases: Vec::new(), tolerance: Tolerance::default(), runs: 5 }
    }
}

impl<'a> Bench<'a> {
    /// No cases yet, and no tolerance.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a case that measures `work`, and the dropping of its result.
    pub fn case<T>(self, name: &str, work: impl FnMut() -> T + 'a) -> Self {
        self.with(Case::new(name, work))
    }

    /// Adds a case with set-up, inputs or a tolerance of its own.
    pub fn with(mut self, case: Case<'a>) -> Self {
        self.cases.push(case);
        self
    }

    /// Sets the tolerance for cases that have none. The command line can change it.
    pub fn tolerance(self, tolerance: Tolerance) -> Self {
        Self { tolerance, ..self }
    }

    /// Sets how many runs are measured, after the warm-up. It is 5 by default.
    /// A case whose runs differ, or that uses other threads, gets eight times as many.
    pub fn runs(self, runs: usize) -> Self {
        Self { runs: runs.max(1), ..self }
    }

    /// Obeys the command line. Return the result from `main`: it is 0 if all is
    /// within tolerance, 1 on a regression, and 2 if there was no way to judge.
    #[must_use = "return this from `main`, or a regression will not fail the run"]
    pub fn run(mut self) -> ExitCode {
        guarded(|guard| run::run(guard, &mut self.cases, self.tolerance, self.runs))
    }
}

impl_debug!(Bench<'_>, |it| { cases: it.cases });
