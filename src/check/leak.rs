//! A failed leak check, as data and as text.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use crate::model::Site;
use crate::owners::Retainers;
use crate::text::{self, Bytes, Count, Elapsed, Lines, TensorLabels};

/// Memory that kept growing as a step was repeated. `Display` gives the whole failure message.
#[derive(Clone)]
pub struct Leak {
    pub(super) sites: Vec<Site>,
    /// The heap was compared after run `start` and after run `end`.
    pub(super) runs: Range<u64>,
    pub(super) timed_out: Option<Duration>,
    pub(super) max_leak: u64,
    pub(super) coverage: Coverage,
    /// The result of a scan, if retainers are tracked and the scan worked.
    pub(super) retainers: Option<Retainers>,
}

impl Leak {
    /// One site for each line that kept growing, with its growth over the last runs, largest first.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// The bytes that each run leaks, on average.
    pub fn bytes_per_run(&self) -> f64 {
        self.per_run(self.sites.iter().map(|site| site.live_bytes().value).sum())
    }

    /// The blocks that each run leaks. Zero if one block only grows.
    pub fn blocks_per_run(&self) -> f64 {
        self.per_run(self.sites.iter().map(|site| site.live_blocks().value).sum())
    }

    /// How many times the step ran.
    pub fn runs(&self) -> u64 {
        self.runs.end
    }

    fn per_run(&self, total: f64) -> f64 {
        total / (self.runs.end - self.runs.start) as f64
    }

    fn headline(&self, out: &mut Lines) {
        let amount = amount(self.bytes_per_run(), self.blocks_per_run());
        let Range { start, end } = self.runs;
        let when = match (start, self.timed_out.map(Elapsed)) {
            (0, _) => "left after the test's one run".to_owned(),
            (_, None) => format!("per run, still growing from run {start} to run {end}"),
            (_, Some(limit)) => {
                format!("per run, still growing at the time limit of {limit}, after {}", Count(end, "run"))
            }
        };
        writeln!(out, "memory leak: {amount} {when} (exact count)");
        if self.max_leak > 0 {
            writeln!(out, "`max_leak` allows {}.", Bytes(self.max_leak));
        }
    }

    fn advice(&self, out: &mut Lines) {
        writeln!(out, "\nFree these blocks, or wrap what is kept on purpose in `heaptally::allow_leaks(|| ..)`.");
        if self.runs.start == 0 {
            writeln!(out, "With `once`, one-time set-up counts as a leak too; `max_leak` can allow for it.");
        } else if self.timed_out.is_some() {
            writeln!(out, "If this is a cache that is still filling, raise `time_limit`.");
        } else {
            writeln!(out, "If this is a cache that takes longer to fill, set `runs` to the runs that it needs.");
        }
        if self.coverage == Coverage::Thread {
            writeln!(out, "Only this thread was tracked. To see workers too, use `Steady::new().whole_process()`.");
        }
    }
}

/// `24 B in 1 block`, with fractions for a leak that not every run has.
fn amount(bytes: f64, blocks: f64) -> String {
    let number = |value: f64| if value >= 10.0 { value.round() } else { (value * 100.0).round().max(1.0) / 100.0 };
    let size = if bytes < 10.0 { format!("{} B", number(bytes)) } else { Bytes(bytes.round() as u64).to_string() };
    if blocks <= 0.0 {
        return size;
    }
    format!("{size} in {} block{}", number(blocks), if number(blocks) == 1.0 { "" } else { "s" })
}

impl fmt::Display for Leak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::show(f, |out, max_rows| {
            self.headline(out);
            for site in self.sites.iter().take(max_rows) {
                let amount = amount(self.per_run(site.live_bytes().value), self.per_run(site.live_blocks().value));
                writeln!(out, "\n  +{amount}{}", TensorLabels(site));
                out.source_and_stack(&site.stack);
                if let Some(path) = self.retainers.as_ref().and_then(|retainers| retainers.path_to(site)) {
                    writeln!(out, "      held by {path}");
                }
            }
            if self.sites.len() > max_rows {
                writeln!(out, "\n  and {}", Count((self.sites.len() - max_rows) as u64, "more line"));
            }
            self.advice(out);
            out.missing_lines(&self.sites);
        })
    }
}

// As `Display`, so that `unwrap` and a test that returns the error read well.
impl_debug!(Leak as Display);

impl std::error::Error for Leak {}

/// Which blocks a leak check looks at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Coverage {
    /// As `Process`, in a leak test's own process. Growth there is never excused as replacing older blocks.
    TestProcess,
    /// The blocks that any thread allocates during the check.
    Process,
    /// The blocks that the calling thread allocates during the check.
    Thread,
}
