//! All of a report's stacks as one tree, which its views share.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use heaptally::export::{Profile, Sample};
use heaptally::{Frame, FrameKind};
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

/// Once the tree has this many nodes, small stacks add only their own line. A browser could not show many more.
const MAX_NODES: usize = 250_000;
/// A stack that has this share of a view's bytes is not small.
const LARGE_SHARE: f64 = 0.0005;

#[derive(Default)]
pub struct Tree {
    /// Each frame's short name, place and full name, with its kind.
    frames: IndexMap<[String; 3], &'static str>,
    /// Each node's parent and frame. Node `n` is at position `n - 1`, since node 0 is the root.
    nodes: IndexSet<(u32, u32), FixedState>,
    /// The position in `frames` of each frame of code.
    code_frames: HashMap<Frame, u32, FixedState>,
    /// The innermost node by the hash of a stack, since the views have mostly the same stacks.
    paths: HashMap<u64, u32, FixedState>,
}

/// A frame's short name and its place, as a table of lines shows them too.
pub fn name_and_place(frame: &Frame) -> (String, String) {
    let line = frame.line().map(|line| format!(":{line}")).unwrap_or_default();
    let place = frame.short_file().map(|file| format!("{file}{line}")).unwrap_or_default();
    (frame.short_function().unwrap_or_else(|| frame.to_string()), place)
}

impl Tree {
    fn frame(&mut self, name: String, place: String, full: &str, kind: &'static str) -> u32 {
        self.frames.insert_full([name, place, full.to_owned()], kind).0 as u32
    }

    fn code_frame(&mut self, frame: &Frame) -> u32 {
        if let Some(&known) = self.code_frames.get(frame) {
            return known;
        }
        let kind = match frame.kind() {
            FrameKind::User => "user",
            FrameKind::Library => "library",
            _ => "runtime",
        };
        let (name, place) = name_and_place(frame);
        let position = self.frame(name, place, frame.function().unwrap_or_default(), kind);
        self.code_frames.insert(frame.clone(), position);
        position
    }

    fn child(&mut self, parent: u32, frame: u32) -> u32 {
        self.nodes.insert_full((parent, frame)).0 as u32 + 1
    }

    /// Adds a profile's stacks. Returns each one's innermost node and its `bytes`, in turn.
    pub fn add(&mut self, profile: &Profile, bytes: impl Fn(&Sample) -> f64) -> Vec<u64> {
        let mut samples = Vec::from_iter(profile.samples().iter().map(|it| (it, bytes(it))).filter(|it| it.1 >= 0.5));
        // Large stacks come first. Those of about one size go in the order of their memory, which is far faster.
        samples.sort_by_cached_key(|&(it, bytes)| (Reverse((bytes as u64).checked_ilog2()), it.frames().as_ptr()));
        let large = LARGE_SHARE * samples.iter().map(|(_, bytes)| bytes).sum::<f64>();
        let mut sizes: IndexMap<u32, u64, FixedState> = IndexMap::default();
        for (sample, bytes) in samples {
            let tag = sample.tag().map(|tag| self.frame(tag.into(), "tag".into(), "", "label"));
            let root = tag.map_or(0, |tag| self.child(0, tag));
            let (key, is_large) = (FixedState::default().hash_one((root, sample.frames())), bytes >= large);
            let known = self.paths.get(&key).copied().filter(|_| !is_large);
            let mut node = known.unwrap_or_else(|| self.path(root, sample.frames(), is_large));
            self.paths.insert(key, node);
            if let Some(tensor) = sample.tensor() {
                let frame = self.frame(tensor.name().into(), "tensor".into(), &tensor.to_string(), "label");
                node = self.child(node, frame);
            }
            let sum = sizes.entry(node).or_default();
            *sum = sum.saturating_add(bytes.round() as u64);
        }
        sizes.into_iter().flat_map(|(node, bytes)| [node.into(), bytes]).collect()
    }

    /// Adds one stack below `node`, and returns its innermost node.
    fn path(&mut self, mut node: u32, frames: &[Frame], is_large: bool) -> u32 {
        let may_grow = is_large || self.nodes.len() < MAX_NODES;
        for (index, frame) in frames.iter().enumerate().rev() {
            let frame = self.code_frame(frame);
            if may_grow {
                node = self.child(node, frame);
            } else if let Some(position) = self.nodes.get_index_of(&(node, frame)) {
                node = position as u32 + 1;
            } else {
                let first = |kind| frames.iter().position(|frame| frame.kind() == kind);
                let line = first(FrameKind::User).or_else(|| first(FrameKind::Library)).unwrap_or(0);
                let gap = self.frame("…".into(), "calls left out".into(), "", "label");
                let line = (line <= index).then(|| self.code_frame(&frames[line]));
                return [gap].into_iter().chain(line).fold(node, |parent, frame| self.child(parent, frame));
            }
        }
        node
    }

    /// A parent is written as how far back it is, which is mostly 1.
    pub fn into_json(self) -> Value {
        let nodes = self.nodes.iter().zip(1..).flat_map(|(&(parent, frame), node)| [node - parent, frame]);
        let frames = self.frames.iter().map(|([name, place, full], kind)| json!([name, place, full, kind]));
        json!({ "frames": frames.collect::<Value>(), "nodes": nodes.collect::<Vec<u32>>() })
    }
}
