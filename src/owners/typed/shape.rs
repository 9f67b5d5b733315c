//! Where the values of a type point to memory, and what they find there. Offsets are from the start of the value.

use std::rc::Rc;

use super::labels::NameId;
use crate::owners::dwarf::types::{Tag, TypeId};

pub(super) const WORD: usize = size_of::<usize>();

pub(super) enum Shape {
    Nothing,
    Parts(Vec<Part>),
    /// An enum: for each variant, its tag and its shape.
    Choice(Tag, Vec<(Option<u64>, Rc<Shape>)>),
    Array(TypeId, usize),
    /// A value that may never have been written, or may have been moved away.
    Doubtful(TypeId),
    /// This many bytes, in which any word may be a pointer.
    Words(usize),
    Pointer(Pointer),
    /// A pointer to one of tokio's tasks. That is a root, and has no owner.
    Task,
    List(List),
    Table(Table),
    Tree(Tree),
    View(View),
}

pub(super) struct Part {
    pub(super) offset: usize,
    /// Only the user's own fields and variables have one.
    pub(super) name: Option<NameId>,
    pub(super) shape: Rc<Shape>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hold {
    Owned,
    /// To the two counts of an `Rc` or an `Arc`, which the value follows.
    Shared,
    /// It may own its block, point into another owner's, or dangle.
    Raw,
    /// It is the owner only of a block that was leaked.
    Borrowed,
}

#[derive(Clone, Copy)]
pub(super) struct Pointer {
    pub(super) offset: usize,
    pub(super) hold: Hold,
    pub(super) pointee: TypeId,
    pub(super) extent: Extent,
    /// Whether it counts only if nothing else holds its block.
    pub(super) is_last_resort: bool,
    /// Whether its lowest bits are flags.
    pub(super) is_tagged: bool,
}

/// What says how much there is behind a pointer.
#[derive(Clone, Copy)]
pub(super) enum Extent {
    Type,
    Length(usize),
    Vtable(usize),
}

/// A `Vec` or its like.
#[derive(Clone, Copy)]
pub(super) struct List {
    pub(super) pointer: usize,
    pub(super) capacity: usize,
    pub(super) len: usize,
    /// For a ring: the index of the first element.
    pub(super) head: Option<usize>,
    /// Where it keeps its elements while there are few, and how many fit there. `capacity` is their number meanwhile.
    pub(super) inline: Option<(usize, usize)>,
    pub(super) element: TypeId,
    pub(super) itself: TypeId,
}

/// One of hashbrown's tables.
#[derive(Clone, Copy)]
pub(super) struct Table {
    pub(super) control: usize,
    pub(super) mask: usize,
    pub(super) len: usize,
    pub(super) element: TypeId,
}

#[derive(Clone, Copy)]
pub(super) struct Tree {
    pub(super) root: usize,
    pub(super) height: usize,
    pub(super) len: usize,
    pub(super) itself: TypeId,
    /// An inner node is a leaf followed by pointers. The next offsets are within a leaf.
    pub(super) leaf: TypeId,
    pub(super) leaf_len: usize,
    pub(super) max_len: usize,
    /// The keys and the values.
    pub(super) columns: [(usize, TypeId); 2],
}

/// A `Bytes` or a `BytesMut`: a part of a buffer that others may share.
#[derive(Clone, Copy)]
pub(super) struct View {
    pub(super) pointer: usize,
    pub(super) len: usize,
    /// What it may use of the buffer. Only a `BytesMut` has more than `len`.
    pub(super) capacity: usize,
    /// The pointer to the block with the buffer's size and count, if there is one.
    pub(super) header: usize,
    pub(super) itself: TypeId,
}

impl Shape {
    pub(super) fn is_nothing(&self) -> bool {
        matches!(self, Self::Nothing)
    }

    /// The pointer that a value has, if that is all it has.
    pub(super) fn only_pointer(&self) -> Option<Pointer> {
        match self {
            Self::Pointer(pointer) => Some(*pointer),
            Self::Parts(parts) if parts.len() == 1 => Some(parts[0].shape.only_pointer()?.moved(parts[0].offset)),
            _ => None,
        }
    }
}

impl Pointer {
    pub(super) fn new(hold: Hold, pointee: TypeId) -> Self {
        Self { offset: 0, hold, pointee, extent: Extent::Type, is_last_resort: false, is_tagged: false }
    }

    pub(super) fn moved(self, by: usize) -> Self {
        let extent = match self.extent {
            Extent::Type => Extent::Type,
            Extent::Length(offset) => Extent::Length(offset + by),
            Extent::Vtable(offset) => Extent::Vtable(offset + by),
        };
        Self { offset: self.offset + by, extent, ..self }
    }
}
