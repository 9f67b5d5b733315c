//! Adds nodes for the roots, so that every block hangs from one: a true root, or a way of being lost.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::Holder;
use super::graph::{Graph, Node};
use super::kinds::Kind;
use super::roots::{Root, Strength};
use super::scan::Blocks;

/// What a node that is no block stands for.
pub(super) enum Anchor {
    /// The one node above all true roots.
    Top,
    /// A static or a thread-local.
    Variable(Holder),
    /// A stack or the like: many owners that have no name.
    Place(Holder),
    Unknown,
    Forgotten,
    /// Cycles that are formed by blocks of these kinds.
    Cycle(Vec<u32>),
}

/// Returns the new nodes' meanings, in order. Unless the scan `is_sure`, nothing is lost.
pub(super) fn anchor(
    graph: &mut Graph,
    mut roots: Vec<Root>,
    blocks: &Blocks,
    kinds: &[Kind],
    is_sure: bool,
) -> Vec<Anchor> {
    let names =
        (0..).zip(&blocks.kinds).filter(|&(_, &kind)| kinds[kind as usize].is_thread_name).map(|(node, _)| node);
    roots.push(Root { holder: Holder::root("a thread's handle"), strength: Strength::Weak, targets: names.collect() });
    let targets = |strength: Strength| {
        roots.iter().filter(move |root| root.strength == strength).flat_map(|root| root.targets.iter().copied())
    };
    let (mut seen, mut nodes) = (vec![false; blocks.len()], Vec::<(Anchor, Vec<Node>)>::new());
    graph.spread(targets(Strength::Strong), &mut seen, |_, _| {});

    // A weak pointer counts only for a part that nothing else points to, and such a part has one way in.
    let (parts, mut ways_in) = (graph.components(targets(Strength::Weak), &mut seen), HashMap::new());
    for root in &roots {
        match root.strength {
            Strength::Strong => nodes.push((Anchor::Variable(root.holder.clone()), root.targets.clone())),
            Strength::Weak => {
                let way_in = |&node: &Node| Some(*ways_in.entry(parts.source_of(node)?).or_insert(node));
                nodes.push((Anchor::Place(root.holder.clone()), root.targets.iter().filter_map(way_in).collect()));
            }
            Strength::Faint => {}
        }
    }
    drop(parts);
    let first = blocks.len() as Node;
    nodes.push((Anchor::Top, (first..first + nodes.len() as Node).collect()));

    let mut unknown: Vec<Node> = targets(Strength::Faint).filter(|&node| !seen[node as usize]).collect();
    graph.spread(unknown.iter().copied(), &mut seen, |_, _| {});
    let (mut forgotten, mut cycles) = (Vec::new(), BTreeMap::<Vec<u32>, Vec<Node>>::new());
    for (way_in, ring) in unreached(graph, blocks, &mut seen) {
        // A list or a tree whose nodes point back is no reference cycle.
        match (is_sure, ring.iter().any(|&kind| kinds[kind as usize].may_be_counted)) {
            (false, _) => unknown.push(way_in),
            (true, false) => forgotten.push(way_in),
            (true, true) => cycles.entry(ring).or_default().push(way_in),
        }
    }
    nodes.push((Anchor::Unknown, unknown));
    nodes.extend(cycles.into_iter().map(|(ring, ways_in)| (Anchor::Cycle(ring), ways_in)));
    nodes.push((Anchor::Forgotten, forgotten));
    nodes.into_iter().map(|(anchor, targets)| (graph.add_node(targets), anchor).1).collect()
}

/// A block of each unseen part that nothing points to, and the kinds in that part if it is a ring.
fn unreached(graph: &Graph, blocks: &Blocks, seen: &mut [bool]) -> Vec<(Node, Vec<u32>)> {
    let parts = graph.components(0..blocks.len() as Node, seen);
    let (mut ways_in, mut entered, mut rings) = (Vec::new(), HashSet::new(), HashMap::<u32, BTreeSet<u32>>::new());
    for (node, part) in (0..blocks.len() as Node).filter_map(|node| Some((node, parts.source_of(node)?))) {
        let is_in_ring = graph.targets(node).iter().any(|&target| parts.of[target as usize] == part);
        if is_in_ring {
            rings.entry(part).or_default().insert(blocks.kinds[node as usize]);
        }
        if !is_in_ring || entered.insert(part) {
            ways_in.push((node, part));
        }
    }
    ways_in.into_iter().map(|(node, part)| (node, rings.remove(&part).into_iter().flatten().collect())).collect()
}
