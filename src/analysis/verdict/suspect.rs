//! Makes suspects of the groups of stacks that keep growing, and merges those that are one leak.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;

use super::growth::{Evidence, Finding};
use super::search::function_key;
use crate::analysis::sites::{line_and_operation, merge_by};
use crate::engine::{RecursionGuard, Sum};
use crate::model::{Estimate, Site, largest_first};
use crate::symbols::{Frame, Origin, Stack};

/// Code whose live bytes keep growing: one line, or several that grow together.
#[derive(Clone, Debug)]
pub struct Suspect {
    site: Site,
    rate: Estimate,
    external: bool,
    parts: Vec<Site>,
}

impl Suspect {
    /// The totals of the stacks that grow, with the stack that grows fastest.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// The line: the innermost frame in the user's own code.
    pub fn location(&self) -> Option<&Frame> {
        self.site.location()
    }

    /// What it holds, by line and library operation, largest first.
    ///
    /// Lines that grow together make one suspect, as the allocations of a cache entry or of a leaked autograd graph
    /// do. If none of them stands out, the suspect is placed in the innermost function that leads to them all.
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

    /// One suspect for some findings, fastest first. `sites` has each live stack's site, by the stack's id.
    pub(super) fn new(
        guard: &RecursionGuard,
        findings: &[Finding<'_>],
        sites: &IndexMap<u64, Site>,
        rate: Sum,
        external: bool,
    ) -> Option<Self> {
        let stacks = findings.iter().flat_map(|finding| &finding.stacks);
        let sites: Vec<Site> = stacks.filter_map(|it| sites.get(&it.stack.id())).cloned().collect();
        let (mut site, lines) = (merge_by(guard, &sites, &|_, _| String::new()).pop()?, Site::by_line(&sites));
        let stands_out = lines[0].live.bytes.value >= site.live.bytes.value / 3.0 && !calls_tensor_library(&site.stack);
        if lines.len() > 1 && !stands_out {
            let path = sites[0].stack.user_frames();
            let shared_frames = |line: &Site| {
                path.iter()
                    .zip(line.stack.user_frames())
                    .take_while(|(a, b)| function_key(a) == function_key(b))
                    .count()
            };
            if let Some(shared @ 1..) = lines.iter().map(shared_frames).min().filter(|&shared| shared < path.len()) {
                site.stack = Arc::new(sites[0].stack.outwards_from(path[shared - 1]));
            }
        }
        Some(Self {
            site,
            rate: rate.estimate(),
            external,
            parts: merge_by(guard, &sites, &|_, it| line_and_operation(it)),
        })
    }
}

type Cluster<'a> = Vec<Finding<'a>>;

/// Sorts findings into the clusters that each make one suspect. A cluster's fastest finding comes first.
pub(super) fn clusters(findings: Vec<Finding<'_>>, now: f64) -> Vec<Cluster<'_>> {
    let mut clusters: Vec<Cluster<'_>> = findings.into_iter().map(|finding| vec![finding]).collect();
    largest_first(&mut clusters, pace);
    // The function at this distance from the user's line: 0 is the line's own, and 1 its caller.
    let function = |cluster: &Cluster<'_>, distance: usize| {
        cluster[0].stacks[0].paths().by_function.iter().rev().nth(distance).copied()
    };
    let in_step = |a: &Cluster<'_>, b: &Cluster<'_>| a.iter().take(8).any(|a| grow_in_step(a, &b[0], now));

    clusters = join(clusters, &|it| Some(it[0].stacks[0].line()), &|_, _| true);
    // A leaked autograd graph grows at every line of a model.
    let model = |it: &Cluster<'_>| {
        let lead = it[0].stacks[0];
        lead.paths().by_function.first().copied().filter(|_| calls_tensor_library(&lead.stack))
    };
    clusters = join(clusters, &model, &|_, _| true);
    clusters = join(clusters, &|it| function(it, 0), &in_step);

    // An entry is often built in one function, and stored by that function's caller. Only this one step is taken, from
    // the innermost functions: further out is a request handler, which all of a service's leaks share.
    let mut order: Vec<usize> = (0..clusters.len()).collect();
    largest_first(&mut order, |&index| clusters[index][0].stacks[0].paths().by_function.len() as f64);
    let (mut by_function, mut callers) = (IndexMap::<Option<u64>, Vec<usize>>::new(), HashSet::new());
    clusters.iter().enumerate().for_each(|(index, it)| by_function.entry(function(it, 0)).or_default().push(index));
    for inner in order {
        let Some(caller) = function(&clusters[inner], 1).filter(|_| !callers.contains(&inner)) else { continue };
        let is_caller = |&outer: &usize| outer != inner && in_step(&clusters[outer], &clusters[inner]);
        if let Some(outer) = by_function.get(&Some(caller)).into_iter().flatten().copied().find(is_caller) {
            let moved = std::mem::take(&mut clusters[inner]);
            clusters[outer].extend(moved);
            callers.insert(outer);
        }
    }
    clusters.retain(|cluster| !cluster.is_empty());

    // With every block tracked, each of many small leaks is found by itself. Their caller gathers them.
    let total: f64 = clusters.iter().map(pace).sum();
    clusters = join(clusters, &|it| function(it, 1).filter(|_| pace(it) < total / 20.0), &|_, _| true);
    clusters.iter_mut().for_each(|cluster| largest_first(cluster, |finding| finding.rise.pace()));
    clusters
}

fn pace(cluster: &Cluster<'_>) -> f64 {
    cluster.iter().map(|finding| finding.rise.pace()).sum()
}

/// Adds each cluster to the first earlier one that has the same key and that it `fits`.
fn join<'a>(
    clusters: Vec<Cluster<'a>>,
    key: &dyn Fn(&Cluster<'a>) -> Option<u64>,
    fits: &dyn Fn(&Cluster<'a>, &Cluster<'a>) -> bool,
) -> Vec<Cluster<'a>> {
    let (mut joined, mut by_key) = (Vec::<Cluster<'a>>::new(), IndexMap::<Option<u64>, Vec<usize>>::new());
    for cluster in clusters {
        let key = key(&cluster);
        let candidates = by_key.entry(key).or_default();
        match candidates.iter().find(|&&index| fits(&joined[index], &cluster)) {
            Some(&index) => joined[index].extend(cluster),
            None => {
                candidates.extend(key.map(|_| joined.len()));
                joined.push(cluster);
            }
        }
    }
    joined
}

/// Whether two findings could be parts of one object: they began at about the same time, and keep about as many
/// blocks. A container keeps no such count, and fits with whatever it may hold.
fn grow_in_step(a: &Finding<'_>, b: &Finding<'_>, now: f64) -> bool {
    let is_within = |factor: f64, a: f64, b: f64| a <= factor * b && b <= factor * a;
    let began_together = is_within(2.5, now - a.rise.since, now - b.rise.since);
    match (a.evidence, b.evidence) {
        (Evidence::Survivors { blocks_per_time: a }, Evidence::Survivors { blocks_per_time: b }) => {
            began_together && is_within(8.0, a, b)
        }
        (Evidence::Container { .. }, Evidence::Container { .. }) => false,
        (Evidence::Container { .. }, _) | (_, Evidence::Container { .. }) => true,
        _ => began_together,
    }
}

/// Whether the user's line called into a library that builds autograd graphs.
fn calls_tensor_library(stack: &Stack) -> bool {
    let is_library = |file: &str| ["candle-", "burn-", "dfdx-"].iter().any(|library| file.starts_with(library));
    let mut inner = stack.frames().iter().take_while(|frame| stack.location().is_some_and(|it| it != *frame));
    inner.any(|frame| frame.0.origin == Origin::Dependency && frame.short_file().is_some_and(is_library))
}
