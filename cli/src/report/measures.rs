//! The figures of each stack: its live bytes at each moment, and its totals for the whole run.
//!
//! The page draws the flame graph, the table of lines, the search's total and the stacked chart from these same figures,
//! so they agree.

use std::cmp::Reverse;
use std::collections::HashMap;

use foldhash::fast::FixedState;
use heaptally::export::Profile;
use heaptally::text::{EstimatedBytes, EstimatedCount, EstimatedTime};
use heaptally::{Buffer, Estimate, Frame, Site, Snapshot, TensorInfo};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::flame::{Detail, Tree};
use crate::input::Heap;
use crate::line::Line;
use crate::rank::Rank;

/// Once the page has this many figures, which take about 6 MB, the smaller stacks are summed by line.
const MAX_FIGURES: usize = 450_000;
/// The smaller lines are summed into one.
const MAX_LINES: usize = 2000;
/// A stack that has this share of any measure is kept whole.
const LARGE_SHARE: f64 = 0.0005;

/// A stack, with one tag and tensor.
struct Stack {
    site: Site,
    tag: Option<String>,
}

/// One figure for each stack, by its position. The list ends early if the later stacks were not known yet.
#[derive(Default)]
struct Measure {
    values: Vec<f64>,
    /// For each line: its blocks, and the variance of its figure.
    lines: Vec<[f64; 2]>,
    /// What the page is told about it beside the figures.
    about: Value,
}

/// The address of a stack's frames, which a recording's snapshots share, and its labels.
type Key = (usize, Option<Box<(Option<String>, Option<TensorInfo>)>>);

#[derive(Default)]
pub struct Measures {
    stacks: Vec<Stack>,
    /// The line of each stack, at the stack's position.
    keys: IndexMap<Key, usize, FixedState>,
    /// The position after that of the last stack, where the next is likely to be.
    next: usize,
    lines: IndexMap<String, Line>,
    line_of_frame: HashMap<Option<Frame>, usize, FixedState>,
    moments: Vec<(f64, Measure)>,
    views: Vec<Measure>,
}

fn grown<T: Clone + Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    list.resize(list.len().max(index + 1), T::default());
    &mut list[index]
}

impl Measures {
    fn line(&mut self, site: &Site) -> usize {
        *self.line_of_frame.entry(site.headline().cloned()).or_insert_with(|| {
            let line = Line::of(site);
            let entry = self.lines.entry(line.key().to_owned());
            (entry.index(), entry.or_insert(line)).0
        })
    }

    fn add(&mut self, to: &mut Measure, site: &Site, tag: Option<&str>, [value, blocks]: [Estimate; 2]) {
        let tensor = site.tensors().first();
        let labels = (tag.is_some() || tensor.is_some()).then(|| Box::new((tag.map(str::to_owned), tensor.cloned())));
        let key = (site.frames().as_ptr().addr(), labels);
        let is_next = self.keys.get_index(self.next).is_some_and(|(next, _)| *next == key);
        let index = is_next.then_some(self.next).or_else(|| self.keys.get_index_of(&key)).unwrap_or_else(|| {
            let line = self.line(site);
            // Keeping the site keeps its frames' address from being reused.
            self.stacks.push(Stack { site: site.clone(), tag: tag.map(str::to_owned) });
            self.keys.insert_full(key, line).0
        });
        self.next = index + 1;
        *grown(&mut to.values, index) += value.value.max(0.0);
        let line = grown(&mut to.lines, self.keys[index]);
        *line = [line[0] + blocks.value, line[1] + value.std_error.powi(2)];
    }

    fn of_buffers(&mut self, about: Value, buffers: &[Buffer]) -> Measure {
        let mut measure = Measure { about, ..Measure::default() };
        // Stacks are numbered as they are first seen. In the order of their memory, every table is then read in order.
        let mut buffers = Vec::from_iter(buffers.iter().map(|buffer| (buffer.frames().as_ptr(), buffer)));
        buffers.sort_unstable_by_key(|(address, _)| *address);
        for (buffer, site) in buffers.into_iter().map(|(_, buffer)| (buffer, buffer.site())) {
            self.add(&mut measure, &site, buffer.tag(), [site.live_bytes(), site.live_blocks()]);
        }
        measure
    }

    /// `kind` says why it was taken.
    pub fn add_snapshot(&mut self, ms: f64, kind: &str, snapshot: &Snapshot) {
        let measure =
            self.of_buffers(json!({ "ms": ms, "kind": kind, "whole": snapshot.bytes_in_use() }), snapshot.buffers());
        self.moments.insert(self.moments.partition_point(|moment| moment.0 <= ms), (ms, measure));
    }

    pub fn add_profile(&mut self, whole: u64, profile: &Profile) {
        let mut measure =
            Measure { about: json!({ "ms": 0, "kind": "periodic", "whole": whole }), ..Measure::default() };
        for sample in profile.samples() {
            self.add(&mut measure, sample.site(), sample.tag(), [sample.live_bytes(), sample.live_blocks()]);
        }
        self.moments.push((0.0, measure));
    }

    pub fn add_external(&mut self, buffers: &[Buffer]) {
        if !buffers.is_empty() {
            let note = "Buffers outside the heap, as on a GPU, before the program began to exit";
            let measure =
                self.of_buffers(json!({ "id": "external", "name": "Outside the heap", "note": note }), buffers);
            self.views.push(measure);
        }
    }

    /// Adds the totals of the whole run. Returns what else the page tells about each line's churn.
    fn add_totals(&mut self, end: &Heap) -> Vec<(usize, Value)> {
        let calls = end.snapshot().map(|snapshot| snapshot.stats());
        let views = [
            (Rank::Allocated, "allocated", "All allocations", Some(end.allocated_bytes())),
            (Rank::Allocations, "allocations", "By count", calls.map(|it| it.num_allocs)),
            (Rank::Temporaries, "temporaries", "Temporaries", calls.map(|it| it.num_allocs)),
            (Rank::Reallocs, "reallocs", "Reallocations", calls.map(|it| it.num_reallocs)),
        ];
        let known = views.into_iter().filter(|(rank, ..)| !rank.needs_churn() || end.lack_of_churn().is_none());
        for (position, (rank, id, name, whole)) in known.enumerate() {
            let about = json!({ "id": id, "name": name, "note": rank.total(end), "whole": whole });
            let mut measure = Measure { about, ..Measure::default() };
            for site in end.all_sites().iter().filter(|site| rank.figure(site).value > 0.0) {
                self.add(&mut measure, site, None, [rank.figure(site), site.allocated_blocks()]);
            }
            self.views.insert(position, measure);
        }
        let churn = |site: &Site| {
            json!({
                "allocations": EstimatedCount(site.allocated_blocks()).to_string(),
                "bytes": EstimatedBytes(site.allocated_bytes().at_most(end.allocated_bytes())).to_string(),
                "copied": site.copied_bytes().map(|bytes| EstimatedBytes(bytes).to_string()),
                "life": site.mean_lifetime().map(|life| EstimatedTime(life).to_string()),
                "advice": site.advice(),
            })
        };
        Site::by_line(end.all_sites()).iter().map(|site| (self.line(site), churn(site))).collect()
    }

    /// The stacks' positions, each with its largest share of any measure, largest first.
    fn by_importance(&self) -> Vec<(usize, f64)> {
        let mut shares = Vec::from_iter((0..self.stacks.len()).map(|index| (index, 0.0_f64)));
        for measure in self.moments.iter().map(|moment| &moment.1).chain(&self.views) {
            let total = measure.values.iter().sum::<f64>().max(1.0);
            shares.iter_mut().zip(&measure.values).for_each(|(share, value)| share.1 = share.1.max(value / total));
        }
        shares.retain(|share| share.1 > 0.0);
        // Those of about one size stay in the order of their memory, which is far faster.
        shares.sort_by_key(|&(_, share)| Reverse(share.log2() as i32));
        shares
    }

    /// How many figures the page needs for each stack. A moment has one only if it differs from the moment before.
    fn costs(&self) -> Vec<usize> {
        let (mut costs, mut before) = (vec![0; self.stacks.len()], &[][..]);
        let moments = self.moments.iter().map(|(_, it)| (&it.values[..], std::mem::replace(&mut before, &it.values)));
        for (values, before) in moments.chain(self.views.iter().map(|view| (&view.values[..], &[][..]))) {
            let at = |list: &[f64], index: usize| list.get(index).map_or(0.0, |value| value.round());
            costs
                .iter_mut()
                .enumerate()
                .for_each(|(index, cost)| *cost += usize::from(at(values, index) != at(before, index)));
        }
        costs
    }

    /// The `Heap` type of `page/types.d.ts`. `end` is the heap that has the totals of the whole run.
    pub fn finish(mut self, end: &Heap) -> Value {
        let churn = self.add_totals(end);
        let (mut tree, costs, mut figures) = (Tree::default(), self.costs(), 0);
        // The page's number for each of our lines, and the line of each node that has figures.
        let (mut shown_lines, mut leaves) =
            (IndexMap::<usize, ()>::new(), IndexMap::<u32, usize, FixedState>::default());
        let mut leaf_of_stack = vec![None; self.stacks.len()];
        for (index, share) in self.by_importance() {
            let Stack { site, tag } = &self.stacks[index];
            let line = shown_lines.insert_full(self.keys[index], ()).0.min(MAX_LINES);
            figures += costs[index];
            let detail = match () {
                () if share >= LARGE_SHARE && figures <= MAX_FIGURES => Detail::Whole,
                () if line == MAX_LINES => Detail::Nothing,
                () if figures <= MAX_FIGURES => Detail::IfRoom,
                () => Detail::Line,
            };
            leaf_of_stack[index] = Some(leaves.insert_full(tree.add(site, tag.as_deref(), detail), line).0);
        }

        // Writes the figures that differ from those `before`, and leaves the new ones there.
        let write = |measure: &Measure, before: &mut Vec<u64>| {
            let mut sums = vec![0.0; leaves.len()];
            for (leaf, value) in leaf_of_stack.iter().zip(&measure.values) {
                leaf.inspect(|&leaf| sums[leaf] += value);
            }
            let before = std::mem::replace(before, Vec::from_iter(sums.iter().map(|sum| sum.round() as u64)));
            let all = sums.iter().map(|sum| sum.round() as u64).enumerate();
            let changed = all.filter(|&(leaf, size)| before.get(leaf).copied().unwrap_or(0) != size);
            let mut lines = vec![[0.0; 2]; shown_lines.len().min(MAX_LINES + 1)];
            for (line, own) in measure.lines.iter().enumerate() {
                if let Some(sum) = shown_lines.get_index_of(&line).map(|it| &mut lines[it.min(MAX_LINES)]) {
                    *sum = [sum[0] + own[0], sum[1] + own[1]];
                }
            }
            let lines = lines.into_iter().zip(0..).filter(|(sums, _)| *sums != [0.0; 2]);
            let mut json = measure.about.clone();
            json["sizes"] = changed.flat_map(|(leaf, size)| [leaf as u64, size]).collect();
            json["lines"] = lines
                .flat_map(|([blocks, variance], line)| [line, blocks.round() as u64, variance.sqrt().ceil() as u64])
                .collect();
            json
        };
        let (mut before, mut churn) = (Vec::new(), HashMap::<usize, Value>::from_iter(churn));
        let line = |(position, line): (usize, &usize)| {
            let (key, Line { name, place }) = self.lines.get_index(*line).filter(|_| position < MAX_LINES).map_or(
                ("smaller lines", Line { name: "smaller lines".into(), place: String::new() }),
                |(key, line)| (key, line.clone()),
            );
            json!({ "key": key, "name": name, "place": place, "churn": churn.remove(line).filter(|_| position < MAX_LINES) })
        };
        let json = json!({
            "moments": self.moments.iter().map(|(_, measure)| write(measure, &mut before)).collect::<Value>(),
            "views": self.views.iter().map(|measure| write(measure, &mut Vec::new())).collect::<Value>(),
            "lines": shown_lines.keys().take(MAX_LINES + 1).enumerate().map(line).collect::<Value>(),
            "leaves": leaves.iter().flat_map(|(&node, &line)| [node as usize, line]).collect::<Value>(),
            "tree": tree.into_json(),
        });
        std::mem::forget(self);
        json
    }
}
