//! Tests a value that may be dead or of another type, without claiming anything.

use super::heap::Claim;
use super::queue::{Piece, Task};
use super::shape::{Hold, Pointer, Shape};
use super::spans::Reading;
use super::walk::Walk;
use crate::owners::dwarf::types::Tag;

/// How many pointers to go through when a type is tried on memory that may have any other.
pub(super) const TRIAL_DEPTH: u32 = 3;
/// How many values of an array or a container are tested.
const MAX_VALUES: usize = 4;
/// How many of a table's slots are searched for those.
const MAX_SLOTS: usize = 64;

impl Walk<'_, '_> {
    /// The position of the variant that the enum at `at` has.
    pub(super) fn variant(
        &mut self,
        tag: Tag,
        mut tags: impl Iterator<Item = Option<u64>> + Clone,
        at: usize,
    ) -> Option<usize> {
        let value = self.memory.number(at.wrapping_add(tag.offset), tag.size);
        tags.clone().position(|it| it == Some(value)).or_else(|| tags.position(|it| it.is_none()))
    }

    /// How many of the value's pointers lead to a block that it could own. `None` if one does not, or if the value is
    /// invalid in another way. `depth` is how many pointers to go through.
    pub(super) fn check(&mut self, shape: &Shape, at: usize, depth: u32) -> Option<u32> {
        let reading = match shape {
            // It speaks for the value if it is valid, and not against it otherwise.
            &Shape::Doubtful(ty) if depth > 1 => return self.check(&self.shapes.of(ty), at, depth).or(Some(0)),
            Shape::Nothing | Shape::Task | Shape::Doubtful(_) | Shape::Words(_) => return Some(0),
            Shape::Parts(parts) => {
                return parts.iter().map(|it| self.check(&it.shape, at.wrapping_add(it.offset), depth)).sum();
            }
            Shape::Choice(tag, variants) => {
                let variant = self.variant(*tag, variants.iter().map(|it| it.0), at)?;
                return self.check(&variants[variant].1, at, depth);
            }
            &Shape::Array(ty, count) => {
                return self.check_piece(Piece { task: Task::Values, address: at, count, ty }, depth);
            }
            Shape::View(view) => {
                let [len, capacity] = [view.len, view.capacity].map(|offset| self.memory.word(at.wrapping_add(offset)));
                return (len <= capacity && capacity as u64 <= 1 << 40).then_some(0);
            }
            Shape::Pointer(Pointer { hold: Hold::Raw | Hold::Borrowed, .. }) => return Some(0),
            Shape::Pointer(pointer) => {
                let target = self.target(pointer, at);
                let reading = self.span_of_target(target, pointer.hold);
                if pointer.hold == Hold::Shared {
                    match self.heap.fitting(reading??.request).map(|node| self.heap.claim_of(node)) {
                        Some(Claim::Unclaimed) => _ = self.strong_count(target.address)?,
                        Some(Claim::Shared { ty, .. }) => return (ty == target.ty).then_some(1),
                        // An empty `Arc<str>` may be a static.
                        None if target.count == 0 => return Some(0),
                        _ => return None,
                    }
                }
                reading
            }
            Shape::List(list) => match self.inline_values(list, at) {
                Some(values) => return self.check_piece(values, depth),
                None => self.span_of_list(list, at),
            },
            Shape::Table(table) => self.span_of_table(table, at),
            Shape::Tree(tree) => self.span_of_tree(tree, at),
        };
        self.check_span(reading, depth)
    }

    pub(super) fn check_span(&mut self, reading: Reading, depth: u32) -> Option<u32> {
        let Some(span) = reading? else { return Some(0) };
        self.is_free_for(span.request).then_some(())?;
        let inside = span.contents[0].filter(|_| depth > 0).map_or(Some(0), |piece| self.check_piece(piece, depth - 1));
        Some(1 + inside?)
    }

    fn check_piece(&mut self, Piece { task, address, count, ty }: Piece, depth: u32) -> Option<u32> {
        let (shape, size) = (self.shapes.of(ty), self.shapes.types.get(ty).size);
        let values: Vec<usize> = match task {
            _ if shape.is_nothing() => Vec::new(),
            Task::Values => (0..count.min(MAX_VALUES)).map(|index| address.wrapping_add(index * size)).collect(),
            Task::Table => {
                let control = self.memory.bytes(address, count.min(MAX_SLOTS));
                let full = (0..control.len()).filter(|&slot| control[slot] < 128).take(MAX_VALUES);
                full.map(|slot| address - (slot + 1) * size).collect()
            }
            _ => Vec::new(),
        };
        values.into_iter().map(|value| self.check(&shape, value, depth)).sum()
    }
}
