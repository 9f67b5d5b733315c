//! One walk, from opening the debug information to its result.

use std::sync::Arc;

use super::heap::{Claim, Heap};
use super::labels::Role;
use super::queue::Rank;
use super::shapes::Shapes;
use super::walk::Walk;
use crate::engine::RecursionGuard;
use crate::owners::blocks::Blocks;
use crate::owners::dwarf::index::{Index, Units, with_index};
use crate::owners::dwarf::types::{Types, UNKNOWN};
use crate::owners::found::Field;
use crate::owners::graph::NONE;
use crate::owners::memory::Memory;
use crate::owners::places::Places;
use crate::owners::type_names;
use crate::owners::variables::{self, Variables};
use crate::symbols::UserCode;
use crate::sys;

pub(super) fn shapes_of<'a>(index: &'a Index<'a>, user_code: &UserCode) -> Shapes<'a> {
    let crates = index.crates_in(user_code).into_iter();
    Shapes::new(Types::new(index), crates.chain(user_code.crate_names()).map(str::to_owned).collect())
}

/// The cache grows with the number of blocks, since a list that jumps around the heap is slow to read without it.
pub(super) fn cache_bytes(blocks: &Blocks) -> usize {
    (16 * blocks.len()).max(16 << 20)
}

impl Walk<'_, '_> {
    /// Claims all that the roots lead to.
    pub(super) fn run(&mut self, variables: &Variables) {
        let covered = self.add_typed_variables();
        self.run_down_to(Rank::Sure);
        self.add_locals();
        self.run_with_tasks();
        self.add_untyped_variables(variables, covered);
        self.run_down_to(Rank::Guess);
        self.add_stacks(!variables.statics.is_empty());
        self.run_down_to(Rank::Guess);
    }
}

/// Walks this process's own `blocks`. Returns the fields that hold them, and for each block the position of its field.
/// `None` if the build has no types.
pub(in crate::owners) fn fields_of(
    guard: &RecursionGuard,
    path: &str,
    blocks: &Blocks,
    places: &Places,
) -> Option<(Vec<Option<Field>>, Vec<u32>)> {
    let user_code = UserCode::current(guard);
    with_index(path.as_ref(), &user_code, Units::Users, |index| {
        index.has_types.then_some(())?;
        let (shapes, source) = (shapes_of(index, &user_code), &mut read_own_memory);
        let mut walk = Walk::new(&shapes, Memory::new(source, cache_bytes(blocks)), Heap::new(blocks, true, places));
        walk.run(variables::of(path));
        let field = |label: usize| {
            let name = shapes.names.of(&walk.found.labels.tree, label as u32);
            let type_name = type_names::short(type_names::without_wrappers(&shapes.types.full_name(name.ty))).into();
            (name.ty != UNKNOWN)
                .then(|| Field { name: (name.role == Role::Field).then(|| Arc::from(&*name.text)), type_name })
        };
        let is_typed = |claim: Claim| !matches!(claim, Claim::Unclaimed | Claim::Guessed { .. });
        let labels = walk.heap.records.iter().map(|record| if is_typed(record.claim) { record.label } else { NONE });
        Some(((0..walk.found.labels.values.len()).map(field).collect(), labels.collect()))
    })
}

fn read_own_memory(address: usize, bytes: &mut [u8]) -> std::io::Result<()> {
    const WORD: usize = size_of::<usize>();
    let (mut words, mut done) = (vec![0_usize; bytes.len() / WORD], 0);
    while done < words.len() {
        // A read stops at a page that is not mapped.
        done += sys::read_words(address + done * WORD, &mut words[done..])?.max(sys::PAGE / WORD);
    }
    bytes.chunks_exact_mut(WORD).zip(words).for_each(|(bytes, word)| bytes.copy_from_slice(&word.to_ne_bytes()));
    Ok(())
}
