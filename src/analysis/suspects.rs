//! Finds the *suspects*: the lines whose live bytes keep growing from snapshot to snapshot.
//!
//! [`History`] sums each snapshot's blocks by the user's line, over all the stacks that lead to that line, and
//! feeds the sums to two [`Trend`]s for each line:
//!
//! The *lasting* trend has only the blocks that were also live at the previous snapshot. Temporaries come and go
//! at random, and would hide a leak or fake one. Growth over three consecutive intervals makes a suspect, as
//! `trend` describes.
//!
//! The *live* trend has all blocks. It catches a buffer that is replaced by a larger one at every step, and so is
//! never old enough for the first trend. Since it includes temporaries, it needs six intervals. Three are enough
//! if the lasting bytes have fallen while the live bytes never have, as when a vector doubles.

use std::sync::Arc;

use indexmap::IndexMap;

use super::sites::{SiteSums, line_and_operation, merge_by};
use super::trend::Trend;
use crate::engine::{RecursionGuard, Sum};
use crate::model::{Buffer, Estimate, Site, Snapshot, largest_first};
use crate::symbols::{Frame, Origin, Stack};

/// A line of the program whose live bytes keep growing.
#[derive(Clone, Debug)]
pub struct Suspect {
    site: Site,
    rate: Estimate,
    external: bool,
    parts: Vec<Site>,
}

impl Suspect {
    /// The line's totals, with the stack that holds the most bytes.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// The line: the innermost frame in the user's own code.
    pub fn location(&self) -> Option<&Frame> {
        self.site.location()
    }

    /// What it holds, by line and library operation, largest first.
    ///
    /// A leaked autograd graph grows at every line of a model. Those lines make
    /// one suspect, placed in the innermost function that leads to them all.
    pub fn parts(&self) -> &[Site] {
        &self.parts
    }

    /// Whether what grows is [`External`](crate::tensor::External) buffers, and not the heap.
    pub fn is_external(&self) -> bool {
        self.external
    }

    /// How fast it grows.
    pub fn bytes_per_second(&self) -> Estimate {
        self.rate
    }
}

#[derive(Default)]
struct LineHistory {
    live: Trend,
    lasting: Trend,
    /// Bytes per second, if the line was growing at the last snapshot.
    rate: Option<Sum>,
}

/// Follows a series of snapshots of one process.
#[derive(Default)]
pub(crate) struct History {
    heap: LineHistories,
    external: LineHistories,
}

impl History {
    pub(crate) fn push(&mut self, _: &RecursionGuard, snapshot: &Snapshot) {
        self.heap.push(snapshot.time, &snapshot.buffers);
        self.external.push(snapshot.time, &snapshot.external);
    }

    /// The suspects in `latest`, which must be the last snapshot pushed, fastest first.
    pub(crate) fn suspects(&self, guard: &RecursionGuard, latest: &Snapshot) -> Vec<Suspect> {
        let mut suspects = Vec::new();
        if self.heap.lines.values().any(|line| line.rate.is_some()) {
            suspects = self.heap.suspects(guard, latest.sites(), false);
        }
        suspects.extend(self.external.suspects(guard, &SiteSums::of_buffers(guard, &latest.external).finish(), true));
        largest_first(&mut suspects, |suspect| suspect.rate.value);
        suspects
    }
}

#[derive(Default)]
struct LineHistories {
    /// The times of the last two snapshots, the later first.
    times: [Option<u64>; 2],
    lines: IndexMap<String, LineHistory>,
}

impl LineHistories {
    /// Adds a reading to each line's trends, from the buffers that are live at `time`, and updates its rate.
    fn push(&mut self, time: u64, buffers: &[Buffer]) {
        let seconds = |time: u64| time as f64 / 1e9;
        let [one_ago, two_ago] = self.times;
        let sizes = self.sizes_by_line(buffers);
        for line in sizes.keys() {
            self.lines.entry(line.clone()).or_insert_with(|| {
                // A new line held nothing at the previous snapshot, which counts as its first reading.
                let mut history = LineHistory::default();
                one_ago.inspect(|&time| history.live.push(seconds(time), Sum::default(), 0.0));
                history
            });
        }

        self.lines.retain(|line, history| {
            let [live, lasting, lasting_two_periods] = sizes.get(line).copied().unwrap_or_default();
            history.live.push(seconds(time), live, lasting.variance);
            if let Some(one_ago) = one_ago {
                // These blocks were all live at the previous snapshot, so the reading is dated then.
                history.lasting.push(seconds(one_ago), lasting, two_ago.map_or(0.0, |_| lasting_two_periods.variance));
            }
            // If the lasting bytes have fallen and the live bytes never have, old blocks were replaced by larger
            // ones, as when a vector doubles. Temporaries would have made the live bytes fall, so three rises
            // are enough.
            let is_regrown = history.lasting.has_fallen() && !history.live.has_fallen();
            let rate = history.lasting.growth(3).or_else(|| history.live.growth(if is_regrown { 3 } else { 6 }));
            history.rate = rate.filter(|_| !history.live.has_stopped());
            // Forget a line that has held nothing for a while.
            !history.live.is_empty_for(8)
        });
        self.times = [Some(time), one_ago];
    }

    /// Makes suspects of the `sites` whose lines are growing.
    fn suspects(&self, guard: &RecursionGuard, sites: &[Site], external: bool) -> Vec<Suspect> {
        let mut growing: IndexMap<String, (Sum, Vec<Site>)> = IndexMap::new();
        for site in sites {
            let line = site.stack.line_key();
            if let Some(rate) = self.lines.get(&line).and_then(|history| history.rate) {
                growing.entry(line).or_insert((rate, Vec::new())).1.push(site.clone());
            }
        }
        // A leaked autograd graph grows at every line of a model. So lines that call a tensor library
        // become one suspect if they have the same outermost function of the user's.
        let mut groups: IndexMap<String, (Sum, Vec<Site>)> = IndexMap::new();
        for (line, (rate, sites)) in growing {
            let outermost =
                sites[0].stack.user_frames().first().copied().filter(|_| calls_tensor_library(&sites[0].stack));
            let group = groups.entry(outermost.map_or(line, function_of)).or_default();
            group.0 += rate;
            group.1.extend(sites);
        }
        groups.into_values().filter_map(|(rate, sites)| Suspect::new(guard, sites, rate, external)).collect()
    }

    /// For each line, three sums: all its live bytes, the part that was already live at the previous snapshot,
    /// and the part that was already live at the snapshot before that.
    fn sizes_by_line(&self, buffers: &[Buffer]) -> IndexMap<String, [Sum; 3]> {
        let born_by = [Some(u64::MAX), self.times[0], self.times[1]];
        let mut by_stack: IndexMap<*const Stack, (&Stack, [Sum; 3])> = IndexMap::new();
        for buffer in buffers {
            let (_, sums) = by_stack.entry(Arc::as_ptr(&buffer.stack)).or_insert((&buffer.stack, Default::default()));
            let was_live = |(_, time): &(&mut Sum, Option<u64>)| time.is_some_and(|time| buffer.born <= time);
            sums.iter_mut().zip(born_by).filter(was_live).for_each(|(sum, _)| *sum += buffer.amount().bytes);
        }
        let mut by_line: IndexMap<String, [Sum; 3]> = IndexMap::new();
        for (stack, sums) in by_stack.into_values() {
            by_line.entry(stack.line_key()).or_default().iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
        }
        by_line
    }
}

impl Suspect {
    /// One suspect for all these sites. If they are on several lines, it is placed in the innermost function that leads to them all.
    fn new(guard: &RecursionGuard, mut sites: Vec<Site>, rate: Sum, external: bool) -> Option<Self> {
        largest_first(&mut sites, |site| site.live.bytes.value);
        let (mut site, lines) = (merge_by(guard, &sites, &|_, _| String::new()).pop()?, Site::by_line(&sites));
        if lines.len() > 1 {
            let path = sites[0].stack.user_frames();
            let shared_frames = |line: &Site| {
                path.iter().zip(line.stack.user_frames()).take_while(|(a, b)| function_of(a) == function_of(b)).count()
            };
            let frame = path.get(lines.iter().map(shared_frames).min()?.saturating_sub(1))?;
            site.stack = Arc::new(sites[0].stack.outwards_from(frame));
        }
        Some(Self {
            site,
            rate: rate.estimate(),
            external,
            parts: merge_by(guard, &sites, &|_, it| line_and_operation(it)),
        })
    }
}

/// A key for the function that a frame is in, whatever the line.
fn function_of(frame: &Frame) -> String {
    format!("{:?} {:?}", frame.file(), frame.short_function())
}

/// Whether the user's line called into a library that builds autograd graphs.
fn calls_tensor_library(stack: &Stack) -> bool {
    let is_library = |file: &str| ["candle-", "burn-", "dfdx-"].iter().any(|library| file.starts_with(library));
    let mut inner = stack.frames().iter().take_while(|frame| stack.location().is_some_and(|it| it != *frame));
    inner.any(|frame| frame.0.origin == Origin::Dependency && frame.short_file().is_some_and(is_library))
}
