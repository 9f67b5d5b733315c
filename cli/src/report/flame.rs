//! All of a report's stacks as one tree, which its views share.

use std::collections::HashMap;

use heaptally::export::{Profile, Sample};
use heaptally::{Frame, FrameKind};
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

#[derive(Default)]
pub struct Tree {
    /// Each frame's short name, place and full name, with its kind.
    frames: IndexMap<[String; 3], &'static str>,
    /// Each node's parent and frame. Node `n` is at position `n - 1`, since node 0 is the root.
    nodes: IndexSet<(usize, usize)>,
}

/// A frame's short name and its place, as a table of lines shows them too.
pub fn name_and_place(frame: &Frame) -> (String, String) {
    let line = frame.line().map(|line| format!(":{line}")).unwrap_or_default();
    let place = frame.short_file().map(|file| format!("{file}{line}")).unwrap_or_default();
    (frame.short_function().unwrap_or_else(|| frame.to_string()), place)
}

impl Tree {
    fn frame(&mut self, name: String, place: String, full: &str, kind: &'static str) -> usize {
        self.frames.insert_full([name, place, full.to_owned()], kind).0
    }

    fn child(&mut self, parent: usize, frame: usize) -> usize {
        self.nodes.insert_full((parent, frame)).0 + 1
    }

    /// Adds a profile's stacks. Returns each one's innermost node and its `bytes`, in turn.
    pub fn add(&mut self, profile: &Profile, bytes: impl Fn(&Sample) -> f64) -> Vec<u64> {
        let (mut sizes, mut known) = (Vec::new(), HashMap::new());
        for sample in profile.samples().iter().filter(|sample| bytes(sample) >= 0.5) {
            let mut path: Vec<usize> =
                Vec::from_iter(sample.tag().map(|tag| self.frame(tag.into(), "tag".into(), "", "label")));
            for frame in sample.frames().iter().rev() {
                path.push(*known.entry(frame).or_insert_with(|| {
                    let kind = match frame.kind() {
                        FrameKind::User => "user",
                        FrameKind::Library => "library",
                        _ => "runtime",
                    };
                    let (name, place) = name_and_place(frame);
                    self.frame(name, place, frame.function().unwrap_or_default(), kind)
                }));
            }
            path.extend(
                sample.tensor().map(|it| self.frame(it.name().into(), "tensor".into(), &it.to_string(), "label")),
            );
            let node = path.into_iter().fold(0, |parent, frame| self.child(parent, frame));
            sizes.extend([node as u64, bytes(sample).round() as u64]);
        }
        sizes
    }

    /// A parent is written as how far back it is, which is mostly 1.
    pub fn into_json(self) -> Value {
        let nodes = self.nodes.iter().zip(1..).flat_map(|(&(parent, frame), node)| [node - parent, frame]);
        let frames = self.frames.iter().map(|([name, place, full], kind)| json!([name, place, full, kind]));
        json!({ "frames": frames.collect::<Value>(), "nodes": nodes.collect::<Vec<usize>>() })
    }
}
