//! Reads the variables in the symbol table of a module's file. Allocates.

use std::ops::Range;

#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) enum SymbolKind {
    Static,
    ThreadLocal,
}

/// One entry of the table. A thread-local's place is its offset in a thread's block of thread-locals, and any other
/// symbol's is its address in the file.
pub(crate) struct TableEntry {
    pub(crate) place: Range<usize>,
    pub(crate) raw_name: String,
}

impl TableEntry {
    /// The path of a Rust symbol.
    pub(crate) fn demangled(&self) -> Option<String> {
        #[cfg(target_os = "linux")]
        return rustc_demangle::try_demangle(&self.raw_name).ok().map(|name| format!("{name:#}"));
        #[cfg(not(target_os = "linux"))]
        None
    }
}

/// The symbols of one kind in the file at `path`, sorted by place. `None` if the file cannot be read.
#[cfg(target_os = "linux")]
pub(crate) fn symbol_table(path: &std::path::Path, kind: SymbolKind) -> Option<Vec<TableEntry>> {
    use object::read::elf::{FileHeader, Sym};
    use object::{NativeEndian, ReadCache, elf};

    let file = &ReadCache::new(std::fs::File::open(path).ok()?);
    let sections = super::ElfHeader::parse(file).ok()?.sections(NativeEndian, file).ok()?;
    let symbols = sections.symbols(NativeEndian, file, elf::SHT_SYMTAB).ok()?;
    let mut entries = Vec::new();
    for symbol in symbols.iter().filter(|symbol| symbol.st_size(NativeEndian) > 0) {
        let own_kind = match symbol.st_type() {
            elf::STT_OBJECT | elf::STT_COMMON => SymbolKind::Static,
            elf::STT_TLS => SymbolKind::ThreadLocal,
            _ => continue,
        };
        if own_kind == kind
            && let Ok(Ok(name)) = symbols.symbol_name(NativeEndian, symbol).map(str::from_utf8)
        {
            let start = symbol.st_value(NativeEndian) as usize;
            let place = start..start.saturating_add(symbol.st_size(NativeEndian) as usize);
            entries.push(TableEntry { place, raw_name: name.to_owned() });
        }
    }
    entries.sort_unstable_by_key(|entry| entry.place.start);
    Some(entries)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn symbol_table(_path: &std::path::Path, _kind: SymbolKind) -> Option<Vec<TableEntry>> {
    None
}

/// [`cpp_name`], or a function that knows no name. The demangler is large, so it is linked only where it is named.
pub(crate) type CppName = fn(&str) -> Option<String>;

/// A C++ function's name without its parameters, so that it reads as Rust's do. It needs feature `record`.
#[inline]
pub(crate) fn cpp_name(_mangled: &str) -> Option<String> {
    #[cfg(feature = "record")]
    {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        let name = cpp_demangle::Symbol::new(_mangled).ok()?.demangle_with_options(&options).ok()?;
        Some(name.trim_end_matches(['&', ' ']).trim_end_matches(" const").to_owned())
    }
    #[cfg(not(feature = "record"))]
    None
}
