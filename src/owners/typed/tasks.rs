//! Finds tokio's tasks, and where each one waits.
//!
//! A task's header has a vtable, whose `poll` function has the task's type as its generic arguments.

use std::collections::HashMap;

use foldhash::fast::FixedState;

use super::heap::{Claim, Request};
use super::labels::{Name, Role};
use super::queue::{Piece, Rank, Source, Task};
use super::shape::{Hold, Pointer, Shape, WORD};
use super::walk::Walk;
use crate::owners::dwarf::types::{Layout, Member, TypeId, UNKNOWN};
use crate::owners::graph::Node;
use crate::owners::type_names;

const MODULE: &str = "tokio::runtime::task::core";
/// A task's state has its reference count above this many flags.
const STATE_FLAGS: u32 = 6;
/// How many values are looked at to find where one task waits.
const MAX_STEPS: u32 = 400;

type Map<K, V> = HashMap<K, V, FixedState>;

/// A future, and the position of the variant that it has.
type State = (TypeId, usize);

pub(super) struct Tasks<'a> {
    /// The type of each kind of task, by its generic arguments.
    cells: Map<&'a [u8], TypeId>,
    /// The offsets of the vtable in a task, and of `poll` in a vtable.
    offsets: (usize, usize),
    by_vtable: Map<usize, Option<TypeId>>,
    /// Whether a value of a type can have a future in it.
    may_wait: Map<TypeId, bool>,
    roots: Map<(TypeId, Option<State>), Source>,
}

impl<'a> Walk<'_, 'a> {
    fn task_types(&self) -> Option<Tasks<'a>> {
        let types = &self.shapes.types;
        let cells = types.index.types_in(MODULE, "Cell<").into_iter();
        let cells: Map<&[u8], TypeId> =
            cells.map(|(name, entry)| (&name["Cell".len()..], types.of_definition(entry))).collect();
        let offsets = cells.values().next().map(|&cell| {
            let header = types.find(cell, "header").filter(|header| header.offset == 0)?;
            let vtable = types
                .find(header.ty, "vtable")
                .filter(|_| types.find(header.ty, "state").is_some_and(|it| it.offset == 0))?;
            let Layout::Pointer(functions) = types.get(vtable.ty).layout else { return None };
            Some((vtable.offset, types.find(functions, "poll")?.offset))
        })?;
        self.shapes.misfits.borrow_mut().extend(offsets.is_none().then_some("tokio's tasks"));
        let (by_vtable, may_wait, roots) = Default::default();
        Some(Tasks { cells, offsets: offsets?, by_vtable, may_wait, roots })
    }

    /// Adds the tasks as roots, and follows all typed pointers.
    pub(super) fn run_with_tasks(&mut self) {
        let Some(mut tasks) = self.task_types() else { return self.run_down_to(Rank::LastResort) };
        self.add_listed_tasks(&mut tasks);
        loop {
            self.run_down_to(Rank::LastResort);
            if self.task_addresses.is_empty() {
                return;
            }
            std::mem::take(&mut self.task_addresses)
                .into_iter()
                .for_each(|address| _ = self.add_task(&mut tasks, address));
        }
    }

    fn add_listed_tasks(&mut self, tasks: &mut Tasks<'a>) {
        let mut layouts =
            Vec::from_iter(tasks.cells.values().map(|&ty| self.shapes.types.get(ty)).map(|it| (it.size, it.align)));
        layouts.sort_unstable();
        layouts.dedup();
        let (least, align) = layouts[0];
        for node in 0..self.heap.listed.len() as Node {
            let block = self.heap.listed.range(node as usize);
            let start = block.start.next_multiple_of(align);
            let fits =
                |&(size, align): &(usize, usize)| self.is_free_for(Request { start, size, align, may_shrink: false });
            if block.len() >= least && self.heap.claim_of(node) == Claim::Unclaimed && layouts.iter().any(fits) {
                self.add_task(tasks, start);
            }
        }
    }

    fn add_task(&mut self, tasks: &mut Tasks<'a>, address: usize) -> Option<()> {
        // The header of a finished task can survive in a block that is used again, but its count is zero.
        (1..1 << 20).contains(&(self.memory.word(address) >> STATE_FLAGS)).then_some(())?;
        let vtable =
            Some(self.memory.word(address.wrapping_add(tasks.offsets.0))).filter(|it| it.is_multiple_of(WORD))?;
        vtable.checked_sub(self.heap.places.bias).filter(|&offset| (1 << 12..1 << 31).contains(&offset))?;
        let ty = (*tasks.by_vtable.entry(vtable).or_insert_with(|| {
            let poll = self.memory.word(vtable + tasks.offsets.1).wrapping_sub(self.heap.places.bias);
            let name = self.shapes.types.index.function_at(poll as u64)?.declaration().name()?;
            tasks.cells.get(name.strip_prefix("poll")?.as_bytes()).copied()
        }))?;
        let span = self.span_of_target(Piece { task: Task::Values, address, count: 1, ty }, Hold::Owned)??;
        let node = self.heap.fitting(span.request).filter(|&node| self.heap.claim_of(node) == Claim::Unclaimed)?;
        let state = self.waiting_in(tasks, ty, address, &mut { MAX_STEPS });
        let source = *tasks.roots.entry((ty, state)).or_insert_with(|| self.root(self.task_name(ty, state)));
        self.fill(node, &span, Claim::Task, source);
        Some(())
    }

    fn task_name(&self, cell: TypeId, state: Option<State>) -> Name {
        let types = &self.shapes.types;
        let future = state.map(|it| it.0).or(types.get(cell).parameter("T")).unwrap_or(UNKNOWN);
        let ty = types.get(future);
        let place = match (&ty.layout, state) {
            (Layout::Enum(_, variants), Some((_, variant))) if self.shapes.is_users(&ty) => {
                types.place_of(future, &variants[variant])
            }
            _ => None,
        };
        let function = match ty.is_future() {
            true if self.shapes.is_users(&ty) => type_names::function(&ty.path).to_owned(),
            true => format!("{}::{}", ty.path.first().unwrap_or(&""), type_names::function(&ty.path)),
            false => type_names::short(type_names::without_wrappers(&types.full_name(future))),
        };
        Name::new(Role::Tasks(place), function, UNKNOWN)
    }

    /// The innermost of the user's futures that is suspended within a value, or else the outermost future.
    fn waiting_in(&mut self, tasks: &mut Tasks<'a>, id: TypeId, at: usize, steps: &mut u32) -> Option<State> {
        self.may_wait(tasks, id, 0).then_some(())?;
        *steps = steps.checked_sub(1)?;
        let ty = self.shapes.types.get(id);
        let (mut members, mut own): (Vec<Member<'a>>, _) = (Vec::new(), None);
        match (&ty.layout, &*self.shapes.of(id)) {
            (_, Shape::Pointer(pointer)) => {
                let target = self.target(pointer, at);
                return self.waiting_in(tasks, target.ty, target.address, steps).filter(|_| target.count == 1);
            }
            (Layout::Enum(tag, variants), _) => {
                let position = tag.map_or(Some(0), |tag| self.variant(tag, variants.iter().map(|it| it.tag), at))?;
                let variant = variants.get(position).filter(|it| !ty.is_future() || it.name.starts_with("Suspend"))?;
                (members, own) = (variant.members.clone(), ty.is_future().then_some((id, position)));
            }
            (Layout::Struct(all), _) => members.clone_from(all),
            _ => {}
        }
        // `select!` and `join!` keep their futures in a local, and await something else.
        members.sort_by_key(|member| member.name != "__awaitee");
        let mut outermost = own;
        for member in members {
            let inner = self.waiting_in(tasks, member.ty, at.wrapping_add(member.offset), steps);
            if inner.is_some_and(|(future, _)| self.shapes.is_users(&self.shapes.types.get(future))) {
                return inner;
            }
            outermost = outermost.or(inner);
        }
        outermost
    }

    fn may_wait(&self, tasks: &mut Tasks<'a>, id: TypeId, depth: u32) -> bool {
        if let Some(&known) = tasks.may_wait.get(&id) {
            return known;
        }
        let (ty, shape) = (self.shapes.types.get(id), self.shapes.of(id));
        let may_wait = match *shape {
            Shape::Pointer(Pointer { hold, .. }) => hold == Hold::Owned,
            _ => ty.is_future() || depth < 64 && ty.members().iter().any(|it| self.may_wait(tasks, it.ty, depth + 1)),
        };
        *tasks.may_wait.entry(id).or_insert(may_wait)
    }
}
