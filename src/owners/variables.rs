//! Finds the names of statics and thread-locals, in the symbol table of the module that contains heaptally.

use std::ops::Range;
use std::sync::OnceLock;

use crate::engine::Lazy;
use crate::sys::symbol_table::{SymbolKind, TableEntry, symbol_table};

/// Each list is sorted by place. A static's place is its address in the file, and a thread-local's is its offset
/// in a thread's block of thread-locals.
pub(super) struct Variables {
    pub(super) statics: Vec<Variable>,
    pub(super) thread_locals: Vec<Variable>,
}

pub(super) struct Variable {
    pub(super) place: Range<usize>,
    /// The demangled path of a Rust variable, or else the raw symbol.
    pub(super) path: String,
    pub(super) is_rust: bool,
}

/// The variables of this process.
pub(super) fn of(path: &str) -> &'static Variables {
    static VARIABLES: Lazy<Variables> = Lazy(OnceLock::new());
    VARIABLES.get(|_| Variables::read(path.as_ref()))
}

impl Variables {
    pub(super) fn read(path: &std::path::Path) -> Self {
        let read = |kind| symbol_table(path, kind).into_iter().flatten().map(Variable::new).collect();
        Self { statics: read(SymbolKind::Static), thread_locals: read(SymbolKind::ThreadLocal) }
    }
}

/// The name that the user gave a variable, without what `thread_local!` and `lazy_static!` put around it.
pub(super) fn given_name(path: &str) -> &str {
    let is_given = |part: &&str| !part.starts_with(['{', '_']) && !["VAL", "LAZY", "deref"].contains(part);
    let path = path.split(" as ").next().unwrap_or_default();
    path.rsplit("::").find(is_given).unwrap_or(path)
}

pub(super) fn find(variables: &[Variable], place: usize) -> Option<&Variable> {
    variables[..variables.partition_point(|it| it.place.start <= place)].last().filter(|it| it.place.contains(&place))
}

impl Variable {
    fn new(entry: TableEntry) -> Self {
        let demangled = entry.demangled();
        let name = demangled.as_deref().unwrap_or(&entry.raw_name);
        // The optimiser splits a static into `NAME.0`, `NAME.1` and so on.
        let path = name.trim_end_matches(char::is_numeric).strip_suffix('.').unwrap_or(name).to_owned();
        Self { place: entry.place, path, is_rust: demangled.is_some() }
    }

    pub(super) fn name(&self) -> &str {
        given_name(&self.path)
    }

    /// Whether it is one of heaptally's own, which keep none of the program's blocks alive.
    pub(super) fn is_heaptallys(&self) -> bool {
        self.path.trim_start_matches('<').starts_with("heaptally::")
    }

    /// Whether it belongs to mimalloc or jemalloc, whose variables point into the heap but own none of it.
    pub(super) fn is_allocator(&self) -> bool {
        !self.is_rust
            && ["mi_", "je_", "rjem_"].iter().any(|prefix| self.path.trim_start_matches('_').starts_with(prefix))
    }
}
