//! Adds a node to the graph for each root, and for each way of having none, so that every block is reachable from
//! one of them.

use indexmap::IndexMap;

use super::blocks::Blocks;
use super::found::Holder;
use super::graph::{Graph, NONE, Node};
use super::roots::{Root, Strength};
use crate::engine::Source;

/// The meaning of a node that is not a block.
pub(super) enum RootNode {
    /// The root of the dominator tree. It points to every `Variable` and `Place`.
    Top,
    /// A static or a thread-local.
    Variable(Holder),
    /// A weak root, such as a stack. Each block that it points to is an owner by itself.
    Place(Holder),
    /// The blocks that were not reached, if the scan cannot be sure that they are lost.
    Unknown,
    /// The lost blocks that form no reference cycle.
    Forgotten,
    /// The lost reference cycles whose blocks are of these kinds.
    Cycle(Vec<u32>),
}

/// Returns the meanings of the new nodes, in order. Unless the scan `is_reliable`, no block is called lost.
pub(super) fn add(graph: &mut Graph, mut roots: Vec<Root>, blocks: &Blocks, is_reliable: bool) -> Vec<RootNode> {
    let names = (0..)
        .zip(&blocks.kind_of)
        .filter(|&(_, &kind)| blocks.kinds[kind as usize].is_thread_name)
        .map(|(node, _)| node);
    roots.push(Root { holder: Holder::root("a thread's handle"), strength: Strength::Weak, targets: names.collect() });
    let targets = |strength: Strength| {
        roots.iter().filter(move |root| root.strength == strength).flat_map(|root| root.targets.iter().copied())
    };
    let (mut seen, mut nodes) = (vec![false; blocks.len()], Vec::<(RootNode, Vec<Node>)>::new());
    graph.breadth_first(&Vec::from_iter(targets(Strength::Strong)), &mut seen, &mut |_, _| {});

    // A weak pointer counts only if it leads into a strongly connected component that no other block points to.
    // All weak pointers into one component are redirected to the same block, which then dominates the rest.
    let parts = graph.components(targets(Strength::Weak), &mut seen);
    let mut entries = vec![NONE; parts.is_source.len()];
    for root in &roots {
        match root.strength {
            Strength::Strong => nodes.push((RootNode::Variable(root.holder.clone()), root.targets.clone())),
            Strength::Weak => {
                let entry = |&node: &Node| {
                    let entry = &mut entries[parts.source_of(node)? as usize];
                    *entry = if *entry == NONE { node } else { *entry };
                    Some(*entry)
                };
                nodes.push((RootNode::Place(root.holder.clone()), root.targets.iter().filter_map(entry).collect()));
            }
            Strength::Possible => {}
        }
    }
    drop((parts, entries));
    let first = blocks.len() as Node;
    nodes.push((RootNode::Top, (first..first + nodes.len() as Node).collect()));

    let mut unknown: Vec<Node> = targets(Strength::Possible).filter(|&node| !seen[node as usize]).collect();
    graph.breadth_first(&unknown, &mut seen, &mut |_, _| {});
    let (mut forgotten, mut cycles) = (Vec::new(), IndexMap::<Vec<u32>, Vec<Node>>::new());
    for (entry, cycle) in unreached(graph, blocks, &mut seen) {
        // C code can keep a pointer where the scan does not look, as in a mapping of its own.
        let is_lost =
            is_reliable && blocks.kinds[blocks.kind_of[entry as usize] as usize].example.source() == Source::Rust;
        // A list or a tree whose nodes point back is no reference cycle.
        match (is_lost, cycle.iter().any(|&kind| blocks.kinds[kind as usize].may_be_refcounted)) {
            (false, _) => unknown.push(entry),
            (true, false) => forgotten.push(entry),
            (true, true) => cycles.entry(cycle).or_default().push(entry),
        }
    }
    nodes.push((RootNode::Unknown, unknown));
    nodes.extend(cycles.into_iter().map(|(cycle, entries)| (RootNode::Cycle(cycle), entries)));
    nodes.push((RootNode::Forgotten, forgotten));
    nodes.into_iter().map(|(meaning, targets)| (graph.add_node(targets), meaning).1).collect()
}

/// Looks at the components of unseen blocks that no other unseen block points to. Returns one block of each, and
/// the sorted kinds of its blocks if the component is a cycle.
fn unreached(graph: &Graph, blocks: &Blocks, seen: &mut [bool]) -> Vec<(Node, Vec<u32>)> {
    let parts = graph.components(0..blocks.len() as Node, seen);
    let mut found: IndexMap<u32, (Node, Vec<u32>)> = IndexMap::new();
    for (node, part) in (0..blocks.len() as Node).filter_map(|node| Some((node, parts.source_of(node)?))) {
        let ((_, kinds), kind) = (found.entry(part).or_insert((node, Vec::new())), blocks.kind_of[node as usize]);
        let is_in_cycle = graph.targets(node).iter().any(|&target| parts.of[target as usize] == part);
        if let (true, Err(index)) = (is_in_cycle, kinds.binary_search(&kind)) {
            kinds.insert(index, kind);
        }
    }
    found.into_values().collect()
}
