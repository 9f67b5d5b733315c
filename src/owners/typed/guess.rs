//! Goes on where types run out: takes any word that points into a block for a pointer.
//!
//! An `Rc` or an `Arc` can get its type back, if just one of the program's types is valid in it. That is how a reference
//! cycle is named, since nothing typed leads to one.

use super::check::TRIAL_DEPTH;
use super::heap::Claim;
use super::labels::{Name, Role};
use super::queue::{Piece, Rank, Source, Task};
use super::shape::{Hold, WORD};
use super::spans::Span;
use super::walk::Walk;
use crate::owners::dwarf::types::{TypeId, UNKNOWN};
use crate::owners::graph::{NONE, Node};

impl Walk<'_, '_> {
    pub(super) fn follow_words(&mut self, start: usize, len: usize, source: Source) {
        let (first, span) = (start.wrapping_add(start.wrapping_neg() % WORD), self.heap.listed.span());
        for offset in (0..len.saturating_sub(first.wrapping_sub(start)) / WORD).map(|index| index * WORD) {
            let word = self.memory.word(first.wrapping_add(offset));
            if span.contains(&word) {
                self.push_guess(word, source);
            }
        }
    }

    pub(super) fn push_guess(&mut self, address: usize, source: Source) {
        match self.heap.around(address).map(|(node, _)| self.heap.claim_of(node)) {
            Some(Claim::Unclaimed | Claim::Shared { unseen: 1.., .. }) => {
                self.queue.push(Rank::Guess, Piece { task: Task::Guess, address, count: 1, ty: UNKNOWN }, source);
            }
            Some(Claim::Guessed { .. }) => self.guess(address, source),
            _ => {}
        }
    }

    pub(super) fn guess(&mut self, address: usize, source: Source) {
        let Some((node, block)) = self.heap.around(address) else { return };
        let is_from_guess = matches!(self.heap.claim_of(source.node), Claim::Guessed { .. });
        match self.heap.claim_of(node) {
            Claim::Unclaimed if self.infer(node, source.label) => self.found.unsure_edges.push((source, node)),
            Claim::Unclaimed => self.claim_as_guess(node, source),
            // A stack has too many stale words to make a block look shared.
            Claim::Guessed { round } if round == self.round && (is_from_guess || round == 0) && node != source.node => {
                self.share(node, source)
            }
            Claim::Shared { unseen: 1.., .. } if [0, 2 * WORD].contains(&(address - block.start)) => {
                self.found.unsure_edges.push((source, node));
            }
            _ => {}
        }
    }

    fn claim_as_guess(&mut self, node: Node, source: Source) {
        let block = self.heap.listed.range(node as usize);
        let label =
            self.sampled_names.get(&node).map_or(source.label, |&name| self.found.labels.enter(source.label, name));
        let inside = self.claim(
            node,
            block.start,
            block.len(),
            Claim::Guessed { round: self.round },
            Source { label, ..source },
        );
        self.push_contents(Piece { task: Task::Words, address: block.start, count: block.len(), ty: UNKNOWN }, inside);
    }

    /// Claims a block as an `Rc` or an `Arc`, if one type fits it better than all others. It gets no edge.
    fn infer(&mut self, node: Node, label: u32) -> bool {
        let (start, types) = (self.heap.listed.range(node as usize).start, &self.shapes.types);
        if self.counted_types.is_none() {
            let kinds = [("alloc::sync", "ArcInner<"), ("alloc::rc", "RcInner<")];
            let inner = kinds.into_iter().flat_map(|(path, prefix)| types.index.types_in(path, prefix));
            let values = inner.filter_map(|(_, entry)| Some(types.get(types.of_definition(entry)).members().pop()?.ty));
            let mut values: Vec<TypeId> = values.filter(|&ty| !self.shapes.of(ty).is_nothing()).collect();
            values.sort_unstable();
            values.dedup();
            self.counted_types = Some(values);
        }
        let has_types = self.counted_types.as_ref().is_some_and(|types| !types.is_empty());
        let Some(strong) = has_types.then(|| self.strong_count(start)).flatten() else { return false };
        let (size, mut best) = (self.heap.records[node as usize].size, Vec::<(u32, Span)>::new());
        for ty in self
            .counted_types
            .clone()
            .into_iter()
            .flatten()
            .filter(|&ty| (size / 2..size).contains(&(types.get(ty).size + WORD)))
        {
            let reading = self.span_of_target(Piece { task: Task::Values, address: start, count: 1, ty }, Hold::Shared);
            // The block itself is one piece of evidence, and too little.
            best.extend(self.check_span(reading, TRIAL_DEPTH).filter(|&evidence| evidence > 1).zip(reading.flatten()));
        }
        best.sort_by_key(|it| std::cmp::Reverse(it.0));
        let is_clear = best.get(1).is_none_or(|second| second.0 < best[0].0);
        let Some((_, span)) = best.first().filter(|_| is_clear) else { return false };
        self.fill_unheld(node, span, strong, label);
        true
    }

    /// Claims the blocks that no root leads to. They get edges only among themselves.
    pub(super) fn claim_the_rest(&mut self) {
        let Source { label, .. } = self.root(Name::new(Role::Root, "no known owner", UNKNOWN));
        self.round += 1;
        for node in 0..self.heap.listed.len() as Node {
            if self.heap.claim_of(node) == Claim::Unclaimed && self.infer(node, label) {
                self.run_down_to(Rank::LastResort);
            }
        }
        for node in 0..self.heap.listed.len() as Node {
            if self.heap.claim_of(node) == Claim::Unclaimed {
                self.claim_as_guess(node, Source { node: NONE, label });
            }
        }
        self.run_down_to(Rank::Guess);
    }
}
