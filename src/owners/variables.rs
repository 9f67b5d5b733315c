//! Finds the names of statics and thread-locals, in the symbol table of the module that contains heaptally.

use std::ops::Range;
use std::sync::OnceLock;

use crate::engine::Lazy;

/// Each list is sorted by place. A static's place is its address in the file, and a thread-local's is its offset
/// in a thread's block of thread-locals.
#[derive(Default)]
pub(super) struct Variables {
    pub(super) statics: Vec<Variable>,
    pub(super) thread_locals: Vec<Variable>,
}

pub(super) struct Variable {
    place: Range<usize>,
    /// The demangled path of a Rust variable, or else the raw symbol.
    pub(super) path: String,
    pub(super) is_rust: bool,
}

pub(super) fn of(path: &str) -> &'static Variables {
    static VARIABLES: Lazy<Variables> = Lazy(OnceLock::new());
    VARIABLES.get(|_| read(path).unwrap_or_default())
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

    /// Whether it belongs to mimalloc or jemalloc, whose variables point into the heap but own none of it.
    pub(super) fn is_allocator(&self) -> bool {
        !self.is_rust
            && ["mi_", "je_", "rjem_"].iter().any(|prefix| self.path.trim_start_matches('_').starts_with(prefix))
    }
}

#[cfg(target_os = "linux")]
fn read(path: &str) -> Option<Variables> {
    use object::read::elf::{FileHeader, Sym};
    use object::{NativeEndian, ReadCache, elf};

    let (file, mut names) = (&ReadCache::new(std::fs::File::open(path).ok()?), Variables::default());
    let sections = crate::sys::ElfHeader::parse(file).ok()?.sections(NativeEndian, file).ok()?;
    let symbols = sections.symbols(NativeEndian, file, elf::SHT_SYMTAB).ok()?;
    for symbol in symbols.iter().filter(|symbol| symbol.st_size(NativeEndian) > 0) {
        let list = match symbol.st_type() {
            elf::STT_OBJECT | elf::STT_COMMON => &mut names.statics,
            elf::STT_TLS => &mut names.thread_locals,
            _ => continue,
        };
        let Ok(Ok(raw)) = symbols.symbol_name(NativeEndian, symbol).map(str::from_utf8) else { continue };
        let demangled = rustc_demangle::try_demangle(raw).ok().map(|name| format!("{name:#}"));
        // The optimiser splits a static into `NAME.0`, `NAME.1` and so on.
        let path = demangled.as_deref().unwrap_or(raw).trim_end_matches(char::is_numeric).strip_suffix('.');
        let path = path.or(demangled.as_deref()).unwrap_or(raw).to_owned();
        let start = symbol.st_value(NativeEndian) as usize;
        let place = start..start.saturating_add(symbol.st_size(NativeEndian) as usize);
        list.push(Variable { place, path, is_rust: demangled.is_some() });
    }
    for list in [&mut names.statics, &mut names.thread_locals] {
        crate::model::sort_by(list, |a, b| a.place.start.cmp(&b.place.start));
    }
    Some(names)
}

#[cfg(not(target_os = "linux"))]
fn read(_path: &str) -> Option<Variables> {
    None
}
