//! Says what a block is, from the code that allocated it. Rust keeps no types at run time.

use std::collections::HashMap;
use std::sync::Arc;

use super::Holder;
use crate::snapshot::origin::Origin;
use crate::snapshot::{Frame, Stack, TensorInfo};

/// The standard library's files, and what they allocate. The first that fits counts.
const CONTAINERS: [(&str, &str); 14] = [
    ("hashbrown", "table"),
    ("/btree/", "B-tree node"),
    ("/vec_deque/", "VecDeque"),
    ("/linked_list", "list node"),
    ("/mpmc/", "channel"),
    ("alloc/src/string", "String"),
    ("alloc/src/fmt", "String"),
    ("alloc/src/str.rs", "String"),
    ("alloc/src/sync", "Arc"),
    ("alloc/src/rc", "Rc"),
    ("alloc/src/boxed", "Box"),
    ("alloc/src/raw_vec", "Vec"),
    ("alloc/src/vec/", "Vec"),
    ("alloc/src/slice", "Vec"),
];

/// Blocks that fold into one row.
pub(super) struct Kind {
    pub(super) holder: Holder,
    /// That of one of them.
    pub(super) stack: Arc<Stack>,
    pub(super) tensor: Option<TensorInfo>,
    /// Whether it counts references, for all that is known.
    pub(super) may_be_counted: bool,
    /// Whether it is a thread's name, which a handle in C's heap holds even after the thread has ended.
    pub(super) is_thread_name: bool,
}

/// The kinds of some stacks and labels, and the number of each one's kind.
pub(super) fn sort(origins: Vec<(Arc<Stack>, Option<TensorInfo>)>) -> (Vec<Kind>, Vec<u32>) {
    let (mut kinds, mut numbers) = (Vec::new(), HashMap::new());
    let number = |(stack, tensor): (Arc<Stack>, Option<TensorInfo>)| {
        let container = container(stack.frames());
        let may_be_counted = container.as_ref().is_none_or(|name| name.starts_with("Rc") || name.starts_with("Arc"));
        let is_thread_name = is_thread_name(stack.frames());
        let name = match (&tensor, stack.operation().and_then(Frame::callee_name)) {
            _ if is_thread_name => "thread name".to_owned(),
            (Some(tensor), _) => format!("tensor {:?}", tensor.name()),
            (None, Some(operation)) => format!("{} in {operation}", container.as_deref().unwrap_or("block")),
            (None, None) => container.unwrap_or_else(|| "block".to_owned()),
        };
        *numbers.entry((stack.line(), name.clone())).or_insert_with(|| {
            let holder = Holder { name: name.into(), location: stack.headline().cloned() };
            kinds.push(Kind { holder, stack, tensor, may_be_counted, is_thread_name });
            kinds.len() as u32 - 1
        })
    };
    let numbers = origins.into_iter().map(number).collect();
    (kinds, numbers)
}

fn container(frames: &[Frame]) -> Option<String> {
    let of = |frame: &Frame| {
        let file = frame.file()?.replace('\\', "/");
        CONTAINERS.iter().find(|(part, _)| file.contains(part)).map(|&(_, name)| name)
    };
    let is_table = |frame: &Frame| of(frame) == Some("table");
    let inner = frames.iter().take_while(|frame| frame.0.origin == Origin::Std || is_table(frame));
    let mut known = inner.filter_map(|frame| Some((of(frame)?, frame)));
    let (mut name, mut frame) = known.next()?;
    // A `Vec` or a `Box` may only be how another container allocates.
    for (outer, outer_frame) in known {
        match (name, outer) {
            ("Vec", "String" | "VecDeque") | ("Box", "Arc" | "Rc" | "B-tree node" | "list node" | "channel") => {}
            _ if name == outer => {}
            _ => break,
        }
        (name, frame) = (outer, outer_frame);
    }
    // Line tables name an inlined `Arc::new` by its type alone.
    let pointee = frame.function().and_then(|function| function.strip_prefix("new<")).and_then(|rest| {
        rest.split(['<', '>']).next()?.rsplit("::").next().filter(|it| it.chars().all(char::is_alphanumeric))
    });
    Some(match pointee.filter(|pointee| matches!(name, "Box" | "Rc" | "Arc") && !pointee.is_empty()) {
        Some(pointee) => format!("{name}<{pointee}>"),
        None => name.to_owned(),
    })
}

fn is_thread_name(frames: &[Frame]) -> bool {
    let mut files = frames.iter().take_while(|frame| frame.0.origin == Origin::Std).filter_map(Frame::file);
    files.any(|file| file.ends_with("/c_str.rs")) && files.any(|file| file.contains("std/src/thread/"))
}
