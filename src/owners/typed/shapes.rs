//! Works out each type's shape, once.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use foldhash::fast::FixedState;

use super::labels::{Name, Names, Role};
use super::rules::{self, Subject};
use super::shape::{Extent, Hold, Part, Pointer, Shape, WORD};
use crate::owners::dwarf::types::{Layout, Member, Type, TypeId, Types, UNKNOWN, Variant};
use crate::owners::type_names;

/// Types that nest deeper than this are guessed at, which bounds the recursion.
const MAX_NESTING: u32 = 128;
/// The height of a trait object, whose type is not known in advance.
const DYN_HEIGHT: u32 = 30;

pub(super) struct Shapes<'a> {
    pub(super) types: Types<'a>,
    pub(super) names: Names,
    user_crates: Vec<String>,
    known: RefCell<HashMap<TypeId, Rc<Shape>, FixedState>>,
    heights: RefCell<HashMap<TypeId, u32, FixedState>>,
    nesting: Cell<u32>,
    /// The names of the types that have a rule which did not fit.
    pub(super) misfits: RefCell<BTreeSet<&'a str>>,
}

impl<'a> Shapes<'a> {
    pub(super) fn new(types: Types<'a>, user_crates: Vec<String>) -> Self {
        let (names, known, heights, nesting, misfits) = Default::default();
        Self { types, names, user_crates, known, heights, nesting, misfits }
    }

    pub(super) fn is_users(&self, ty: &Type<'_>) -> bool {
        ty.path.first().is_some_and(|krate| self.user_crates.iter().any(|it| it == krate))
    }

    fn nested<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        let nesting = self.nesting.replace(self.nesting.get() + 1);
        let result = (nesting < MAX_NESTING).then(work);
        self.nesting.set(nesting);
        result
    }

    pub(super) fn of(&self, id: TypeId) -> Rc<Shape> {
        if let Some(known) = self.known.borrow().get(&id) {
            return known.clone();
        }
        let ty = self.types.get(id);
        let shape = self.nested(|| self.make(id, &ty)).unwrap_or_else(|| Shape::Words(ty.size).into());
        self.known.borrow_mut().insert(id, shape.clone());
        shape
    }

    fn make(&self, id: TypeId, ty: &Type<'a>) -> Rc<Shape> {
        if ty.size < WORD {
            return Shape::Nothing.into();
        }
        if let Some(rule) = rules::find(&ty.path, ty.base_name()) {
            let shape = rule(&Subject { types: &self.types, shape_of: &|id| self.of(id), ty: id, offset: 0 });
            self.misfits.borrow_mut().extend(shape.is_none().then(|| ty.base_name()));
            return shape.unwrap_or(Shape::Words(ty.size)).into();
        }
        Rc::new(match &ty.layout {
            &Layout::Pointer(pointee) => self.pointer(Pointer::new(hold_of(ty), pointee)),
            &Layout::Array(element, count) if !self.of(element).is_nothing() => Shape::Array(element, count),
            Layout::Plain | Layout::Array(..) => Shape::Nothing,
            Layout::Struct(members) => match self.wide_pointer(ty, members) {
                Some(pointer) => Shape::Pointer(pointer),
                None => return self.parts(ty, "", members, &|_| false),
            },
            Layout::Union(members) => return self.parts(ty, "", members, &|_| true),
            Layout::Enum(tag, variants) => {
                let shapes = Vec::from_iter(variants.iter().map(|it| (it.tag, self.variant(ty, variants, it))));
                match tag.filter(|_| shapes.iter().any(|(_, shape)| !shape.is_nothing())) {
                    Some(tag) => Shape::Choice(tag, shapes),
                    None => return shapes.first().map_or(Shape::Nothing.into(), |(_, shape)| shape.clone()),
                }
            }
        })
    }

    fn pointer(&self, pointer: Pointer) -> Shape {
        let pointee = self.types.get(pointer.pointee);
        match pointer.hold {
            _ if pointee.name == "Header" && pointee.path.first() == Some(&"tokio") => Shape::Task,
            // `*mut ()`, `*mut u8` and `*mut c_void` say nothing about their block.
            Hold::Raw if pointee.size <= 1 => Shape::Words(WORD),
            _ if pointee.size == 0 => Shape::Nothing,
            _ => Shape::Pointer(pointer),
        }
    }

    /// A pointer to a slice or a trait object, which the debug information describes as a struct.
    fn wide_pointer(&self, ty: &Type<'a>, members: &[Member<'a>]) -> Option<Pointer> {
        let [address, second] = members else { return None };
        let extent = match (address.name, second.name) {
            ("data_ptr", "length") => Extent::Length(second.offset),
            ("pointer", "vtable") => Extent::Vtable(second.offset),
            _ => return None,
        };
        let Layout::Pointer(pointee) = self.types.get(address.ty).layout else { return None };
        ty.path.is_empty().then_some(Pointer { offset: address.offset, extent, ..Pointer::new(hold_of(ty), pointee) })
    }

    fn variant(&self, ty: &Type<'a>, all: &[Variant<'a>], variant: &Variant<'a>) -> Rc<Shape> {
        if !ty.is_future() {
            return self.parts(ty, &format!("::{}", variant.name), &variant.members, &|_| false);
        }
        // Every state lists what the future was made with. An `async fn` moves that into locals when it starts. A local
        // stays listed after it has been moved away.
        let arguments = all.first().map_or(&[][..], |unresumed| &unresumed.members);
        let is_kept = |member: &&Member<'a>| !(ty.name.starts_with("{async_fn") && arguments.contains(member));
        match variant.name {
            "Unresumed" => self.parts(ty, "", &variant.members, &|_| false),
            "Returned" | "Panicked" => Shape::Nothing.into(),
            _ => self.parts(ty, "", &Vec::from_iter(variant.members.iter().filter(is_kept).copied()), &|it| {
                it.name != "__awaitee"
            }),
        }
    }

    fn parts(
        &self,
        ty: &Type<'a>,
        variant: &str,
        members: &[Member<'a>],
        is_doubtful: &dyn Fn(&Member<'a>) -> bool,
    ) -> Rc<Shape> {
        let part = |member: &Member<'a>| {
            let (own, inner) = (self.types.get(member.ty), self.of(member.ty));
            let shape = match &*inner {
                _ if member.offset.saturating_add(own.size) > ty.size => return None,
                // Libraries keep pointers in integers.
                Shape::Nothing if own.name == "usize" && !self.is_users(ty) => Shape::Words(WORD).into(),
                Shape::Nothing => return None,
                _ if is_doubtful(member) => Shape::Doubtful(member.ty).into(),
                _ => inner,
            };
            let name = self.name_of(ty, variant, member.name);
            Some(Part {
                offset: member.offset,
                name: name.map(|it| self.names.add(Name::new(Role::Field, it, member.ty))),
                shape,
            })
        };
        let mut parts: Vec<Part> = members.iter().filter_map(part).collect();
        match parts[..] {
            [] => Shape::Nothing.into(),
            [Part { offset: 0, name: None, .. }] => parts.remove(0).shape,
            _ => Shape::Parts(parts).into(),
        }
    }

    /// `Type.field`, or `local NAME in FUNCTION` for what a future or a closure keeps.
    fn name_of(&self, ty: &Type<'a>, variant: &str, member: &str) -> Option<String> {
        let name = member.trim_start_matches("_ref__");
        self.is_users(ty).then_some(())?;
        match name.strip_prefix("__") {
            Some(_) if ty.name.starts_with('{') => None,
            None if ty.name.starts_with('{') => Some(format!(
                "{} {} in {}",
                if ty.is_future() { "local" } else { "captured" },
                name.replace("__", "."),
                type_names::function(&ty.path)
            )),
            position => Some(format!("{}{variant}.{}", ty.base_name(), position.unwrap_or(name))),
        }
    }

    /// How many levels of types a value can hold. A value that holds another is higher, unless their types are recursive.
    pub(super) fn height(&self, id: TypeId) -> u32 {
        if let Some(&known) = self.heights.borrow().get(&id) {
            return known;
        }
        self.heights.borrow_mut().insert(id, 0);
        let (ty, shape) = (self.types.get(id), self.of(id));
        let inner = match &*shape {
            Shape::Nothing | Shape::Task | Shape::Words(_) => Vec::new(),
            Shape::Pointer(Pointer { extent: Extent::Vtable(_), .. }) => vec![UNKNOWN],
            Shape::Pointer(pointer) => vec![pointer.pointee],
            &Shape::Array(element, _) => vec![element],
            Shape::List(list) => vec![list.element],
            Shape::Table(table) => vec![table.element],
            Shape::Tree(tree) => tree.columns.map(|column| column.1).into(),
            _ => ty.members().iter().map(|member| member.ty).collect(),
        };
        // Half of the nesting is left for making shapes.
        let is_shallow = self.nesting.get() < MAX_NESTING / 2;
        let of = |&id: &TypeId| match id {
            UNKNOWN => Some(DYN_HEIGHT),
            _ => self.nested(|| is_shallow.then(|| self.height(id)))?,
        };
        let height = 1 + inner.iter().filter_map(of).max().unwrap_or(0);
        self.heights.borrow_mut().insert(id, height);
        height
    }
}

/// Only a pointer's name tells what kind it is.
fn hold_of(pointer: &Type<'_>) -> Hold {
    match pointer.name {
        name if name.starts_with("alloc::boxed::Box<") => Hold::Owned,
        name if name.starts_with('&') => Hold::Borrowed,
        _ => Hold::Raw,
    }
}
