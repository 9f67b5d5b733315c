//! Finds where the debug information describes each type, static and function.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;

use foldhash::fast::FixedState;
use gimli::{AttributeValue, DwAt, EndianSlice, NativeEndian, UnitOffset};
use indexmap::IndexSet;
use object::{Object, ObjectSection, ReadCache};

use crate::symbols::UserCode;

pub(in crate::owners) type Slice<'a> = EndianSlice<'a, NativeEndian>;
type Unit<'a> = gimli::Unit<Slice<'a>>;

/// The position of an entry in `.debug_info`.
pub(in crate::owners) type EntryId = usize;
/// The position of a namespace in the index. The outermost is zero.
pub(in crate::owners) type Namespace = u32;

/// How many of its source files are looked at to tell whose a crate is.
const FILES_PER_CRATE: usize = 64;
/// How many links to follow from a function's or a variable's entry to its declaration.
const MAX_ORIGINS: usize = 4;

pub(in crate::owners) struct Index<'a> {
    pub(super) dwarf: gimli::Dwarf<Slice<'a>>,
    units: Vec<Unit<'a>>,
    /// Each namespace's parent and name.
    namespaces: IndexSet<(Namespace, &'a [u8]), FixedState>,
    /// The namespace of the entries from each position on.
    scopes: Vec<(EntryId, Namespace)>,
    /// The first definition of each struct and union. Every unit repeats those that it uses.
    pub(super) definitions: HashMap<(Namespace, &'a [u8]), EntryId, FixedState>,
    /// Whether the build describes the user's types, and not only lines.
    pub(in crate::owners) has_types: bool,
    /// Statics, thread-locals and vtables.
    pub(in crate::owners) variables: Vec<EntryId>,
    /// Sorted by address.
    functions: Vec<(Range<u64>, EntryId)>,
    /// The code of `async` functions and blocks, by namespace.
    pub(super) futures: HashMap<Namespace, Vec<EntryId>, FixedState>,
    /// For each crate, some of its functions: one for each unit and source file.
    crates: HashMap<Namespace, Vec<(usize, u64, EntryId)>, FixedState>,
    /// The addresses of `.eh_frame_hdr` and `.eh_frame`, whose contents a separate debug file lacks.
    pub(super) unwind_tables: Option<[Range<u64>; 2]>,
}

/// Which units to index.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::owners) enum Units {
    All,
    /// Those of the user's crates. They repeat the types that they use, and a debug build has very many others.
    Users,
}

/// Indexes the file at `path`, and passes the index to `work`. The index is empty if the file cannot be read.
pub(in crate::owners) fn with_index<R>(
    path: &std::path::Path,
    user_code: &UserCode,
    units: Units,
    work: impl for<'a> FnOnce(&'a Index<'a>) -> R,
) -> R {
    let cache = File::open(path).ok().map(ReadCache::new);
    let file = cache.as_ref().and_then(|cache| object::File::parse(cache).ok());
    let section = |name: &str| file.as_ref()?.section_by_name(name);
    let load = |id: gimli::SectionId| {
        let data = section(id.name()).and_then(|section| section.uncompressed_data().ok());
        Ok::<Cow<'_, [u8]>, std::convert::Infallible>(data.unwrap_or_default())
    };
    let Ok(sections) = gimli::DwarfSections::load(load);
    let place = |name: &str| section(name).map(|it| it.address()..it.address().saturating_add(it.size()));
    let mut index = Index {
        dwarf: sections.borrow(|data| EndianSlice::new(data, NativeEndian)),
        units: Vec::new(),
        namespaces: IndexSet::from_iter([(0, &b""[..])]),
        scopes: Vec::new(),
        definitions: HashMap::default(),
        variables: Vec::new(),
        functions: Vec::new(),
        has_types: false,
        futures: HashMap::default(),
        crates: HashMap::default(),
        unwind_tables: place(".eh_frame_hdr").zip(place(".eh_frame")).map(Into::into),
    };
    // Whether any unit has types: among those of others, and among the user's.
    let (mut headers, mut typed) = (index.dwarf.units(), [None; 2]);
    while let Ok(Some(header)) = headers.next() {
        let Ok(unit) = index.dwarf.unit(header) else { continue };
        // The compiler names a unit `FILE/@/PART`.
        let name = unit.name.map(|name| name.to_string_lossy()).unwrap_or_default();
        let Some(is_users) = name.split_once("/@/").map(|(file, _)| user_code.has_file(&absolute(&unit, file))) else {
            continue;
        };
        if is_users || units == Units::All {
            let has_types = index.add_unit(&unit).unwrap_or(false);
            *typed[usize::from(is_users)].get_or_insert(false) |= has_types;
            index.units.push(unit);
        }
    }
    index.has_types = typed[1].or(typed[0]) == Some(true);
    index.functions.sort_unstable_by_key(|(range, _)| range.start);
    work(&index)
}

fn absolute(unit: &Unit<'_>, path: &str) -> String {
    let folder = unit.comp_dir.filter(|_| !path.starts_with('/'));
    folder.map_or_else(|| path.to_owned(), |folder| format!("{}/{path}", folder.to_string_lossy()))
}

impl<'a> Index<'a> {
    /// Returns whether the unit has types. What comes before any damage is kept.
    fn add_unit(&mut self, unit: &Unit<'a>) -> gimli::Result<bool> {
        use gimli::constants::*;
        let mut has_types = false;
        let (mut entries, start) = (unit.entries_raw(None)?, unit.header.offset().0);
        // The namespace at each depth, down to the first entry that is no namespace.
        let (mut open, mut entry) = (vec![0, 0], gimli::DebuggingInformationEntry::null());
        while !entries.is_empty() {
            let (id, depth) = (start + entries.next_offset().0, entries.next_depth().max(0) as usize);
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            open.truncate((depth + 1).max(2));
            let (tag, namespace, is_in_namespace) = (abbreviation.tag(), open[open.len() - 1], depth < open.len());
            let is_type = tag == DW_TAG_structure_type || tag == DW_TAG_union_type;
            has_types |= tag == DW_TAG_member;
            let is_listed = is_type || tag == DW_TAG_namespace || tag == DW_TAG_variable;
            if !(is_listed && is_in_namespace || tag == DW_TAG_subprogram) {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            entries.read_attributes(abbreviation.attributes(), &mut entry.attrs)?;
            if self.scopes.last().is_none_or(|last| last.1 != namespace) {
                self.scopes.push((id, namespace));
            }
            let name = || Some(self.dwarf.attr_string(unit, entry.attr_value(DW_AT_name)?).ok()?.slice());
            if tag == DW_TAG_namespace {
                open.push(self.namespaces.insert_full((namespace, name().unwrap_or_default())).0 as Namespace);
            } else if tag == DW_TAG_variable {
                self.variables.extend(entry.has_attr(DW_AT_location).then_some(id));
            } else if is_type {
                if let Some(name) = name().filter(|_| !entry.has_attr(DW_AT_declaration)) {
                    self.definitions.entry((namespace, name)).or_insert(id);
                }
            } else {
                if name().is_some_and(|name| name.starts_with(b"{async_")) {
                    self.futures.entry(namespace).or_default().push(id);
                }
                let low = entry.attr_value(DW_AT_low_pc).and_then(|it| self.dwarf.attr_address(unit, it).ok()?);
                if let Some((low @ 1.., len)) = low.zip(entry.attr(DW_AT_high_pc).and_then(|it| it.udata_value())) {
                    self.functions.push((low..low.saturating_add(len), id));
                }
                if let (Some(&krate), Some(AttributeValue::FileIndex(file))) =
                    (open.get(2), entry.attr_value(DW_AT_decl_file))
                {
                    let known = self.crates.entry(krate).or_default();
                    if known.len() < FILES_PER_CRATE && !known.iter().any(|it| (it.0, it.1) == (start, file)) {
                        known.push((start, file, id));
                    }
                }
            }
        }
        Ok(has_types)
    }

    pub(in crate::owners) fn entry(&self, id: EntryId) -> Option<Entry<'_, 'a>> {
        let unit = self.units[..self.units.partition_point(|unit| unit.header.offset().0 <= id)].last()?;
        Some(Entry { index: self, unit, raw: unit.entry(UnitOffset(id - unit.header.offset().0)).ok()? })
    }

    /// The function whose code has this address in the file.
    pub(in crate::owners) fn function_at(&self, address: u64) -> Option<Entry<'_, 'a>> {
        let (range, id) = self.functions[..self.functions.partition_point(|it| it.0.start <= address)].last()?;
        self.entry(*id).filter(|_| range.contains(&address))
    }

    /// The names of a namespace and those around it, outermost first.
    pub(in crate::owners) fn path(&self, namespace: Namespace) -> Vec<&'a str> {
        let outwards = std::iter::successors(Some(namespace), |&it| Some(self.namespaces[it as usize].0));
        let name = |it: Namespace| str::from_utf8(self.namespaces[it as usize].1).unwrap_or_default();
        let mut names: Vec<&str> = outwards.take_while(|&it| it != 0).map(name).collect();
        names.reverse();
        names
    }

    /// The namespace with a path such as `alloc::sync`.
    pub(in crate::owners) fn namespace(&self, path: &str) -> Option<Namespace> {
        let child =
            |parent: Namespace, name: &str| self.namespaces.iter().position(|it| *it == (parent, name.as_bytes()));
        path.split("::").try_fold(0, |parent, name| Some(child(parent, name)? as Namespace))
    }

    /// The types in a namespace whose names start with `prefix`, with their names.
    pub(in crate::owners) fn types_in(&self, path: &str, prefix: &str) -> Vec<(&'a [u8], EntryId)> {
        let wanted = self.namespace(path);
        let all = self.definitions.iter();
        let found =
            all.filter(|((namespace, name), _)| Some(*namespace) == wanted && name.starts_with(prefix.as_bytes()));
        found.map(|(&(_, name), &id)| (name, id)).collect()
    }

    /// The crates that have a function in one of the user's files.
    pub(in crate::owners) fn crates_in(&self, user_code: &UserCode) -> Vec<&'a str> {
        let has_file =
            |id: EntryId| self.entry(id).and_then(|it| it.file()).is_some_and(|file| user_code.has_file(&file));
        let found = self.crates.iter().filter(|(_, functions)| functions.iter().any(|it| has_file(it.2)));
        found.flat_map(|(&krate, _)| self.path(krate)).collect()
    }
}

/// One entry of the debug information.
#[derive(Clone)]
pub(in crate::owners) struct Entry<'i, 'a> {
    index: &'i Index<'a>,
    pub(super) unit: &'i Unit<'a>,
    pub(super) raw: gimli::DebuggingInformationEntry<Slice<'a>>,
}

impl<'a> Entry<'_, 'a> {
    pub(super) fn id(&self) -> EntryId {
        self.unit.header.offset().0 + self.raw.offset.0
    }

    pub(in crate::owners) fn name(&self) -> Option<&'a str> {
        self.index.dwarf.attr_string(self.unit, self.raw.attr_value(gimli::DW_AT_name)?).ok()?.to_string().ok()
    }

    pub(in crate::owners) fn namespace(&self) -> Namespace {
        let scopes = &self.index.scopes;
        scopes[..scopes.partition_point(|scope| scope.0 <= self.id())].last().map_or(0, |scope| scope.1)
    }

    pub(super) fn number(&self, attribute: DwAt) -> Option<u64> {
        self.raw.attr(attribute)?.udata_value()
    }

    /// The entry that an attribute refers to.
    pub(in crate::owners) fn link(&self, attribute: DwAt) -> Option<Self> {
        self.index.entry(match self.raw.attr_value(attribute)? {
            AttributeValue::UnitRef(offset) => self.unit.header.offset().0.checked_add(offset.0)?,
            AttributeValue::DebugInfoRef(offset) => offset.0,
            _ => return None,
        })
    }

    /// The entry that has the name of a function or a variable, if this one only has its code or location.
    pub(in crate::owners) fn declaration(&self) -> Self {
        let origin = |it: &Self| it.link(gimli::DW_AT_abstract_origin).or_else(|| it.link(gimli::DW_AT_specification));
        (0..MAX_ORIGINS).fold(self.clone(), |entry, _| origin(&entry).unwrap_or(entry))
    }

    pub(super) fn file(&self) -> Option<String> {
        let AttributeValue::FileIndex(number) = self.raw.attr_value(gimli::DW_AT_decl_file)? else { return None };
        let header = self.unit.line_program.as_ref()?.header();
        let text = |value| Some(self.index.dwarf.attr_string(self.unit, value).ok()?.to_string_lossy());
        let file = header.file(number)?;
        let (name, folder) = (text(file.path_name())?, file.directory(header).and_then(text));
        let folder = folder.filter(|folder| !folder.is_empty() && !name.starts_with('/'));
        Some(absolute(self.unit, &folder.map_or_else(|| name.to_string(), |folder| format!("{folder}/{name}"))))
    }

    /// The entries in this function's blocks that have this name.
    pub(super) fn descendants_named(&self, name: &str) -> Vec<Self> {
        let (mut pending, mut found) = (self.children(), Vec::new());
        while let Some(entry) = pending.pop() {
            if entry.raw.tag == gimli::DW_TAG_lexical_block {
                pending.extend(entry.children());
            } else if entry.name() == Some(name) {
                found.push(entry);
            }
        }
        found
    }

    pub(super) fn children(&self) -> Vec<Self> {
        let mut children = Vec::new();
        let mut read = || -> gimli::Result<()> {
            let mut tree = self.unit.entries_tree(Some(self.raw.offset))?;
            let mut nodes = tree.root()?.children();
            while let Some(node) = nodes.next()? {
                children.push(Self { raw: node.entry().clone(), ..*self });
            }
            Ok(())
        };
        let _ = read();
        children
    }
}
