//! A directed graph in two arrays, and walks over it that use no call stack.

pub(super) type Node = u32;
pub(super) const NONE: Node = Node::MAX;

/// Nodes are numbered in the order that they are ended.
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

    /// Adds an edge from `node`, and ends all nodes before it.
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

    /// The graph with each edge turned round and both its ends renumbered. Nodes whose number is `NONE` are left out.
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

    /// Visits what `starts` reach and is not yet `seen`, nearest first, each with the node that it was reached from.
    pub(super) fn spread(
        &self,
        starts: impl IntoIterator<Item = Node>,
        seen: &mut [bool],
        mut visit: impl FnMut(Node, Node),
    ) {
        let mut queue = std::collections::VecDeque::new();
        let mut reach = |node: Node, from: Node, queue: &mut std::collections::VecDeque<Node>| {
            if !std::mem::replace(&mut seen[node as usize], true) {
                visit(node, from);
                queue.push_back(node);
            }
        };
        starts.into_iter().for_each(|node| reach(node, NONE, &mut queue));
        while let Some(from) = queue.pop_front() {
            self.targets(from).iter().for_each(|&node| reach(node, from, &mut queue));
        }
    }

    /// The components of what `starts` reach and is not yet `seen`, which it then is. This is Tarjan's algorithm.
    pub(super) fn components(&self, starts: impl IntoIterator<Item = Node>, seen: &mut [bool]) -> Components {
        let (mut of, mut is_source) = (vec![NONE; self.len()], Vec::new());
        // A node's place among the open ones serves as its number. `low` is the lowest that it reaches.
        let (mut low, mut open) = (vec![NONE; self.len()], Vec::<Node>::new());
        // A node, its place, and how many of its edges have been followed.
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
                // An edge to a new node is looked at again once that node is done.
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
    /// The component of `node`, if nothing else in this part points to it.
    pub(super) fn source_of(&self, node: Node) -> Option<u32> {
        Some(self.of[node as usize]).filter(|&component| component != NONE && self.is_source[component as usize])
    }
}
