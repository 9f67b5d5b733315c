//! Searches the call tree for the smallest groups of stacks that keep growing.
//!
//! The search runs over two trees. The first starts at each of the user's lines and branches by caller, so it finds
//! the guilty caller of a shared helper. The second starts at the outermost function and branches by callee, so it
//! finds the function that gathers many small leaks. In both, a node is tested after its children, with the stacks
//! that they have not already explained or cleared.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use foldhash::fast::FixedState;
use indexmap::IndexMap;

use super::growth::{Finding, GrowthTests};
use super::history::{Paths, StackHistory};
use crate::symbols::{Frame, mix};

/// A group with this many tracked blocks speaks for itself. If it is plainly no leak, it stays out of larger groups,
/// where it could only hide one.
const ENOUGH_BLOCKS: usize = 10;

/// The trees are cut off at this depth, since the search recurses and a file can hold a stack of any depth.
const MAX_DEPTH: usize = 200;

fn key(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// A key for the function that a frame is in, whatever the line.
pub(super) fn function_key(frame: &Frame) -> u64 {
    frame.0.function_hash
}

impl StackHistory {
    pub(super) fn paths(&self) -> &Paths {
        self.paths.get_or_init(|| {
            let (stack, line) = (&self.stack, key(self.stack.line_key()));
            Paths {
                by_line: [line]
                    .into_iter()
                    .chain(stack.callers().take(MAX_DEPTH).map(|frame| frame.0.hash))
                    .chain([stack.id()])
                    .collect(),
                by_function: stack.user_frames().iter().copied().take(MAX_DEPTH).map(function_key).collect(),
            }
        })
    }

    pub(super) fn line(&self) -> u64 {
        self.paths().by_line[0]
    }
}

type Group<'a> = Vec<&'a StackHistory>;
type ByKey<'a> = IndexMap<u64, Group<'a>, FixedState>;

pub(super) struct Search<'a> {
    pub(super) tests: GrowthTests<'a>,
    /// The nodes that were growing at the last snapshot.
    pub(super) known: &'a HashSet<u64>,
    /// What has been found, with the key of each node.
    pub(super) found: Vec<(u64, Finding<'a>)>,
}

impl<'a> Search<'a> {
    /// Searches the stacks that nothing in `found` has yet.
    pub(super) fn run(&mut self) {
        let explained: HashSet<u64> =
            self.found.iter().flat_map(|(_, it)| &it.stacks).map(|it| it.stack.id()).collect();
        let stacks = self.tests.history.stacks.iter().filter(|(id, _)| !explained.contains(id));
        let mut rest = Vec::new();
        for (line, group) in split(stacks.map(|(_, stack)| stack).collect(), &|stack| Some(stack.line())).1 {
            rest.extend(self.visit(group, line, 1, |paths| &paths.by_line));
        }
        self.visit(rest, 0, 0, |paths| &paths.by_function);
    }

    /// Searches the subtree of the node at `depth` that has these stacks. Returns those that are still in doubt.
    fn visit(&mut self, group: Group<'a>, node: u64, depth: usize, path: fn(&Paths) -> &[u64]) -> Group<'a> {
        let (mut rest, children) = split(group, &|stack| path(stack.paths()).get(depth).copied());
        let has_own_group = !rest.is_empty() || children.len() > 1;
        for (child, group) in children {
            rest.extend(self.visit(group, mix([node, child]), depth + 1, path));
        }
        if !has_own_group || rest.iter().all(|stack| stack.cohorts.is_empty()) {
            return rest;
        }
        let is_one_line = rest.iter().all(|stack| stack.line() == rest[0].line());
        match self.tests.run(&rest, is_one_line, self.known.contains(&node)) {
            Some(finding) => self.found.push((node, finding)),
            None if !self.is_settled(&rest) => return rest,
            None => {}
        }
        Vec::new()
    }

    /// Whether a group that does not grow has many blocks, and either replaces its old ones or gets no new ones.
    fn is_settled(&self, group: &[&StackHistory]) -> bool {
        let now = self.tests.history.now();
        let cohorts = || group.iter().flat_map(|stack| &stack.cohorts);
        let oldest = cohorts().map(|cohort| now - cohort.born).fold(0.0, f64::max);
        let turns_over = |stack: &&&StackHistory| stack.longest_life > oldest / 3.0;
        let most = |stack: &&StackHistory| stack.levels.iter().map(|it| it.bytes.value).fold(0.0, f64::max);
        let (replaced, all): (f64, f64) =
            (group.iter().filter(turns_over).map(most).sum(), group.iter().map(most).sum());
        group.iter().map(|stack| stack.tracked_blocks()).sum::<usize>() >= ENOUGH_BLOCKS
            && self.tests.unexplained.is_none()
            && (replaced >= 0.8 * all || cohorts().all(|cohort| now - cohort.born > oldest / 2.0))
    }
}

/// The stacks that have no key, and the others by key.
fn split<'a>(group: Group<'a>, key: &dyn Fn(&StackHistory) -> Option<u64>) -> (Group<'a>, ByKey<'a>) {
    let (mut without, mut by_key) = (Vec::new(), ByKey::default());
    group
        .into_iter()
        .for_each(|stack| key(stack).map_or(&mut without, |key| by_key.entry(key).or_default()).push(stack));
    (without, by_key)
}
