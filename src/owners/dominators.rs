//! The dominator tree, by Lengauer and Tarjan's algorithm with path compression.
//!
//! A node dominates another if every path from the root to that one passes through it. The
//! simpler iterative algorithms are quadratic on a list whose items a map also points to.

use super::graph::{Graph, NONE, Node};

/// Calls `visit` with each node that `root` reaches and that node's immediate dominator, which is `NONE` for the
/// root. A node comes after its dominator.
pub(super) fn for_each_with_dominator(graph: &Graph, root: Node, mut visit: impl FnMut(Node, Node)) {
    let (numbers, nodes, parents) = depth_first(graph, root);
    let sources = graph.reversed(&numbers, nodes.len());
    drop(numbers);
    // From here on, a node is known by its number.
    let count = nodes.len() as u32;
    let mut forest =
        Forest { ancestor: parents.clone(), best: (0..count).collect(), semi: (0..count).collect(), path: Vec::new() };
    let mut dominator = vec![NONE; nodes.len()];
    // `waiting` holds the head of each semidominator's bucket, a linked list. A node in a bucket has no
    // dominator yet, so its entry in `dominator` serves as the link.
    let mut waiting = vec![NONE; nodes.len()];
    for node in (1..count).rev() {
        let parent = parents[node as usize];
        for &source in sources.targets(node) {
            let best = forest.best_above(source, node + 1);
            forest.semi[node as usize] = forest.semi[node as usize].min(forest.semi[best as usize]);
        }
        dominator[node as usize] = std::mem::replace(&mut waiting[forest.semi[node as usize] as usize], node);
        let mut next = std::mem::replace(&mut waiting[parent as usize], NONE);
        while next != NONE {
            let best = forest.best_above(next, node);
            let found = if forest.semi[best as usize] < forest.semi[next as usize] { best } else { parent };
            next = std::mem::replace(&mut dominator[next as usize], found);
        }
    }
    visit(root, NONE);
    for node in 1..nodes.len() {
        if dominator[node] != forest.semi[node] {
            dominator[node] = dominator[dominator[node] as usize];
        }
        visit(nodes[node], nodes[dominator[node] as usize]);
    }
}

/// Numbers the nodes in depth-first preorder. Returns the number of each node, the node of each number, and each
/// number's parent.
fn depth_first(graph: &Graph, root: Node) -> (Vec<u32>, Vec<Node>, Vec<u32>) {
    let mut numbers = vec![NONE; graph.len()];
    let [mut nodes, mut parents, mut followed] = [(); 3].map(|()| Vec::with_capacity(graph.len()));
    let (mut next, mut current) = (Some(root), NONE);
    loop {
        match next {
            Some(node) if numbers[node as usize] == NONE => {
                numbers[node as usize] = nodes.len() as u32;
                parents.push(std::mem::replace(&mut current, nodes.len() as u32));
                nodes.push(node);
                followed.push(0);
            }
            Some(_) => {}
            None if current == 0 => return (numbers, nodes, parents),
            None => current = parents[current as usize],
        }
        next = graph.targets(nodes[current as usize]).get(followed[current as usize] as usize).copied();
        followed[current as usize] += u32::from(next.is_some());
    }
}

/// The part of the depth-first tree that has been processed: the forest of the algorithm's LINK and EVAL steps.
struct Forest {
    ancestor: Vec<u32>,
    /// The node of least semidominator between a node and its `ancestor`.
    best: Vec<u32>,
    semi: Vec<u32>,
    path: Vec<u32>,
}

impl Forest {
    /// EVAL: the node with the least semidominator on the path up from `node`, among the processed nodes, which
    /// are those numbered `linked` and higher.
    fn best_above(&mut self, node: u32, linked: u32) -> u32 {
        if node < linked {
            return node;
        }
        let mut top = node;
        while self.ancestor[top as usize] >= linked {
            self.path.push(top);
            top = self.ancestor[top as usize];
        }
        while let Some(below) = self.path.pop() {
            let (below, above) = (below as usize, self.ancestor[below as usize] as usize);
            if self.semi[self.best[above] as usize] < self.semi[self.best[below] as usize] {
                self.best[below] = self.best[above];
            }
            self.ancestor[below] = self.ancestor[above];
        }
        self.best[node as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reached(edges: &[Vec<Node>], without: Option<Node>) -> Vec<bool> {
        let (mut seen, mut pending) = (vec![false; edges.len()], vec![0]);
        while let Some(node) = pending.pop() {
            if Some(node) != without && !std::mem::replace(&mut seen[node as usize], true) {
                pending.extend(&edges[node as usize]);
            }
        }
        seen
    }

    #[test]
    fn a_node_dominates_exactly_what_its_removal_cuts_off() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let len = random.u32(1..25);
            let edges: Vec<Vec<Node>> =
                (0..len).map(|_| (0..random.u8(..4)).map(|_| random.u32(..len)).collect()).collect();
            let (mut graph, mut dominators) = (Graph::with_capacity(0), vec![None; len as usize]);
            edges.iter().for_each(|targets| _ = graph.add_node(targets.iter().copied()));
            for_each_with_dominator(&graph, 0, |node, dominator| {
                assert!(dominator == NONE || dominators[dominator as usize].is_some(), "a dominator comes first");
                dominators[node as usize] = Some(dominator);
            });
            for removed in 0..len {
                let is_kept = |node: Node| {
                    let mut chain =
                        std::iter::successors(Some(node), |&it| dominators[it as usize].filter(|&it| it != NONE));
                    dominators[node as usize].is_some() && !chain.any(|it| it == removed)
                };
                assert_eq!(Vec::from_iter((0..len).map(is_kept)), reached(&edges, Some(removed)), "{edges:?}");
            }
        }
    }
}
