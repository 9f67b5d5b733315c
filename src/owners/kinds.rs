//! Names a block from the code that allocated it, since Rust keeps no types at run time.

use indexmap::IndexMap;

use super::found::{Field, Holder};
use super::type_names;
use crate::analysis::merge_by;
use crate::engine::{Source, guarded};
use crate::model::{Site, number};
use crate::symbols::{Frame, Origin, Stack, with_slashes};

/// Parts of the standard library's file names, and the container that each file allocates for. The first match
/// counts.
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

/// The blocks that fold into one row: those from one line that have the same name.
#[derive(Clone)]
pub(super) struct Kind {
    pub(super) holder: Holder,
    /// The stack and the label of one block of this kind.
    pub(super) example: Site,
    /// Whether the blocks are an `Rc` or an `Arc`, or of an unknown container, and so may form a reference cycle.
    pub(super) may_be_refcounted: bool,
    /// Whether the block is a thread's name, which a handle in C's heap holds even after the thread has ended.
    pub(super) is_thread_name: bool,
}

/// Sorts sites into kinds. `block_kinds` holds each block's position in `sites`, and gets its position in the result.
pub(super) fn classify(sites: Vec<Site>, block_kinds: &mut [u32]) -> Vec<Kind> {
    let mut kinds = IndexMap::new();
    let kind_of = |example: Site| {
        let (container, is_thread_name) = (container(example.frames()), is_thread_name(example.frames()));
        let may_be_refcounted = container.as_ref().is_none_or(|name| name.starts_with("Rc") || name.starts_with("Arc"));
        let name = match (example.tensors.first(), example.operation().and_then(Frame::callee_name)) {
            _ if is_thread_name => "thread name".to_owned(),
            (Some(tensor), _) => format!("tensor {:?}", tensor.name()),
            _ if example.source() == Source::C => match example.c_function().and_then(Frame::function) {
                Some(function) => format!("C block in {function}"),
                None => "C block".to_owned(),
            },
            (None, Some(operation)) => format!("{} in {operation}", container.as_deref().unwrap_or("block")),
            (None, None) => container.unwrap_or_else(|| "block".to_owned()),
        };
        let key = format!("{} {name}", example.stack.line_key());
        let holder = Holder { name: name.into(), location: example.headline().cloned(), field: None };
        number(&mut kinds, key, |_| Kind { holder, example, may_be_refcounted, is_thread_name }) as u32
    };
    let positions: Vec<u32> = sites.into_iter().map(kind_of).collect();
    block_kinds.iter_mut().for_each(|kind| *kind = positions[*kind as usize]);
    kinds.into_values().collect()
}

/// Splits kinds by the field that holds each block. `block_fields` has each block's position in `fields`.
#[cfg_attr(not(all(target_os = "linux", not(miri))), allow(dead_code))]
pub(super) fn split(
    kinds: &[Kind],
    block_kinds: &mut [u32],
    fields: &[Option<Field>],
    block_fields: &[u32],
) -> Vec<Kind> {
    let (mut split, mut known) = (IndexMap::new(), IndexMap::<(u32, u32), u32>::new());
    for (kind, &position) in block_kinds.iter_mut().zip(block_fields) {
        *kind = *known.entry((*kind, position)).or_insert_with(|| {
            let (field, old) = (fields.get(position as usize).cloned().flatten(), &kinds[*kind as usize]);
            number(&mut split, (*kind, field.clone()), |_| Kind {
                holder: Holder { field, ..old.holder.clone() },
                ..old.clone()
            }) as u32
        });
    }
    split.into_values().collect()
}

impl Site {
    /// What its blocks are, as far as its stack tells: `String`, `Vec<Event>`, `Arc<Entry>`, `tensor of f32`. An
    /// element's type is known only where the call was inlined into the user's line, as in a release build.
    pub fn type_name(&self) -> Option<String> {
        guarded(|_| match self.tensors.first() {
            Some(tensor) if tensor.dtype().is_empty() => Some("tensor".to_owned()),
            Some(tensor) => Some(format!("tensor of {}", tensor.dtype())),
            None if self.source() == Source::C => Some("C block".to_owned()),
            None => container_with_element(&self.stack).map(|name| {
                let maps = [("table", "HashMap"), ("B-tree node", "BTreeMap"), ("list node", "LinkedList")];
                let renamed = maps.iter().find_map(|(block, map)| Some(format!("{map}{}", name.strip_prefix(block)?)));
                renamed.unwrap_or(name)
            }),
        })
    }

    /// Merges the sites that have the same [`type_name`](Self::type_name), most live bytes first. A merged site has the
    /// stack of the first of its members.
    pub fn by_type(sites: &[Self]) -> Vec<Self> {
        guarded(|guard| merge_by(guard, sites, &|_, site| site.type_name().unwrap_or_default()))
    }
}

/// As `container`, with the element's type where the stack tells it: `Vec<Event>`.
///
/// Only a function that is inlined into the user's line is believed. The optimiser merges the others with those for any
/// element of the same size.
pub(super) fn container_with_element(stack: &Stack) -> Option<String> {
    let (name, frames) = (container(stack.frames())?, stack.frames());
    let (file, count) = match &*name {
        "Vec" => ("alloc/src/vec/mod.rs", 1),
        "VecDeque" => ("/vec_deque/mod.rs", 1),
        "table" => ("/hash/map.rs", 2),
        "B-tree node" => ("/btree/map.rs", 2),
        _ => return Some(name),
    };
    let location =
        frames.iter().position(|frame| stack.location().is_some_and(|it| std::ptr::eq(it, frame))).unwrap_or(0);
    let inlined = frames[..location].iter().rev().take_while(|frame| frame.is_inlined());
    let method =
        inlined.filter(|frame| frame.file().is_some_and(|it| it.ends_with(file))).last().and_then(Frame::function);
    let arguments = method.map(|method| type_names::split(method).1).unwrap_or_default();
    Some(arguments.get(..count).map_or(name.clone(), |them| format!("{name}<{}>", type_names::short(&them.join(", ")))))
}

/// The standard container that allocated a block with this stack, such as `Vec` or `Arc<Entry>`.
fn container(frames: &[Frame]) -> Option<String> {
    let of = |frame: &Frame| {
        let file = with_slashes(frame.file()?);
        CONTAINERS.iter().find(|(part, _)| file.contains(part)).map(|&(_, name)| name)
    };
    let is_table = |frame: &Frame| of(frame) == Some("table");
    let inner = frames.iter().take_while(|frame| frame.0.origin == Origin::Std || is_table(frame));
    let mut known = inner.filter_map(|frame| Some((of(frame)?, frame)));
    let (mut name, mut frame) = known.next()?;
    // A `String` allocates through `Vec`, and an `Arc` through `Box`. In such cases the outer container gives
    // the name.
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
