//! Finds the lines whose live bytes keep growing from snapshot to snapshot.
//!
//! Growth is judged by the user's line, over all the stacks that lead to it,
//! and on the blocks that have outlived a whole period: temporaries come and go
//! at random, and would hide a leak or fake one. A buffer that is replaced by a
//! larger one at every step is never that old, so all live blocks are judged
//! too, on twice the evidence.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::estimate::{Amount, Sum};
use super::trend::Trend;
use super::{Estimate, Frame, Site, Snapshot, Stack, text};

/// A line of the program whose live bytes keep growing.
#[derive(Clone, Debug)]
pub struct Suspect {
    site: Site,
    rate: Estimate,
}

impl Suspect {
    /// All that the line holds, with the stack that holds the most.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// The line: the innermost frame in the user's own code.
    pub fn location(&self) -> Option<&Frame> {
        self.site.location()
    }

    /// How fast it grows.
    pub fn bytes_per_second(&self) -> Estimate {
        self.rate
    }
}

impl fmt::Display for Suspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let about = if self.rate.std_error > 0.0 { "about " } else { "" };
        write!(
            f,
            "{about}{}/s, now {}",
            text::Signed(self.rate.value),
            text::Holding { site: &self.site, signed: false }
        )?;
        write!(f, "\n      {}", text::Where(&self.site))
    }
}

#[derive(Default)]
struct History {
    live: Trend,
    lasting: Trend,
}

/// Follows a series of snapshots. Use it inside `own`.
#[derive(Default)]
pub(super) struct Suspects {
    /// The times of the last two snapshots, the later first.
    times: [Option<u64>; 2],
    lines: HashMap<String, History>,
}

impl Suspects {
    /// Takes in the next snapshot, and returns the suspects, fastest first.
    pub(super) fn update(&mut self, snapshot: &Snapshot) -> Vec<Suspect> {
        let seconds = |time: u64| time as f64 / 1e9;
        let [previous, before] = self.times;
        let sizes = self.sizes_by_line(snapshot);
        for line in sizes.keys() {
            self.lines.entry(line.clone()).or_insert_with(|| {
                let mut history = History::default();
                previous.inspect(|&time| history.live.push(seconds(time), Sum::default(), 0.0));
                history
            });
        }

        let mut rates: HashMap<String, Sum> = HashMap::new();
        self.lines.retain(|line, history| {
            let [live, lasting, older] = sizes.get(line).copied().unwrap_or_default();
            history.live.push(seconds(snapshot.time), live, lasting.variance);
            if let Some(previous) = previous {
                history.lasting.push(seconds(previous), lasting, if before.is_some() { older.variance } else { 0.0 });
            }
            let rate = history.lasting.growth(3).or_else(|| history.live.growth(6));
            rates.extend(rate.filter(|_| !history.live.has_stopped()).map(|rate| (line.clone(), rate)));
            !history.live.is_empty_for(8)
        });
        self.times = [Some(snapshot.time), previous];

        let lines = if rates.is_empty() { Vec::new() } else { Site::by_line(snapshot.sites()) };
        let suspect = |(line, site): (String, Site)| Some(Suspect { site, rate: rates.get(&line)?.estimate() });
        let mut suspects: Vec<Suspect> = lines.into_iter().filter_map(suspect).collect();
        suspects.sort_by(|a, b| b.rate.value.total_cmp(&a.rate.value));
        suspects
    }

    /// For each line: its live bytes, those that were live at the previous
    /// snapshot, and those that were live at the one before.
    fn sizes_by_line(&self, snapshot: &Snapshot) -> HashMap<String, [Sum; 3]> {
        let born_by = [Some(u64::MAX), self.times[0], self.times[1]];
        let mut by_stack: HashMap<*const Stack, (&Stack, [Sum; 3])> = HashMap::new();
        for buffer in &snapshot.buffers {
            let (_, sums) = by_stack.entry(Arc::as_ptr(&buffer.stack)).or_insert((&buffer.stack, Default::default()));
            for (sum, _) in
                sums.iter_mut().zip(born_by).filter(|(_, time)| time.is_some_and(|time| buffer.born <= time))
            {
                *sum += Amount::of([buffer]).bytes;
            }
        }
        let mut by_line: HashMap<String, [Sum; 3]> = HashMap::new();
        for (stack, sums) in by_stack.into_values() {
            by_line.entry(stack.line()).or_default().iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
        }
        by_line
    }
}
