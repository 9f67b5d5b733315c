//! All of a report's stacks as one tree, which its views share.

use std::collections::HashMap;

use heaptally::__command::{self as internal, Numbering, Owner};
use heaptally::Frame;
use heaptally::export::{Profile, Sample};
use serde_json::{Value, json};

#[derive(Default)]
pub struct Tree {
    /// Each row is a short name, a place, a full name and a kind.
    frames: Numbering<[String; 3], Value>,
    /// Each row is a parent's number and a frame's. Node 0 is the root, and has no row.
    nodes: Numbering<(usize, usize), [usize; 2]>,
}

/// A frame's short name and its place, as a table of lines shows them too.
pub fn name_and_place(frame: &Frame) -> (String, String) {
    let line = frame.line().map(|line| format!(":{line}")).unwrap_or_default();
    let place = internal::short_file(frame).map(|file| format!("{file}{line}")).unwrap_or_default();
    (internal::short_function(frame).unwrap_or_else(|| frame.to_string()), place)
}

impl Tree {
    fn frame(&mut self, name: String, place: String, full: &str, kind: &str) -> usize {
        self.frames.number([name.clone(), place.clone(), full.to_owned()], |_| json!([name, place, full, kind]))
    }

    fn child(&mut self, parent: usize, frame: usize) -> usize {
        self.nodes.number((parent, frame), |_| [parent, frame]) + 1
    }

    /// Adds a profile's stacks. Returns each one's innermost node and its `bytes`, in turn.
    pub fn add(&mut self, profile: &Profile, bytes: impl Fn(&Sample) -> f64) -> Vec<u64> {
        let (mut sizes, mut known) = (Vec::new(), HashMap::new());
        for sample in profile.samples().iter().filter(|sample| bytes(sample) >= 0.5) {
            let mut path: Vec<usize> =
                Vec::from_iter(sample.tag().map(|tag| self.frame(tag.into(), "tag".into(), "", "label")));
            for frame in sample.frames().iter().rev() {
                path.push(*known.entry(internal::identity(frame)).or_insert_with(|| {
                    let kind = match internal::owner(frame) {
                        Owner::User => "user",
                        Owner::Library => "library",
                        Owner::Runtime => "runtime",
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
        let nodes = self.nodes.rows.iter().zip(1..).flat_map(|(&[parent, frame], node)| [node - parent, frame]);
        json!({ "frames": self.frames.rows, "nodes": nodes.collect::<Vec<usize>>() })
    }
}
