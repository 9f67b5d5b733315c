//! Puts each block in the row of what retains it.
//!
//! A block's label is the path that first reached it. Where a block is shared, that path says too much. So each block goes
//! in its dominator's row, extended by only the names between that dominator and itself.

use std::collections::{HashMap, HashSet};

use foldhash::fast::FixedState;
use indexmap::IndexMap;

use super::heap::{Claim, Record, SPARE_UNIT};
use super::labels::{Label, Labels, Name, Names, Role};
use super::shapes::Shapes;
use super::walk::{Findings, root_node};
use crate::owners::dominators::for_each_with_dominator;
use crate::owners::dwarf::types::{TypeId, UNKNOWN};
use crate::owners::fold::{Folded, Member, ancestors};
use crate::owners::graph::{Graph, NONE, Node};
use crate::owners::type_names::without_wrappers;

pub(super) const SHARED: &str = "shared by several owners";

/// Sums over a row's own blocks.
#[derive(Clone, Copy, Default)]
pub(super) struct Facts {
    /// At most this many values have the row's name.
    pub(super) values: u64,
    pub(super) entries: u64,
    pub(super) tasks: u64,
    pub(super) guessed: u64,
    pub(super) spare: u64,
    pub(super) pinned: u64,
}

pub(super) struct Retained {
    pub(super) tree: Folded,
    /// By group.
    pub(super) facts: Vec<Facts>,
}

/// Follows the roots in the graph: a node for the reference cycles, one for the other blocks that no root reaches, and the top.
const LAST_NODES: [&str; 3] = ["reference cycle", "no known owner", SHARED];

fn graph_of(records: &[Record], found: &mut Findings) -> Graph {
    let (blocks, mut edges) = (records.len() as Node, std::mem::take(&mut found.edges));
    edges.iter_mut().filter(|edge| edge.0 >= blocks).for_each(|edge| edge.0 = blocks + root_node(edge.0));
    edges.sort_unstable();
    let roots = Vec::from_iter(blocks..blocks + found.roots.len() as Node);
    let mut graph = Graph::with_capacity(records.len() + roots.len() + LAST_NODES.len());
    edges.into_iter().for_each(|(from, to)| graph.add_edge(from as usize, to));
    graph.end_nodes(records.len() + roots.len());

    let mut seen = vec![false; graph.len()];
    graph.breadth_first(&roots, &mut seen, &mut |_, _| {});
    let (parts, mut entries) =
        (graph.components(0..blocks, &mut seen), IndexMap::<u32, (Node, bool), FixedState>::default());
    for (node, part) in (0..blocks).filter_map(|node| Some((node, parts.source_of(node)?))) {
        // Nothing outside its component points to it, so if all its references have been met, they form a cycle.
        let is_cycle = matches!(records[node as usize].claim, Claim::Shared { unseen: 0, .. })
            && graph.targets(node).iter().any(|&target| parts.of[target as usize] == part);
        let entry = entries.entry(part).or_insert((node, is_cycle));
        *entry = if is_cycle && !entry.1 { (node, true) } else { *entry };
    }
    let unreached =
        [true, false].map(|is_cycle| graph.add_node(entries.values().filter(|it| it.1 == is_cycle).map(|it| it.0)));
    graph.add_node(roots.into_iter().chain(unreached));
    graph
}

/// Whether `name` is a field that is itself an `Rc` or an `Arc` of `ty`, and not a container of them.
fn is_handle(shapes: &Shapes<'_>, name: &Name, ty: TypeId) -> bool {
    let inner = |ty: TypeId| without_wrappers(&shapes.types.full_name(ty)).to_owned();
    name.role == Role::Field && ty != UNKNOWN && inner(name.ty) == inner(ty)
}

pub(super) fn fold(shapes: &Shapes<'_>, records: &[Record], found: &mut Findings) -> Retained {
    let (names, graph) = (&shapes.names, graph_of(records, found));
    let mut rows = Rows {
        names,
        labels: &found.labels,
        tree: Folded::new(graph.len()),
        facts: Vec::new(),
        counted: HashSet::default(),
    };
    let mut known = HashMap::<(u32, Label, Label), u32, FixedState>::default();
    let label_of = |node: Node| match records.get(node as usize) {
        Some(record) => Some(record.label),
        None => found.roots.get_index(node as usize - records.len()).copied(),
    };
    let mut tops = HashMap::<_, u32, FixedState>::default();
    let mut handles = HashMap::<(Label, TypeId), bool, FixedState>::default();
    for_each_with_dominator(&graph, graph.len() as Node - 1, |node, dominator| {
        let Some(record) = records.get(node as usize) else {
            if let Some(label) = label_of(node) {
                let group = rows.enter(NONE, label);
                rows.tree.place(node, group, None);
            }
            return;
        };
        let group = match label_of(dominator) {
            Some(from) => {
                let to = found.common_labels.get(&node).copied().unwrap_or(record.label);
                let above = rows.tree.group_of[dominator as usize];
                if from == to {
                    above
                } else {
                    *known.entry((above, from, to)).or_insert_with(|| rows.extend(above, from, to))
                }
            }
            None => {
                let ty = if let Claim::Shared { ty, .. } = record.claim { ty } else { UNKNOWN };
                let name = || {
                    names.add(Name::new(
                        Role::Root,
                        LAST_NODES[dominator as usize + LAST_NODES.len() - graph.len()],
                        ty,
                    ))
                };
                let group = *tops.entry((dominator, ty)).or_insert_with(|| rows.tree.child(NONE, Member::Kind(name())));
                let first = names.of(&found.labels.tree, record.label);
                let is_shared = dominator as usize == graph.len() - 1;
                if is_shared && *handles.entry((record.label, ty)).or_insert_with(|| is_handle(shapes, &first, ty)) {
                    // Many clones of a field may point here, but they stand for one value.
                    let field = rows.tree.child(group, found.labels.tree.groups[record.label as usize].member);
                    rows.facts(field).values += 1;
                    field
                } else if first.role == Role::Sampled && ty == UNKNOWN {
                    rows.enter(group, record.label)
                } else {
                    group
                }
            }
        };
        rows.add(node, group, record);
    });
    rows.facts.resize(rows.tree.groups.len(), Facts::default());
    Retained { tree: rows.tree.finish(), facts: rows.facts }
}

struct Rows<'a> {
    names: &'a Names,
    labels: &'a Labels,
    tree: Folded,
    facts: Vec<Facts>,
    /// The labels whose values each row has counted.
    counted: HashSet<(u32, Label), FixedState>,
}

impl Rows<'_> {
    fn facts(&mut self, group: u32) -> &mut Facts {
        self.facts.resize(self.tree.groups.len(), Facts::default());
        &mut self.facts[group as usize]
    }

    /// The row below `parent` that has the last name of `label`.
    fn enter(&mut self, parent: u32, label: Label) -> u32 {
        let group = self.tree.child(parent, self.labels.tree.groups[label as usize].member);
        if self.counted.insert((group, label)) {
            self.facts(group).values += self.labels.values[label as usize];
        }
        group
    }

    /// Goes down from `group` by the names that `to` has beyond `from`.
    fn extend(&mut self, group: u32, from: Label, to: Label) -> u32 {
        let labels = &self.labels.tree;
        let common = labels.common_ancestor(from, to);
        let mut steps: Vec<Label> = ancestors(&labels.groups, to).take_while(|&label| label != common).collect();
        // In a recursive type, a field's label can be above its holder's.
        steps.extend((to == common && to != NONE).then_some(to));
        steps.retain(|&label| matches!(self.names.of(labels, label).role, Role::Field | Role::Sampled));
        steps.into_iter().rfold(group, |group, label| self.enter(group, label))
    }

    fn add(&mut self, node: Node, group: u32, record: &Record) {
        self.tree.place(node, group, Some(record.size));
        let (facts, bytes) = (self.facts(group), |units: u32| u64::from(units) * SPARE_UNIT as u64);
        match record.claim {
            Claim::Unclaimed | Claim::Guessed { .. } => facts.guessed += record.size as u64,
            Claim::Owned { entries, spare } => {
                (facts.entries, facts.spare) = (facts.entries + u64::from(entries), facts.spare + bytes(spare))
            }
            Claim::Viewed { spare } => facts.pinned += bytes(spare),
            Claim::Task => facts.tasks += 1,
            Claim::Shared { .. } => {}
        }
    }
}
