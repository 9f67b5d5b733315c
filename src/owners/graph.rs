//! A directed graph in compressed sparse row form. Its walks use no recursion, so a list of any length is safe.

pub(super) type Node = u32;
pub(super) const NONE: Node = Node::MAX;

/// Nodes are built in order: once a node has an edge, no earlier node can get one.
pub(super) struct Graph {
    /// Node `n` has `targets[ends[n]..ends[n + 1]]`.
    ends: Vec<u32>,
    targets: Vec<Node>,
}

/// The strongly connected components of part of a graph.
pub(super) struct Components {
    /// By node: its component, or `NONE` outside that part.
    pub(super) of: Vec<u32>,
    /// By component: whether no other one points to it.
    pub(super) is_source: Vec<bool>,
}

impl Graph {
    pub(super) fn with_capacity(nodes: usize) -> Self {
        let mut ends = Vec::with_capacity(nodes + 1);
        ends.push(0);
        Self { ends, targets: Vec::with_capacity(nodes) }
    }

    pub(super) fn len(&self) -> usize {
        self.ends.len() - 1
    }

    pub(super) fn edges(&self) -> usize {
        self.targets.len()
    }

    /// Adds an edge from `node`, which completes all earlier nodes.
    pub(super) fn add_edge(&mut self, node: usize, target: Node) {
        self.end_nodes(node);
        let is_repeat = self.targets[self.ends[node] as usize..].last() == Some(&target);
        if !is_repeat && self.targets.len() < NONE as usize {
            self.targets.push(target);
        }
    }

    pub(super) fn end_nodes(&mut self, count: usize) {
        self.ends.resize(self.ends.len().max(count + 1), self.targets.len() as u32);
    }

    pub(super) fn add_node(&mut self, targets: impl IntoIterator<Item = Node>) -> Node {
        let node = self.len();
        targets.into_iter().for_each(|target| self.add_edge(node, target));
        self.end_nodes(node + 1);
        node as Node
    }

    pub(super) fn targets(&self, node: Node) -> &[Node] {
        &self.targets[self.ends[node as usize] as usize..self.ends[node as usize + 1] as usize]
    }

    /// The graph with every edge reversed and every node renumbered by `numbers`. Nodes whose number is `NONE`
    /// are left out.
    pub(super) fn reversed(&self, numbers: &[Node], count: usize) -> Self {
        let edges = || {
            let kept = (0..self.len() as Node).filter(|&node| numbers[node as usize] != NONE);
            kept.flat_map(|from| {
                self.targets(from).iter().map(move |&to| (numbers[from as usize], numbers[to as usize]))
            })
        };
        let mut ends = vec![0_u32; count + 1];
        edges().for_each(|(_, to)| ends[to as usize] += 1);
        (1..=count).for_each(|node| ends[node] += ends[node - 1]);
        let mut targets = vec![0; ends[count] as usize];
        for (from, to) in edges() {
            ends[to as usize] -= 1;
            targets[ends[to as usize] as usize] = from;
        }
        Self { ends, targets }
    }

    /// Visits each node that `starts` reach and that is not yet `seen`, nearest first. `visit` also gets the node
    /// that it was reached from, or `NONE`.
    pub(super) fn breadth_first(&self, starts: &[Node], seen: &mut [bool], visit: &mut dyn FnMut(Node, Node)) {
        let mut queue = std::collections::VecDeque::new();
        let mut reach = |node: Node, from: Node, queue: &mut std::collections::VecDeque<Node>| {
            if !std::mem::replace(&mut seen[node as usize], true) {
                visit(node, from);
                queue.push_back(node);
            }
        };
        starts.iter().for_each(|&node| reach(node, NONE, &mut queue));
        while let Some(from) = queue.pop_front() {
            self.targets(from).iter().for_each(|&node| reach(node, from, &mut queue));
        }
    }

    /// Finds the strongly connected components of the nodes that `starts` reach and that are not yet `seen`, and
    /// marks them seen. This is Tarjan's algorithm.
    pub(super) fn components(&self, starts: impl IntoIterator<Item = Node>, seen: &mut [bool]) -> Components {
        let (mut of, mut is_source) = (vec![NONE; self.len()], Vec::new());
        // `open` is Tarjan's stack, and a node's position in it serves as the node's index. `low` is the lowest
        // position that a node is known to reach.
        let (mut low, mut open) = (vec![NONE; self.len()], Vec::<Node>::new());
        // The depth-first path. Each step is a node, its position in `open`, and how many of its edges have been
        // followed.
        let mut path = Vec::<(Node, u32, u32)>::new();
        for start in starts {
            let mut next = Some(start).filter(|&start| !seen[start as usize]);
            loop {
                if let Some(node) = next.take() {
                    (seen[node as usize], low[node as usize]) = (true, open.len() as u32);
                    path.push((node, open.len() as u32, 0));
                    open.push(node);
                }
                let Some(&mut (node, place, ref mut followed)) = path.last_mut() else { break };
                let Some(&target) = self.targets(node).get(*followed as usize) else {
                    path.pop();
                    if low[node as usize] == place {
                        open.drain(place as usize..).for_each(|member| of[member as usize] = is_source.len() as u32);
                        is_source.push(true);
                    }
                    continue;
                };
                // After an edge to a new node has been followed, it is visited a second time, to update `low`.
                if !seen[target as usize] {
                    next = Some(target);
                    continue;
                }
                *followed += 1;
                match of[target as usize] {
                    NONE => low[node as usize] = low[node as usize].min(low[target as usize]),
                    other => is_source[other as usize] = false,
                }
            }
        }
        Components { of, is_source }
    }
}

impl Components {
    /// The component of `node`, if no other component points to it.
    pub(super) fn source_of(&self, node: Node) -> Option<u32> {
        Some(self.of[node as usize]).filter(|&component| component != NONE && self.is_source[component as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn components_are_the_cycles_and_only_unreferenced_ones_are_sources() {
        let mut graph = Graph::with_capacity(0);
        // Two cycles, of which the first points to the second; a lone node; and a node that is already seen.
        for targets in [&[1][..], &[0, 2], &[3], &[2, 5], &[], &[0]] {
            graph.add_node(targets.iter().copied());
        }
        let parts = graph.components(0..6, &mut [false, false, false, false, false, true]);
        assert!(parts.of[0] == parts.of[1] && parts.of[2] == parts.of[3] && parts.of[0] != parts.of[2]);
        assert_eq!(
            [0, 1, 2, 3, 4, 5].map(|node| parts.source_of(node).is_some()),
            [true, true, false, false, true, false]
        );
    }
}
