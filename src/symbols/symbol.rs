//! What debug information says about an address, and how to read the function names in it.

/// One function at an address, as debug information describes it. Any part may be unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Symbol {
    /// The function's full name, demangled.
    pub function: Option<String>,
    /// The source file's path, as the compiler recorded it.
    pub file: Option<String>,
    /// The line in that file, counted from 1.
    pub line: Option<u32>,
    /// Why there is no line, if the cause is not that the program was built without debug information.
    pub(crate) missing: Option<Missing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Missing {
    /// The module's file is gone, or is of another build.
    File,
    /// The `.dwp` file or the `.dwo` files.
    SplitDebugInfo,
}

impl Symbol {
    pub(crate) fn is_empty(&self) -> bool {
        self.function.is_none() && self.file.is_none() && self.line.is_none()
    }
}

/// The crate that a function's name starts with. For `<a::B as c::D>::e` this is the type's crate, or the trait's
/// if the type is a primitive.
pub(super) fn crate_of(function: &str) -> Option<&str> {
    let (path, _) = function.split_once("::")?;
    // An inlined function may be known only as `push<alloc::string::String>`.
    if !path.starts_with('<') && path.contains('<') {
        return None;
    }
    path.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next().filter(|name| !name.is_empty())
}

/// Drops a function's modules and generic arguments: `<app::Net<T> as nn::Module>::forward` becomes
/// `Net::forward`.
pub(super) fn shorten(function: &str) -> String {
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
