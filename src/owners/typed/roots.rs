//! Starts the walk at statics, thread-locals and stacks.

use std::collections::HashSet;
use std::ops::Range;

use super::check::TRIAL_DEPTH;
use super::labels::{Name, Role};
use super::queue::{Piece, Rank, Task};
use super::shape::Hold;
use super::walk::Walk;
use crate::owners::dwarf::frames::Unwinder;
use crate::owners::dwarf::locations::Context;
use crate::owners::dwarf::types::{TypeId, UNKNOWN};
use crate::owners::places::without;
use crate::owners::variables::{Variable, Variables, given_name};

impl Walk<'_, '_> {
    /// Queues the statics and thread-locals that have a type, and learns the vtables. Returns the memory that they cover.
    pub(super) fn add_typed_variables(&mut self) -> Vec<Range<usize>> {
        let (types, places) = (&self.shapes.types, self.heap.places);
        let (mut covered, mut seen) = (Vec::new(), HashSet::new());
        for variable in types.index.variables.iter().filter_map(|&id| types.index.entry(id)) {
            let Some(name) = variable.name() else { continue };
            let address = Context::global(places.bias, None).locate(types.index, &variable, &mut self.memory);
            if name.ends_with("{vtable}") {
                let implementor = variable.link(gimli::DW_AT_type).and_then(|it| it.link(gimli::DW_AT_containing_type));
                if let Some((address, ty)) = address.zip(implementor.map(|it| types.id(&it))) {
                    self.vtables
                        .entry(address)
                        .and_modify(|known| *known = if *known == ty { ty } else { UNKNOWN })
                        .or_insert(ty);
                }
                continue;
            }
            let (path, ty) = ([&types.index.path(variable.namespace())[..], &[name]].concat(), types.of(&variable));
            let mut copies = Vec::from_iter(address.map(|address| ("static", address)));
            for thread in places.threads.iter().filter(|thread| address.is_none() && !thread.locals.is_empty()) {
                let context = Context::global(places.bias, Some(thread.locals.start));
                copies.extend(context.locate(types.index, &variable, &mut self.memory).map(|it| ("thread-local", it)));
            }
            for (kind, address) in copies.into_iter().filter(|copy| seen.insert(copy.1)) {
                covered.push(address..address.saturating_add(types.get(ty).size));
                if path[0] != "heaptally" && !self.shapes.of(ty).is_nothing() {
                    let source =
                        self.root(Name::new(Role::Root, format!("{kind} {}", given_name(&path.join("::"))), ty));
                    self.queue.push(Rank::Sure, Piece { task: Task::Values, address, count: 1, ty }, source);
                }
            }
        }
        covered
    }

    /// Queues the local variables that can be located.
    pub(super) fn add_locals(&mut self) {
        let (types, places) = (&self.shapes.types, self.heap.places);
        let Some(unwinder) = Unwinder::new(types.index, places.bias, &mut self.memory) else { return };
        for thread in &places.threads {
            let mut searched = HashSet::new();
            for local in unwinder.locals(thread.stack.clone(), &mut self.memory) {
                let ty: TypeId = types.of(&local.declaration);
                let Some(name) = local.declaration.name().filter(|_| !self.shapes.of(ty).is_nothing()) else {
                    continue;
                };
                let found =
                    searched.insert((local.frame.start, ty)).then(|| self.find_future(ty, local.frame)).flatten();
                for address in local.address.into_iter().chain(found) {
                    let source = self.root(Name::new(Role::Root, format!("local {name} in {}", local.function), ty));
                    self.push_doubtful(address, ty, true, source);
                }
            }
        }
    }

    /// If `ty` is a future or a box of one, the place in a frame where it is most surely valid. The debug information
    /// loses track of a future when `block_on` pins it.
    fn find_future(&mut self, ty: TypeId, frame: Range<usize>) -> Option<usize> {
        let (shape, layout) = (self.shapes.of(ty), self.shapes.types.get(ty));
        let boxed =
            shape.only_pointer().filter(|it| it.hold == Hold::Owned).map(|it| self.shapes.types.get(it.pointee));
        boxed.as_ref().unwrap_or(&layout).is_future().then_some(())?;
        let places =
            (frame.start.next_multiple_of(layout.align)..=frame.end.checked_sub(layout.size)?).step_by(layout.align);
        let evidence = places.filter_map(|at| Some((self.check(&shape, at, TRIAL_DEPTH)?, at)));
        evidence.max().filter(|&(evidence, _)| evidence > 0).map(|(_, at)| at)
    }

    /// Queues the words of the statics and thread-locals that are not `covered` by a type.
    pub(super) fn add_untyped_variables(&mut self, variables: &Variables, mut covered: Vec<Range<usize>>) {
        covered.sort_unstable_by_key(|range| range.start);
        let places = self.heap.places;
        let mut add = |kind: &str, variable: &Variable, base: usize, within: &[Range<usize>]| {
            let (start, len) = (base.wrapping_add(variable.place.start), variable.place.len());
            let is_typed =
                covered[..covered.partition_point(|it| it.start <= start)].last().is_some_and(|it| it.contains(&start));
            let is_there = within.iter().any(|it| it.contains(&start) && len <= it.end - start);
            if is_there && !is_typed && !variable.is_allocator() && !variable.is_heaptallys() {
                let source = self.root(Name::new(Role::Root, format!("{kind} {}", variable.name()), UNKNOWN));
                self.follow_words(start, len, source);
            }
        };
        variables.statics.iter().for_each(|variable| add("static", variable, places.bias, &places.statics));
        for locals in places.threads.iter().map(|thread| &thread.locals) {
            variables
                .thread_locals
                .iter()
                .for_each(|it| add("thread-local", it, locals.start, std::slice::from_ref(locals)));
        }
    }

    /// Queues the words on the stacks. Without a symbol table, also those of the statics and thread-locals as a whole.
    pub(super) fn add_stacks(&mut self, has_symbols: bool) {
        self.round += 1;
        let places = self.heap.places;
        let mut parts: Vec<(String, Range<usize>)> = Vec::new();
        for thread in &places.threads {
            let stack = without(thread.stack.clone(), has_symbols.then(|| thread.locals.clone()));
            parts.extend(stack.into_iter().map(|part| (format!("stack of {}", thread.name), part)));
        }
        parts.extend(places.statics.iter().filter(|_| !has_symbols).map(|part| ("statics".to_owned(), part.clone())));
        for (name, part) in parts {
            let source = self.root(Name::new(Role::Root, name, UNKNOWN));
            self.follow_words(part.start, part.len(), source);
        }
    }
}
