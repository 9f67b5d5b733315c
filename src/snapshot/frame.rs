//! One frame of a stack.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use super::origin::{Classifier, Origin};
use super::text::Plain;
use crate::sys::Module;

/// One function on a stack. A call that was inlined has a frame of its own.
///
/// It prints as `Cache::grow (src/cache.rs:88)`. Without debug information it
/// prints the function alone, and without symbols the module and an offset.
#[derive(Clone)]
pub struct Frame(pub(crate) Arc<FrameData>);

/// What debug information says about one function at an address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[doc(hidden)]
pub struct Symbol {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

pub(crate) struct FrameData {
    pub(crate) symbol: Symbol,
    /// How many bytes at the start of the file only say where it was built.
    file_prefix: usize,
    pub(crate) module: Option<Arc<Module>>,
    /// The call's address in memory.
    pub(crate) address: u64,
    inlined: bool,
    pub(crate) origin: Origin,
    /// Of its key.
    pub(super) hash: u64,
}

/// Equal for frames that a user cannot tell apart.
pub(super) type FrameKey<'a> = (Option<&'a str>, Option<&'a str>, Option<u32>, Option<(Option<&'a str>, u64)>);

impl FrameData {
    fn offset(&self) -> u64 {
        self.address.wrapping_sub(self.module.as_ref().map_or(0, |module| module.bias))
    }

    pub(super) fn key(&self) -> FrameKey<'_> {
        let Symbol { function, file, line } = &self.symbol;
        let place = || (self.module.as_ref().map(|module| module.path.as_str()), self.offset());
        (function.as_deref(), file.as_deref(), *line, (function.is_none() && file.is_none()).then(place))
    }
}

impl Frame {
    /// The frames of the call at `address`: one for each symbol, innermost first, and at least one.
    pub(crate) fn all_at(
        address: u64,
        module: Option<&Arc<Module>>,
        mut symbols: Vec<Symbol>,
        classifier: &mut Classifier,
    ) -> Box<[Self]> {
        if symbols.is_empty() {
            symbols.push(Symbol::default());
        }
        let outermost = symbols.len() - 1;
        let frame = |(index, symbol): (usize, Symbol)| {
            let (origin, file_prefix) = classifier.classify(&symbol);
            let (module, inlined) = (module.cloned(), index < outermost);
            let mut data = FrameData { symbol, file_prefix, module, address, inlined, origin, hash: 0 };
            data.hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(data.key());
            Self(Arc::new(data))
        };
        symbols.into_iter().enumerate().map(frame).collect()
    }

    /// The function's full name, demangled.
    pub fn function(&self) -> Option<&str> {
        self.0.symbol.function.as_deref()
    }

    /// The source file's path, as the compiler recorded it.
    pub fn file(&self) -> Option<&str> {
        self.0.symbol.file.as_deref()
    }

    /// The line in that file, counted from 1.
    pub fn line(&self) -> Option<u32> {
        self.0.symbol.line
    }

    /// The path of the executable or library that holds the code.
    pub fn module(&self) -> Option<&str> {
        self.0.module.as_ref().map(|module| module.path.as_str())
    }

    /// The call's address within that file, as `addr2line` takes it. If the
    /// module is unknown, its address in memory.
    pub fn offset(&self) -> u64 {
        self.0.offset()
    }

    /// Whether the compiler inlined this function into the next frame's.
    pub fn is_inlined(&self) -> bool {
        self.0.inlined
    }

    /// The text of the line, if the source file is at hand.
    pub(crate) fn source(&self) -> Option<String> {
        let source = std::fs::read_to_string(self.file()?).ok()?;
        source.lines().nth(self.line()?.checked_sub(1)? as usize).map(str::to_owned)
    }

    /// The file's path within its workspace or package.
    pub(crate) fn short_file(&self) -> Option<&str> {
        self.file().map(|file| file.get(self.0.file_prefix..).unwrap_or(file))
    }

    /// The crate that the function is in, where its name tells.
    pub(super) fn crate_name(&self) -> Option<&str> {
        crate_of(self.function()?)
    }

    /// The short name of a library's function. Line tables give an inlined one
    /// no type, so its module stands in: `linear::forward`.
    pub(crate) fn callee_name(&self) -> Option<String> {
        let name = self.short_function()?;
        let mut modules = self.short_file().unwrap_or_default().trim_end_matches(".rs").rsplit(['/', '\\']);
        let module =
            modules.find(|module| !["", "mod", "lib", "src"].contains(module)).filter(|_| !name.contains("::"));
        Some(module.map_or_else(|| name.clone(), |module| format!("{module}::{name}")))
    }

    /// The function's name without its modules and generic arguments.
    pub(crate) fn short_function(&self) -> Option<String> {
        self.function().map(shorten)
    }
}

/// For `<a::B as c::D>::e` this is the type's crate, or the trait's if the type has none.
pub(super) fn crate_of(function: &str) -> Option<&str> {
    let (path, _) = function.split_once("::")?;
    // An inlined function may be known only as `push<alloc::string::String>`.
    if !path.starts_with('<') && path.contains('<') {
        return None;
    }
    path.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next().filter(|name| !name.is_empty())
}

fn shorten(function: &str) -> String {
    // Keeps the type of `<Type as Trait>` and drops all else in brackets.
    let (mut path, mut depth, mut in_type) = (String::new(), 0_usize, false);
    for (index, c) in function.char_indices() {
        match c {
            '<' => {
                in_type |= index == 0;
                depth += 1;
            }
            '>' if !function[..index].ends_with('-') => {
                depth = depth.saturating_sub(1);
                in_type &= depth > 0;
            }
            ' ' if depth == 1 && function[index..].starts_with(" as ") => in_type = false,
            _ if depth == 0 || (depth == 1 && in_type) => path.push(c),
            _ => {}
        }
    }
    let parts: Vec<&str> = path.split("::").filter(|part| !part.is_empty()).collect();
    let named = parts.iter().rposition(|part| !part.starts_with('{')).unwrap_or(0);
    let is_method = named > 0 && parts[named - 1].starts_with(char::is_uppercase);
    let end = parts.len().min(named + 2);
    parts[named - usize::from(is_method)..end].join("::")
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (crate::engine::own(|| self.short_function()), self.short_file()) {
            (function, Some(file)) => {
                write!(f, "{} ({}", Plain(function.as_deref().unwrap_or("?")), Plain(file))?;
                self.line().map_or(Ok(()), |line| write!(f, ":{line}"))?;
                f.write_str(")")
            }
            (Some(_), None) => Plain(self.function().unwrap_or_default()).fmt(f),
            (None, None) => match self.module() {
                Some(module) => {
                    write!(f, "{}+{:#x}", Plain(module.rsplit(['/', '\\']).next().unwrap_or(module)), self.offset())
                }
                None => write!(f, "{:#x}", self.offset()),
            },
        }
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_shortened_and_placed() {
        for (full, short, home) in [
            ("app::cache::Cache::grow", "Cache::grow", Some("app")),
            ("app::main", "main", Some("app")),
            ("app::run::{{closure}}::{{closure}}", "run::{{closure}}", Some("app")),
            ("<app::Net<T> as nn::Module>::forward", "Net::forward", Some("app")),
            ("<app::Net<fn() -> u8>>::step::<u8>", "Net::step", Some("app")),
            ("<u8 as alloc::vec::FromElem>::from_elem", "from_elem", Some("alloc")),
            ("alloc::vec::Vec<T,A>::push", "Vec::push", Some("alloc")),
            ("push<u8, alloc::alloc::Global>", "push", None),
            ("{closure#0}", "{closure#0}", None),
            ("", "", None),
        ] {
            assert_eq!((shorten(full).as_str(), crate_of(full)), (short, home), "{full}");
        }
    }
}
