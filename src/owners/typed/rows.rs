//! Turns the folded tree into the rows of an answer.
//!
//! A field that exists only once, such as one of a program's state, becomes a row at the top. What leads to it is a wrapper,
//! a closure or a runtime, and tells a person little.

use indexmap::IndexMap;

use super::labels::{Name, Role};
use super::retained::{Retained, SHARED};
use super::samples::Samples;
use super::shapes::Shapes;
use super::walk::Census;
use crate::model::{Buffer, largest_first};
use crate::owners::answer::{OwnerRow, TaskRow, TypeRow};
use crate::owners::dwarf::types::{TypeId, UNKNOWN};
use crate::owners::graph::NONE;
use crate::owners::type_names;
use crate::symbols::UserCode;

/// How many rows each list has, at most.
const MAX_ROWS: usize = 200;
const MAX_CHILDREN: usize = 32;
const MAX_DEPTH: usize = 16;
const MAX_SITES: [usize; 2] = [16, 4];

pub(super) struct Rows<'r, 'a> {
    pub(super) shapes: &'r Shapes<'a>,
    pub(super) retained: &'r Retained,
    pub(super) samples: &'r Samples<'r>,
    /// The sampled blocks of each group.
    pub(super) sampled: Vec<Vec<&'r Buffer>>,
    pub(super) user_code: &'r UserCode,
}

/// A top-level row: its group, the children that stay with it, and the names that lead to it.
type Head = (u32, Vec<u32>, Vec<String>);

impl Rows<'_, '_> {
    fn name(&self, group: u32) -> std::rc::Rc<Name> {
        self.shapes.names.of(&self.retained.tree, group)
    }

    fn roots(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.retained.tree.groups).filter(|(_, group)| group.parent == NONE).map(|(index, _)| index)
    }

    pub(super) fn owners(&self) -> Vec<OwnerRow> {
        let (groups, mut heads) = (&self.retained.tree.groups, Vec::new());
        self.roots().for_each(|root| self.add_heads(root, Vec::new(), &mut heads));
        let bytes = |(group, children, _): &Head| {
            groups[*group as usize].own.bytes.value
                + children.iter().map(|&it| groups[it as usize].total.bytes.value).sum::<f64>()
        };
        heads.retain(|head| bytes(head) > 0.0);
        largest_first(&mut heads, bytes);
        let row = |head: &Head| OwnerRow { path: head.2.clone(), ..self.row(head.0, &head.1, 0, bytes(head) / 1000.0) };
        heads.iter().take(MAX_ROWS).map(row).collect()
    }

    fn add_heads(&self, group: u32, path: Vec<String>, heads: &mut Vec<Head>) {
        let facts = |group: u32| self.retained.facts[group as usize];
        // A variable is met once for each thread or frame that has it, and a stack can have a frame that has returned.
        let copies = if matches!(self.name(group).role, Role::Tasks(_)) { 1 } else { facts(group).values.max(1) };
        let is_single = |&child: &u32| {
            facts(group).entries == 0
                && (1..=copies).contains(&facts(child).values)
                && self.name(child).role == Role::Field
        };
        let (singles, rest): (Vec<u32>, _) =
            self.retained.tree.groups[group as usize].children.iter().copied().partition(is_single);
        let own = Some(self.name_of(group)).filter(|name| name != SHARED && !self.is_future(group));
        singles
            .into_iter()
            .for_each(|child| self.add_heads(child, path.iter().cloned().chain(own.clone()).collect(), heads));
        heads.push((group, rest, path));
    }

    /// Whether it is a variable that holds a future, which a runtime has named.
    fn is_future(&self, group: u32) -> bool {
        type_names::short(type_names::without_wrappers(&self.shapes.types.full_name(self.name(group).ty)))
            .starts_with("{async")
    }

    fn name_of(&self, group: u32) -> String {
        let name = self.name(group);
        if matches!(name.role, Role::Tasks(_)) { format!("tasks in {}", name.text) } else { name.text.clone() }
    }

    fn row(&self, group: u32, children: &[u32], depth: usize, least_bytes: f64) -> OwnerRow {
        let (groups, facts, name) = (&self.retained.tree.groups, self.retained.facts[group as usize], self.name(group));
        let (mut size, mut guessed, mut sampled) =
            (groups[group as usize].own, facts.guessed, self.sampled[group as usize].clone());
        let mut pending = children.to_vec();
        while let Some(below) = pending.pop().map(|it| it as usize) {
            size += groups[below].own;
            guessed += self.retained.facts[below].guessed;
            sampled.extend(&self.sampled[below]);
            pending.extend(&groups[below].children);
        }
        let is_shown =
            |&&child: &&u32| depth < MAX_DEPTH && groups[child as usize].total.bytes.value >= least_bytes.max(1.0);
        let child = |&child: &u32| self.row(child, &groups[child as usize].children, depth + 1, least_bytes);
        let (retained_bytes, blocks) = (size.bytes.value as u64, size.blocks.value as u64);
        OwnerRow {
            name: self.name_of(group),
            type_name: (name.ty != UNKNOWN)
                .then(|| type_names::short(type_names::without_wrappers(&self.shapes.types.full_name(name.ty)))),
            path: Vec::new(),
            retained_bytes,
            blocks,
            guessed_bytes: guessed,
            own_bytes: groups[group as usize].own.bytes.value as u64,
            spare_bytes: facts.spare,
            pinned_bytes: facts.pinned,
            entries: Some(facts.entries).filter(|&entries| entries > 0),
            tasks: self.task_row(group).map(|row| TaskRow { retained_bytes, blocks, ..row }),
            bytes_per_second: self.samples.bytes_per_second(&sampled),
            sites: self.samples.sites(&sampled, retained_bytes).into_iter().take(MAX_SITES[depth.min(1)]).collect(),
            children: children.iter().filter(is_shown).take(MAX_CHILDREN).map(child).collect(),
        }
    }

    fn task_row(&self, group: u32) -> Option<TaskRow> {
        let (name, total) = (self.name(group), self.retained.tree.groups[group as usize].total);
        let Role::Tasks(place) = &name.role else { return None };
        Some(TaskRow {
            function: name.text.clone(),
            file: place.as_ref().map(|(file, _)| self.user_code.short(file).to_owned()),
            line: place.as_ref().map(|place| place.1),
            count: self.retained.facts[group as usize].tasks,
            blocks: total.blocks.value as u64,
            retained_bytes: total.bytes.value as u64,
        })
    }

    pub(super) fn tasks(&self) -> Vec<TaskRow> {
        let mut rows: Vec<TaskRow> = self.roots().filter_map(|root| self.task_row(root)).collect();
        largest_first(&mut rows, |row| row.retained_bytes as f64);
        rows.truncate(MAX_ROWS);
        rows
    }

    pub(super) fn types<'c>(&self, census: impl Iterator<Item = (&'c TypeId, &'c Census)>) -> Vec<TypeRow> {
        let mut rows = IndexMap::<String, TypeRow>::new();
        for (&ty, census) in census.filter(|it| *it.0 != UNKNOWN) {
            let type_name = self.type_name(ty);
            let row = rows.entry(type_name.clone()).or_insert(TypeRow { type_name, count: 0, blocks: 0, bytes: 0 });
            (row.count, row.blocks, row.bytes) =
                (row.count.saturating_add(census.values), row.blocks + census.blocks, row.bytes + census.bytes);
        }
        let mut rows: Vec<TypeRow> = rows.into_values().collect();
        largest_first(&mut rows, |row| row.bytes as f64);
        rows.truncate(MAX_ROWS);
        rows
    }

    fn type_name(&self, ty: TypeId) -> String {
        let full = self.shapes.types.full_name(ty);
        match type_names::split(&full) {
            ("tokio::runtime::task::core::Cell", arguments) => format!("task of {}", type_names::short(arguments[0])),
            _ => type_names::short(&full),
        }
    }
}
