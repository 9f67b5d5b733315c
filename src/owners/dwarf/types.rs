//! The layouts of types, each read when it is first needed.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use foldhash::fast::FixedState;
use gimli::constants::*;
use indexmap::IndexMap;

use super::index::{Entry, EntryId, Index};

pub(in crate::owners) type TypeId = u32;
/// The type of what has none, or one that cannot be read. Its size is zero.
pub(in crate::owners) const UNKNOWN: TypeId = 0;

/// How many members [`Types::find`] looks at.
const MAX_SEARCHED: usize = 200;

#[derive(Default)]
pub(in crate::owners) struct Type<'a> {
    /// The modules that it is in, outermost first. Pointers, tuples and arrays have none.
    pub(in crate::owners) path: Vec<&'a str>,
    /// With its generic arguments, which have their own paths.
    pub(in crate::owners) name: &'a str,
    pub(in crate::owners) size: usize,
    pub(in crate::owners) align: usize,
    pub(in crate::owners) layout: Layout<'a>,
    pub(in crate::owners) parameters: Vec<(&'a str, TypeId)>,
}

#[derive(Default)]
pub(in crate::owners) enum Layout<'a> {
    #[default]
    Plain,
    Pointer(TypeId),
    Array(TypeId, usize),
    Struct(Vec<Member<'a>>),
    Union(Vec<Member<'a>>),
    /// An enum or a future. One with a single variant has no tag.
    Enum(Option<Tag>, Vec<Variant<'a>>),
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::owners) struct Member<'a> {
    pub(in crate::owners) name: &'a str,
    pub(in crate::owners) offset: usize,
    pub(in crate::owners) ty: TypeId,
}

#[derive(Clone, Copy)]
pub(in crate::owners) struct Tag {
    pub(in crate::owners) offset: usize,
    pub(in crate::owners) size: usize,
}

pub(in crate::owners) struct Variant<'a> {
    pub(in crate::owners) name: &'a str,
    /// The variant that has none is meant by every value that no other has.
    pub(in crate::owners) tag: Option<u64>,
    pub(in crate::owners) members: Vec<Member<'a>>,
    entry: EntryId,
}

impl<'a> Type<'a> {
    /// The name without generic arguments.
    pub(in crate::owners) fn base_name(&self) -> &'a str {
        self.name.split('<').next().unwrap_or_default()
    }

    /// Whether it is the state of an `async` function or block.
    pub(in crate::owners) fn is_future(&self) -> bool {
        self.name.starts_with("{async_") && matches!(self.layout, Layout::Enum(..))
    }

    pub(in crate::owners) fn parameter(&self, name: &str) -> Option<TypeId> {
        self.parameters.iter().find(|it| it.0 == name).map(|it| it.1)
    }

    /// The members of a struct, a union, or all variants of an enum.
    pub(in crate::owners) fn members(&self) -> Vec<Member<'a>> {
        match &self.layout {
            Layout::Struct(members) | Layout::Union(members) => members.clone(),
            Layout::Enum(_, variants) => variants.iter().flat_map(|it| it.members.iter().copied()).collect(),
            _ => Vec::new(),
        }
    }
}

pub(in crate::owners) struct Types<'a> {
    pub(in crate::owners) index: &'a Index<'a>,
    known: RefCell<IndexMap<EntryId, Option<Rc<Type<'a>>>, FixedState>>,
    /// The types that have a name and no namespace, such as `u8` and `&str`.
    by_name: RefCell<HashMap<&'a str, EntryId, FixedState>>,
}

impl<'a> Types<'a> {
    pub(in crate::owners) fn new(index: &'a Index<'a>) -> Self {
        let known = IndexMap::from_iter([(EntryId::MAX, Some(Rc::default()))]);
        Self { index, known: known.into(), by_name: RefCell::default() }
    }

    /// The id of the type that `entry` describes. It is the same for every unit's copy.
    pub(in crate::owners) fn id(&self, entry: &Entry<'_, 'a>) -> TypeId {
        let size = |entry: &Entry<'_, 'a>| entry.number(DW_AT_byte_size);
        let first = entry.name().and_then(|name| match entry.raw.tag {
            tag if tag == DW_TAG_base_type => Some(*self.by_name.borrow_mut().entry(name).or_insert(entry.id())),
            _ => self.index.definitions.get(&(entry.namespace(), name.as_bytes())).copied(),
        });
        // Two versions of a crate have the same paths. A mere declaration has no size.
        let fits =
            |&id: &EntryId| size(entry).is_none() || self.index.entry(id).is_some_and(|it| size(&it) == size(entry));
        self.of_definition(first.filter(fits).unwrap_or(entry.id()))
    }

    pub(in crate::owners) fn of_definition(&self, id: EntryId) -> TypeId {
        let mut known = self.known.borrow_mut();
        let entry = known.entry(id);
        let position = entry.index();
        entry.or_default();
        position as TypeId
    }

    /// The type of a variable or a member.
    pub(in crate::owners) fn of(&self, entry: &Entry<'_, 'a>) -> TypeId {
        entry.link(DW_AT_type).map_or(UNKNOWN, |it| self.id(&it))
    }

    pub(in crate::owners) fn get(&self, id: TypeId) -> Rc<Type<'a>> {
        let entry = match self.known.borrow().get_index(id as usize) {
            Some((_, Some(known))) => return known.clone(),
            other => other.and_then(|(&entry, _)| self.index.entry(entry)),
        };
        // A damaged file may describe an array of itself.
        self.known.borrow_mut()[id as usize] = Some(Rc::default());
        let read = Rc::new(entry.map(|entry| self.read(&entry)).unwrap_or_default());
        self.known.borrow_mut()[id as usize].insert(read).clone()
    }

    fn read(&self, entry: &Entry<'_, 'a>) -> Type<'a> {
        let (children, name) = (entry.children(), entry.name().unwrap_or_default());
        let with_tag = |tag: DwTag| children.iter().filter(move |child| child.raw.tag == tag);
        let mut size = entry.number(DW_AT_byte_size).unwrap_or(0) as usize;
        let mut align = entry.number(DW_AT_alignment).map_or(size, |align| align as usize);
        let has_path = [DW_TAG_structure_type, DW_TAG_union_type].contains(&entry.raw.tag);
        #[allow(non_upper_case_globals, reason = "they are the standard's names")]
        let layout = match entry.raw.tag {
            DW_TAG_pointer_type => {
                (size, align) = (size_of::<usize>(), align_of::<usize>());
                Layout::Pointer(self.of(entry))
            }
            DW_TAG_array_type => {
                let count = children.first().and_then(|it| it.number(DW_AT_count)).unwrap_or(0) as usize;
                let element = self.get(self.of(entry));
                (size, align) = (element.size.saturating_mul(count), element.align);
                Layout::Array(self.of(entry), count)
            }
            DW_TAG_union_type => Layout::Union(self.members(&children)),
            DW_TAG_structure_type => match with_tag(DW_TAG_variant_part).next() {
                Some(part) => self.variants(part),
                None => Layout::Struct(self.members(&children)),
            },
            _ => Layout::Plain,
        };
        let parameters = with_tag(DW_TAG_template_type_parameter).filter_map(|it| Some((it.name()?, self.of(it))));
        let path = if has_path { self.index.path(entry.namespace()) } else { Vec::new() };
        let align = if align.is_power_of_two() { align.min(1 << 29) } else { 1 };
        Type { path, name, size, align, layout, parameters: parameters.collect() }
    }

    fn members(&self, children: &[Entry<'_, 'a>]) -> Vec<Member<'a>> {
        let member = |it: &Entry<'_, 'a>| Member {
            name: it.name().unwrap_or_default(),
            offset: it.number(DW_AT_data_member_location).unwrap_or(0) as u32 as usize,
            ty: self.of(it),
        };
        children.iter().filter(|child| child.raw.tag == DW_TAG_member).map(member).collect()
    }

    fn variants(&self, part: &Entry<'_, 'a>) -> Layout<'a> {
        let tag = part.link(DW_AT_discr).and_then(|it| self.members(&[it]).pop());
        let tag = tag.map(|it| Tag { offset: it.offset, size: self.get(it.ty).size.clamp(1, 8) });
        let variant = |entry: &Entry<'_, 'a>| {
            let value = entry.raw.attr_value(DW_AT_discr_value).and_then(|value| match value {
                gimli::AttributeValue::Block(bytes) => Some(u64::from_ne_bytes(*bytes.slice().first_chunk()?)),
                _ => value.udata_value().or(value.sdata_value().map(|it| it as u64)),
            });
            let member = entry.children().into_iter().next()?;
            let body = member.link(DW_AT_type)?;
            let tag = value.zip(tag).map(|(value, tag)| value & u64::MAX >> (64 - 8 * tag.size));
            Some(Variant { name: body.name()?, tag, members: self.members(&body.children()), entry: member.id() })
        };
        Layout::Enum(
            tag,
            part.children().iter().filter(|it| it.raw.tag == DW_TAG_variant).filter_map(variant).collect(),
        )
    }

    /// The file and line of the `.await` at which a future has this variant. For one in a macro such as `select!`, that
    /// is the macro's own source. The function's variable for what is awaited then has the line that uses the macro.
    pub(in crate::owners) fn place_of(&self, future: TypeId, variant: &Variant<'a>) -> Option<(String, u32)> {
        let place = |entry: &Entry<'_, 'a>| Some((entry.file()?, entry.number(DW_AT_decl_line)? as u32));
        let definition = self.index.entry(*self.known.borrow().get_index(future as usize)?.0)?;
        let awaited = variant.members.iter().find(|member| member.name == "__awaitee").map(|member| member.ty);
        let functions = self.index.futures.get(&definition.namespace()).into_iter().flatten();
        let variables =
            functions.filter_map(|&id| self.index.entry(id)).flat_map(|it| it.descendants_named("__awaitee"));
        let mut places =
            Vec::from_iter(variables.filter(|it| Some(self.of(it)) == awaited).filter_map(|it| place(&it)));
        let own = place(&self.index.entry(variant.entry)?);
        places.retain(|place| own.as_ref().is_none_or(|own| own.0 != place.0));
        places.dedup();
        if places.len() == 1 { places.pop() } else { own }
    }

    /// The outermost member with this name within a value of type `id`, and its offset in that value. Going by name
    /// alone copes with the wrappers that one compiler has and another lacks.
    pub(in crate::owners) fn find(&self, id: TypeId, name: &str) -> Option<Member<'a>> {
        let mut queue = VecDeque::from(self.get(id).members());
        for _ in 0..MAX_SEARCHED {
            let member = queue.pop_front()?;
            if member.name == name {
                return Some(member);
            }
            let inner = self.get(member.ty).members().into_iter();
            queue.extend(inner.map(|it| Member { offset: member.offset.wrapping_add(it.offset), ..it }));
        }
        None
    }

    /// The name with its path.
    pub(in crate::owners) fn full_name(&self, id: TypeId) -> String {
        let (mut ty, mut counts) = (self.get(id), Vec::new());
        while let (&Layout::Array(element, count), ..8) = (&ty.layout, counts.len()) {
            counts.push(count);
            ty = self.get(element);
        }
        let name = [&ty.path[..], &[ty.name]].concat().join("::");
        counts.iter().rfold(name, |element, count| format!("[{element}; {count}]"))
    }
}
