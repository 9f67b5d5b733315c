//! All of a report's stacks as one tree, which its views and moments share.

use std::collections::HashMap;

use foldhash::fast::FixedState;
use heaptally::{Frame, FrameKind, Site};
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use crate::line::Line;

/// Once the tree has this many nodes or frames, small stacks add only their own line. A browser could not show many more.
const MAX_NODES: usize = 250_000;
const MAX_FRAMES: usize = 15_000;

/// How much of a stack goes into the tree.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Whole,
    /// All of it while there is room, and then the callers that the tree has already, and its line.
    IfRoom,
    Line,
    /// Not even its line.
    Nothing,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    User,
    /// In the executable, and with no source that tells whose it is.
    Executable,
    Library,
    Runtime,
    Label,
}

#[derive(Default)]
pub struct Tree {
    /// Each frame's short name, place and full name, with its kind.
    frames: IndexMap<[String; 3], Kind>,
    /// Each node's parent and frame. Node `n` is at position `n - 1`, since node 0 is the root.
    nodes: IndexSet<(u32, u32), FixedState>,
    /// The position in `frames` of each frame of code.
    code_frames: HashMap<Frame, u32, FixedState>,
}

impl Tree {
    fn label(&mut self, parent: u32, [name, what, full]: [&str; 3]) -> u32 {
        let frame = self.frames.insert_full([name, what, full].map(str::to_owned), Kind::Label).0;
        self.child(parent, frame as u32)
    }

    fn code_frame(&mut self, frame: &Frame) -> u32 {
        if let Some(&known) = self.code_frames.get(frame) {
            return known;
        }
        let is_shared = frame.module().is_some_and(|path| path.ends_with(".so") || path.contains(".so."));
        let is_packaged =
            |file: &str| file.ends_with(".rs") || file.ends_with(".go") || file.starts_with("/usr/include/");
        let kind = match frame.kind() {
            FrameKind::User => Kind::User,
            FrameKind::Library if is_shared || frame.file().is_some_and(is_packaged) => Kind::Library,
            FrameKind::Library => Kind::Executable,
            _ => Kind::Runtime,
        };
        let Line { name, place } = Line::of_frame(frame);
        let position =
            self.frames.insert_full([name, place, frame.function().unwrap_or_default().into()], kind).0 as u32;
        self.code_frames.insert(frame.clone(), position);
        position
    }

    fn child(&mut self, parent: u32, frame: u32) -> u32 {
        self.nodes.insert_full((parent, frame)).0 as u32 + 1
    }

    /// Adds a site's stack, between its tag and its tensor. Returns the innermost node.
    pub fn add(&mut self, site: &Site, tag: Option<&str>, detail: Detail) -> u32 {
        let mut node = tag.map_or(0, |tag| self.label(0, [tag, "tag", ""]));
        let has_room = self.nodes.len() < MAX_NODES && self.frames.len() < MAX_FRAMES;
        let mut frames = site.frames().iter().rev().peekable();
        while let Some(frame) = frames.peek() {
            node = match detail {
                Detail::Whole | Detail::IfRoom if has_room || detail == Detail::Whole => {
                    let frame = self.code_frame(frame);
                    self.child(node, frame)
                }
                Detail::IfRoom => {
                    match self.code_frames.get(frame).and_then(|&it| self.nodes.get_index_of(&(node, it))) {
                        Some(position) => position as u32 + 1,
                        None => break,
                    }
                }
                _ => break,
            };
            frames.next();
        }
        if frames.next().is_some() {
            node = self.label(node, ["…", "calls left out", ""]);
            let line = site.headline().filter(|_| detail != Detail::Nothing).map(|line| self.code_frame(line));
            node = line.map_or(node, |line| self.child(node, line));
        }
        site.tensors().first().map_or(node, |tensor| self.label(node, [tensor.name(), "tensor", &tensor.to_string()]))
    }

    /// A parent is written as how far back it is, which is mostly 1.
    pub fn into_json(self) -> Value {
        // Without the user's Rust or Go, as in a profile from C++ or a build with no lines, the executable is the user's.
        let knows_user = self.frames.values().any(|&kind| kind == Kind::User);
        let name_of = |kind: Kind| match kind {
            Kind::User => "user",
            Kind::Executable if !knows_user => "user",
            Kind::Executable | Kind::Library => "library",
            Kind::Runtime => "runtime",
            Kind::Label => "label",
        };
        let nodes = self.nodes.iter().zip(1..).flat_map(|(&(parent, frame), node)| [node - parent, frame]);
        let frames = self.frames.iter().map(|([name, place, full], &kind)| json!([name, place, full, name_of(kind)]));
        json!({ "frames": frames.collect::<Value>(), "nodes": nodes.collect::<Vec<u32>>() })
    }
}
