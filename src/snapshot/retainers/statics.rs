//! Names statics and thread-locals, from the symbol table of the module that holds heaptally.

use std::ops::Range;
use std::sync::OnceLock;

/// Each list is sorted. A static is placed by its address in the file, and a thread-local within its thread's block.
#[derive(Default)]
pub(super) struct Names {
    pub(super) statics: Vec<Variable>,
    pub(super) thread_locals: Vec<Variable>,
}

pub(super) struct Variable {
    place: Range<usize>,
    /// The whole path, if it is Rust's.
    pub(super) path: String,
    pub(super) is_rust: bool,
}

pub(super) fn names(path: &str) -> &'static Names {
    static NAMES: OnceLock<Names> = OnceLock::new();
    crate::snapshot::lazily(&NAMES, || read(path).unwrap_or_default())
}

pub(super) fn find(variables: &[Variable], place: usize) -> Option<&Variable> {
    variables[..variables.partition_point(|it| it.place.start <= place)].last().filter(|it| it.place.contains(&place))
}

impl Variable {
    /// The name that the user gave, without what `thread_local!` and `lazy_static!` put around it.
    pub(super) fn name(&self) -> &str {
        let is_given = |part: &&str| !part.starts_with(['{', '_']) && !["VAL", "LAZY", "deref"].contains(part);
        let path = self.path.split(" as ").next().unwrap_or_default();
        path.rsplit("::").find(is_given).unwrap_or(path)
    }

    /// The allocator points into the heap, and owns none of it.
    pub(super) fn is_allocator(&self) -> bool {
        !self.is_rust
            && ["mi_", "je_", "rjem_"].iter().any(|prefix| self.path.trim_start_matches('_').starts_with(prefix))
    }
}

#[cfg(target_os = "linux")]
fn read(path: &str) -> Option<Names> {
    use object::{Object, ObjectSymbol, ReadCache, SymbolKind};

    let cache = ReadCache::new(std::fs::File::open(path).ok()?);
    let (file, mut names) = (object::File::parse(&cache).ok()?, Names::default());
    for symbol in file.symbols().filter(|symbol| symbol.size() > 0) {
        let list = match symbol.kind() {
            SymbolKind::Data => &mut names.statics,
            SymbolKind::Tls => &mut names.thread_locals,
            _ => continue,
        };
        let Ok(raw) = symbol.name() else { continue };
        let demangled = rustc_demangle::try_demangle(raw).ok().map(|name| format!("{name:#}"));
        // The optimiser splits a static into `NAME.0`, `NAME.1` and so on.
        let path = demangled.as_deref().unwrap_or(raw).trim_end_matches(char::is_numeric).strip_suffix('.');
        let path = path.or(demangled.as_deref()).unwrap_or(raw).to_owned();
        let place = symbol.address() as usize..symbol.address().saturating_add(symbol.size()) as usize;
        list.push(Variable { place, path, is_rust: demangled.is_some() });
    }
    [&mut names.statics, &mut names.thread_locals].into_iter().for_each(|list| list.sort_by_key(|it| it.place.start));
    Some(names)
}

#[cfg(not(target_os = "linux"))]
fn read(_path: &str) -> Option<Names> {
    None
}
