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
use super::{Buffer, Estimate, Frame, Site, Snapshot, Stack, text};

/// How many of its parts a suspect prints.
const MOST_PARTS: usize = 4;

/// A line of the program whose live bytes keep growing.
#[derive(Clone, Debug)]
pub struct Suspect {
    site: Site,
    rate: Estimate,
    external: bool,
    parts: Vec<Site>,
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

impl fmt::Display for Suspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let about = if self.rate.std_error > 0.0 { "about " } else { "" };
        write!(
            f,
            "{about}{}/s, now {}",
            text::Signed(self.rate.value),
            text::Holding { site: &self.site, signed: false }
        )?;
        write!(f, "\n      {}", text::Where(&self.site))?;
        for part in self.parts.iter().take(if self.parts.len() > 1 { MOST_PARTS } else { 0 }) {
            write!(f, "\n        {} {}", text::Holding { site: part, signed: false }, text::Where(part))?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Trends {
    live: Trend,
    lasting: Trend,
}

/// Follows a series of snapshots of one process. Use it inside `own`.
#[derive(Default)]
#[doc(hidden)]
pub struct History {
    heap: Lines,
    external: Lines,
}

impl History {
    pub fn push(&mut self, snapshot: &Snapshot) {
        self.heap.push(snapshot.time, &snapshot.buffers);
        self.external.push(snapshot.time, &snapshot.external);
    }

    /// The suspects in `latest`, which was the last to be pushed, fastest first.
    pub fn suspects(&self, latest: &Snapshot) -> Vec<Suspect> {
        let mut suspects = self.heap.suspects(|| latest.sites(), false);
        let external = Site::of(&latest.external);
        suspects.extend(self.external.suspects(|| &external, true));
        suspects.sort_by(|a, b| b.rate.value.total_cmp(&a.rate.value));
        suspects
    }
}

#[derive(Default)]
struct Lines {
    /// The times of the last two snapshots, the later first.
    times: [Option<u64>; 2],
    lines: HashMap<String, Trends>,
    /// Of the lines that were growing at the last snapshot.
    rates: HashMap<String, Sum>,
}

impl Lines {
    /// Takes in the buffers that are live at `time`.
    fn push(&mut self, time: u64, buffers: &[Buffer]) {
        let seconds = |time: u64| time as f64 / 1e9;
        let [previous, before] = self.times;
        let sizes = self.sizes_by_line(buffers);
        for line in sizes.keys() {
            self.lines.entry(line.clone()).or_insert_with(|| {
                let mut history = Trends::default();
                previous.inspect(|&time| history.live.push(seconds(time), Sum::default(), 0.0));
                history
            });
        }

        let mut rates: HashMap<String, Sum> = HashMap::new();
        self.lines.retain(|line, history| {
            let [live, lasting, older] = sizes.get(line).copied().unwrap_or_default();
            history.live.push(seconds(time), live, lasting.variance);
            if let Some(previous) = previous {
                history.lasting.push(seconds(previous), lasting, if before.is_some() { older.variance } else { 0.0 });
            }
            // A long-lived block gave way to a new one, and the line lost nothing: a vector that doubles.
            let is_regrown = history.lasting.has_fallen() && !history.live.has_fallen();
            let rate = history.lasting.growth(3).or_else(|| history.live.growth(if is_regrown { 3 } else { 6 }));
            rates.extend(rate.filter(|_| !history.live.has_stopped()).map(|rate| (line.clone(), rate)));
            !history.live.is_empty_for(8)
        });
        (self.times, self.rates) = ([Some(time), previous], rates);
    }

    fn suspects<'a>(&self, sites: impl FnOnce() -> &'a [Site], external: bool) -> Vec<Suspect> {
        let rates = &self.rates;
        if rates.is_empty() {
            return Vec::new();
        }
        let mut growing: HashMap<String, Vec<&Site>> = HashMap::new();
        for site in sites() {
            let line = site.stack.line();
            if rates.contains_key(&line) {
                growing.entry(line).or_default().push(site);
            }
        }
        // Lines that call a tensor library are grouped by the user's outermost function.
        let mut groups: HashMap<(bool, String), (Sum, Vec<&Site>)> = HashMap::new();
        for (line, sites) in growing {
            let root = sites[0]
                .stack
                .user_frames()
                .first()
                .filter(|_| sites[0].stack.is_in_tensor_library())
                .map(|root| function_of(root));
            let (rate, all) =
                groups.entry(root.map_or_else(|| (false, line.clone()), |root| (true, root))).or_default();
            *rate += rates[&line];
            all.extend(sites);
        }

        groups.into_values().filter_map(|(rate, sites)| Suspect::new(sites, rate, external)).collect()
    }

    /// For each line: its live bytes, those that were live at the previous
    /// snapshot, and those that were live at the one before.
    fn sizes_by_line(&self, buffers: &[Buffer]) -> HashMap<String, [Sum; 3]> {
        let born_by = [Some(u64::MAX), self.times[0], self.times[1]];
        let mut by_stack: HashMap<*const Stack, (&Stack, [Sum; 3])> = HashMap::new();
        for buffer in buffers {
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

fn function_of(frame: &Frame) -> String {
    format!("{:?} {:?}", frame.file(), frame.short_function())
}

impl Suspect {
    fn new(mut sites: Vec<&Site>, rate: Sum, external: bool) -> Option<Self> {
        sites.sort_by(|a, b| b.live.bytes.value.total_cmp(&a.live.bytes.value));
        let (_, mut site) = Site::merge_by(sites.iter().copied(), |_, _| ()).pop()?;
        let lines = Site::by_line(sites.iter().copied());
        if lines.len() > 1 {
            let largest = site.stack.clone();
            let path = largest.user_frames();
            let shared = |(_, line): &(String, Site)| {
                path.iter().zip(line.stack.user_frames()).take_while(|(a, b)| function_of(a) == function_of(b)).count()
            };
            let frame = path.get(lines.iter().map(shared).min()?.saturating_sub(1))?;
            site.stack = Arc::new(largest.outwards_from(frame));
        }
        let parts = Site::merge_by(sites, |_, site| site.line_and_operation());
        Some(Self { site, rate: rate.estimate(), external, parts: parts.into_iter().map(|(_, part)| part).collect() })
    }
}
