//! What a block is called: a path of names from a root, such as a static and then the user's fields.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::fast::FixedState;
use indexmap::IndexSet;

use crate::owners::dwarf::types::TypeId;
use crate::owners::fold::{Folded, Member};

pub(super) type NameId = u32;
/// A path of names, as a group in a [`Folded`] tree.
pub(super) type Label = u32;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Name {
    pub(super) role: Role,
    pub(super) text: String,
    pub(super) ty: TypeId,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Role {
    /// One of the user's fields, or a variable in one of the user's futures or closures.
    Field,
    /// A block that has no type, and is named after the line that allocated it.
    Sampled,
    /// A variable, a stack, or a way of having no owner.
    Root,
    /// The tasks that wait at one file and line. The text is the function.
    Tasks(Option<(String, u32)>),
}

impl Name {
    pub(super) fn new(role: Role, text: impl Into<String>, ty: TypeId) -> Self {
        Self { role, text: text.into(), ty }
    }
}

#[derive(Default)]
pub(super) struct Names(RefCell<IndexSet<Rc<Name>, FixedState>>);

impl Names {
    pub(super) fn add(&self, name: Name) -> NameId {
        self.0.borrow_mut().insert_full(name.into()).0 as NameId
    }

    /// The last name of a label.
    pub(super) fn of(&self, tree: &Folded, label: Label) -> Rc<Name> {
        let (Member::Kind(name), names) = (tree.groups[label as usize].member, self.0.borrow()) else { unreachable!() };
        names[name as usize].clone()
    }
}

#[derive(Default)]
pub(super) struct Labels {
    pub(super) tree: Folded,
    /// How many values have had each label.
    pub(super) values: Vec<u64>,
}

impl Labels {
    /// The label of one more value, which is called `name` within `parent`.
    pub(super) fn enter(&mut self, parent: Label, name: NameId) -> Label {
        let label = self.tree.child(parent, Member::Kind(name));
        self.values.resize(self.tree.groups.len(), 0);
        self.values[label as usize] += 1;
        label
    }
}
