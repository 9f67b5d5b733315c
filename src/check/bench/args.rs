//! The command line.

use std::path::PathBuf;

use lexopt::Arg::{Long, Short, Value};
use lexopt::ValueExt;

use super::Tolerance;

pub(super) const HELP: &str = "\
Usage: cargo bench --bench NAME -- [FILTER...] [OPTIONS]

Measures each case's memory, and compares it with the baseline.
Exits with 0 if all is within tolerance, 1 on a regression, and 2 if it could not judge.

      --accept                 Write the figures to the baseline
      --baseline PATH          Use this file, and not benches/NAME.baseline.toml
      --tolerance PERCENT      Allow each figure to rise by this much, such as 5%
      --tolerance-bytes SIZE   Allow figures in bytes to rise by this much, such as 4KiB
      --tolerance-allocs N     Allow this many more allocations
      --json                   Print Bencher Metric Format
      --markdown               Print a table for a pull request or a job summary
      --list                   List the cases
      --exact                  Match a filter against the whole name
      --skip FILTER            Leave out the cases that match
      --test                   Run each case once, and judge nothing";

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Format {
    #[default]
    Text,
    Json,
    Markdown,
}

#[derive(Default)]
pub(super) struct Args {
    pub(super) help: bool,
    pub(super) list: bool,
    /// False under `cargo test`, which passes no `--bench`.
    pub(super) measure: bool,
    pub(super) accept: bool,
    pub(super) baseline: Option<PathBuf>,
    pub(super) format: Format,
    pub(super) tolerance: Tolerance,
    filters: Vec<String>,
    skipped: Vec<String>,
    exact: bool,
    only_ignored: bool,
}

impl Args {
    pub(super) fn parse(tolerance: Tolerance) -> Result<Self, lexopt::Error> {
        let (mut args, mut test) = (Self { tolerance, ..Self::default() }, false);
        let mut parser = lexopt::Parser::from_env();
        while let Some(arg) = parser.next()? {
            match arg {
                Long("help") | Short('h') => args.help = true,
                Long("list") => args.list = true,
                Long("bench") => args.measure = true,
                Long("test") => test = true,
                Long("accept") => args.accept = true,
                Long("baseline") => args.baseline = Some(parser.value()?.into()),
                Long("json" | "markdown") if args.format != Format::Text => {
                    return Err("give only one of --json and --markdown".into());
                }
                Long("json") => args.format = Format::Json,
                Long("markdown") => args.format = Format::Markdown,
                Long("tolerance") => args.tolerance.percent = parser.value()?.parse_with(percent)?,
                Long("tolerance-bytes") => args.tolerance.bytes = parser.value()?.parse_with(size)?,
                Long("tolerance-allocs") => args.tolerance.allocs = parser.value()?.parse()?,
                Long("exact") => args.exact = true,
                Long("skip") => args.skipped.push(parser.value()?.string()?),
                Long("ignored") => args.only_ignored = true,
                // These are flags of the standard test harness. They are accepted and ignored.
                Long("nocapture" | "no-capture" | "show-output" | "include-ignored" | "quiet") | Short('q') => {}
                Long("format" | "color" | "test-threads") | Short('Z') => drop(parser.value()?),
                Value(filter) => args.filters.push(filter.string()?),
                _ => return Err(arg.unexpected()),
            }
        }
        args.measure = !test && (args.measure || args.accept || args.baseline.is_some() || args.format != Format::Text);
        Ok(args)
    }

    pub(super) fn selects(&self, name: &str) -> bool {
        let matches = |filter: &String| if self.exact { name == filter } else { name.contains(filter) };
        !self.only_ignored
            && (self.filters.is_empty() || self.filters.iter().any(matches))
            && !self.skipped.iter().any(matches)
    }
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let value = text.trim_end_matches('%').trim().parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0);
    value.ok_or("expected a percentage such as 5%; for an amount use --tolerance-bytes or --tolerance-allocs")
}

fn size(text: &str) -> Result<u64, &'static str> {
    text.trim().parse::<bytesize::ByteSize>().map(|size| size.0).map_err(|_| "expected a size such as 4096 or 4KiB")
}
