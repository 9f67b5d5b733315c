//! Reads which memory a pointer or a container means, and what is in it. Any number that is read may be nonsense.

use super::heap::Request;
use super::queue::{Piece, Task, Trust};
use super::shape::{Extent, Hold, List, Pointer, Shape, Table, Tree, WORD};
use super::walk::Walk;
use crate::owners::dwarf::types::{Layout, TypeId, UNKNOWN};

/// How many control bytes hashbrown reads at once. A table has that many extra.
const GROUP: usize = if cfg!(any(target_arch = "x86_64", target_arch = "x86")) { 16 } else { WORD };

#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) request: Request,
    /// What the list of types counts it as, and how many of that.
    pub(super) counted_as: (TypeId, usize),
    /// For a container: the type that tells which one it is, and its length.
    pub(super) entries: Option<(TypeId, usize)>,
    /// The bytes of unused capacity.
    pub(super) spare: usize,
    pub(super) contents: [Option<Piece>; 2],
}

/// `None` for a value that cannot be valid, and `Some(None)` for one that owns no memory.
pub(super) type Reading = Option<Option<Span>>;

impl Walk<'_, '_> {
    fn field(&mut self, value: usize, offset: usize) -> usize {
        self.memory.word(value.wrapping_add(offset))
    }

    /// What the pointer in the value at `at` points to. If a trait object's type is not known, `count` is its size.
    pub(super) fn target(&mut self, pointer: &Pointer, at: usize) -> Piece {
        let flags = if pointer.is_tagged { self.shapes.types.get(pointer.pointee).align.max(1) - 1 } else { 0 };
        let (ty, count) = match pointer.extent {
            Extent::Type => (pointer.pointee, 1),
            Extent::Length(offset) => (pointer.pointee, self.field(at, offset)),
            Extent::Vtable(offset) => {
                let (vtable, name) = (self.field(at, offset), self.shapes.types.get(pointer.pointee).name);
                // For a `Mutex<dyn Trait>`, the vtable describes only the last field.
                let is_whole = name.trim_start_matches('(').starts_with("dyn ");
                match self.vtables.get(&vtable).copied() {
                    Some(ty) if is_whole && ty != UNKNOWN => (ty, 1),
                    _ => (UNKNOWN, self.field(vtable, WORD)),
                }
            }
        };
        let address = self.field(at, pointer.offset) & !flags;
        let trust = if pointer.is_last_resort { Trust::LastResort } else { Trust::Sure };
        Piece { task: Task::Target(pointer.hold, trust), address, count, ty }
    }

    pub(super) fn span_of_target(&self, Piece { address, count, ty, .. }: Piece, hold: Hold) -> Reading {
        let layout = self.shapes.types.get(ty);
        // A `Path` has no size, and its length is in bytes.
        let (each, align) =
            (if ty == UNKNOWN || count > 1 { layout.size.max(1) } else { layout.size }, layout.align.max(1));
        let (offset, align) = if hold == Hold::Shared { ((2 * WORD).max(align), align.max(WORD)) } else { (0, align) };
        let size = each.checked_mul(count)?.checked_add(offset)?.checked_next_multiple_of(align)?;
        let task = if ty == UNKNOWN { Task::Words } else { Task::Values };
        Some((size > 0).then_some(Span {
            request: Request { start: address, size, align, may_shrink: count > 1 },
            counted_as: (ty, if ty == UNKNOWN { 1 } else { count }),
            entries: (count > 1).then_some((ty, count)),
            spare: 0,
            contents: [Some(Piece { task, address: address.wrapping_add(offset), count, ty }), None],
        }))
    }

    /// The elements of a list, if it keeps them within itself.
    pub(super) fn inline_values(&mut self, list: &List, at: usize) -> Option<Piece> {
        let ((offset, most), count) = (list.inline?, self.field(at, list.capacity));
        (count <= most).then_some(Piece {
            task: Task::Values,
            address: at.wrapping_add(offset),
            count,
            ty: list.element,
        })
    }

    pub(super) fn span_of_list(&mut self, list: &List, at: usize) -> Reading {
        let [start, capacity, len] = [list.pointer, list.capacity, list.len].map(|offset| self.field(at, offset));
        let (head, element) = (list.head.map_or(0, |head| self.field(at, head)), self.shapes.types.get(list.element));
        if element.size == 0 || (capacity, len) == (0, 0) {
            return (start <= 1 << 16).then_some(None);
        }
        let size = element.size.checked_mul(capacity).filter(|_| len <= capacity && head < capacity)?;
        let values = |first: usize, count: usize| {
            Some(Piece {
                task: Task::Values,
                address: start.wrapping_add(first * element.size),
                count,
                ty: list.element,
            })
        };
        // Nobody looks for a number of `u8`s, and an inner container is counted with its own block.
        let is_primitive = matches!(element.layout, Layout::Plain) && element.path.is_empty()
            || matches!(*self.shapes.of(list.element), Shape::List(_) | Shape::View(_) | Shape::Tree(_));
        Some(Some(Span {
            request: Request { start, size, align: element.align, may_shrink: true },
            counted_as: if is_primitive { (list.itself, 1) } else { (list.element, len) },
            entries: (element.size > 1).then_some((list.element, len)),
            spare: (capacity - len) * element.size,
            contents: [values(head, len.min(capacity - head)), values(0, len.saturating_sub(capacity - head))],
        }))
    }

    /// The slots lie just below the control bytes, the first one last.
    pub(super) fn span_of_table(&mut self, table: &Table, at: usize) -> Reading {
        let [control, mask, len] = [table.control, table.mask, table.len].map(|offset| self.field(at, offset));
        if mask == 0 {
            return (len == 0).then_some(None);
        }
        let slots = mask.checked_add(1).filter(|slots| slots.is_power_of_two() && len < *slots)?;
        let element = self.shapes.types.get(table.element);
        let align = element.align.max(GROUP);
        let below = element.size.checked_mul(slots)?.checked_next_multiple_of(align)?;
        let (start, size) = (control.checked_sub(below)?, below.checked_add(slots)?.checked_add(GROUP)?);
        Some(Some(Span {
            request: Request { start, size, align, may_shrink: false },
            counted_as: (table.element, len),
            entries: Some((table.element, len)),
            spare: (slots - slots / 8).saturating_sub(len) * element.size,
            contents: [Some(Piece { task: Task::Table, address: control, count: slots, ty: table.element }), None],
        }))
    }

    pub(super) fn span_of_tree(&mut self, tree: &Tree, at: usize) -> Reading {
        let [root, height, len] = [tree.root, tree.height, tree.len].map(|offset| self.field(at, offset));
        if root == 0 {
            return (len == 0).then_some(None);
        }
        let span = self.span_of_node(tree, root, height);
        (height < 64 && len as u64 <= 1 << 40).then_some(Some(Span {
            counted_as: (tree.itself, 1),
            entries: Some((tree.itself, len)),
            ..span
        }))
    }

    pub(super) fn span_of_node(&self, tree: &Tree, start: usize, height: usize) -> Span {
        let leaf = self.shapes.types.get(tree.leaf);
        let size = leaf.size.saturating_add(if height > 0 {
            ((tree.max_len + 1) * WORD).next_multiple_of(leaf.align)
        } else {
            0
        });
        Span {
            request: Request { start, size, align: leaf.align, may_shrink: false },
            counted_as: (tree.itself, 0),
            entries: None,
            spare: 0,
            contents: [Some(Piece { task: Task::TreeNode, address: start, count: height, ty: tree.itself }), None],
        }
    }

    /// The strong count of the `Rc` or `Arc` at `start`, if both of its counts are believable.
    pub(super) fn strong_count(&mut self, start: usize) -> Option<u32> {
        let [strong, weak] = [0, WORD]
            .map(|offset| u32::try_from(self.field(start, offset)).ok().filter(|it| (1..1 << 30).contains(it)));
        weak.and(strong)
    }
}
