//! Gives functions the names that their authors know.
//!
//! With `debug = "line-tables-only"`, debug information has no paths: a method is `grow`, every closure is
//! `{closure#0}`, and every async function is `{async_fn#0}`. The symbol table has the path of a function that was not
//! inlined. For one that was, the path is in its caller's generic arguments, or else in the source.

use std::path::Path;

use super::symbol::Symbol;

/// Completes the names of the functions at one address, innermost first. `table_name` asks the symbol table.
pub(super) fn complete(
    symbols: &mut [Symbol],
    table_name: &mut dyn FnMut() -> Option<String>,
    is_users: &mut dyn FnMut(&Symbol) -> bool,
) {
    // Going outwards, each caller still has the generic arguments that it came with.
    for index in 0..symbols.len() {
        let (symbol, caller) = (&symbols[index], symbols.get(index + 1));
        let name = symbol.function.as_deref().unwrap_or_default();
        let unnamed = name.strip_prefix('{').and_then(|rest| rest.split_once('}')?.0.split_once('#'));
        let mut path = None;
        // Generic arguments say more than a path would, so a name that has them stays.
        if caller.is_none() && (unnamed.is_some() || !name.contains(['<', ':'])) {
            // The linker merges identical functions, and the table may then have another one's name.
            let fits = |path: &String| if unnamed.is_some() { path.ends_with('}') } else { path.contains(name) };
            path = table_name().filter(fits);
        }
        if let Some((kind, number)) = unnamed.filter(|_| path.is_some() || is_users(symbol)) {
            let owner = path
                .or_else(|| from_generic_arguments(caller?.function.as_deref()?, kind, number))
                .or_else(|| from_source(symbol));
            path = owner.map(|owner| {
                let named: Vec<&str> =
                    owner.split("::").filter(|part| !part.starts_with('{') || !part.ends_with('}')).collect();
                named.join("::") + if kind == "async_fn" { "" } else { "::{{closure}}" }
            });
        }
        symbols[index].function = path.or(symbols[index].function.take());
    }
}

/// The path before `::{KIND_env#NUMBER}` in a caller's name, such as `call<app::run::{closure_env#0}>`, if only one
/// closure outside the standard library matches.
fn from_generic_arguments(caller: &str, kind: &str, number: &str) -> Option<String> {
    let marker = format!("::{{{kind}_env#{number}}}");
    let in_path = |c: char| c.is_alphanumeric() || "_:{}#".contains(c);
    let paths = caller.match_indices(&marker).filter_map(|(end, _)| caller[..end].rsplit(|c| !in_path(c)).next());
    let mut paths = paths.filter(|path| !["core::", "std::", "alloc::"].iter().any(|std| path.starts_with(std)));
    let first = paths.next().filter(|path| path.starts_with(|c: char| c.is_alphabetic() || c == '_'))?;
    paths.all(|other| other == first).then(|| first.to_owned())
}

fn from_source(symbol: &Symbol) -> Option<String> {
    // A stored file can name any path, and opening a pipe would hang.
    let file = symbol.file.as_deref().map(Path::new).filter(|file| file.is_file())?;
    enclosing_function(&std::fs::read_to_string(file).ok()?, symbol.line? as usize).map(str::to_owned)
}

/// The function around a line of formatted source: the nearest `fn` that is indented less than all the code between.
fn enclosing_function(source: &str, line: usize) -> Option<&str> {
    let lines: Vec<&str> = source.lines().take(line).collect();
    let mut depth = usize::MAX;
    for text in lines.iter().rev().filter(|_| lines.len() == line) {
        let code = text.trim_start();
        // These lines continue a signature at its own depth.
        let is_ignored = code.is_empty() || ["//", ")", "where", "{"].iter().any(|start| code.starts_with(start));
        if is_ignored || text.len() - code.len() >= depth {
            continue;
        }
        depth = text.len() - code.len();
        let mut words = code.split(|c: char| !c.is_alphanumeric() && c != '_').skip_while(|word| *word != "fn");
        if let Some(name) = words.nth(1).filter(|name| code.contains(&format!("fn {name}")) && !name.is_empty()) {
            return Some(name);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(functions: &[&str], table: Option<&str>) -> Vec<String> {
        let symbol = |name: &&str| Symbol { function: Some(name.to_string()), ..Symbol::default() };
        let mut symbols: Vec<Symbol> = functions.iter().map(symbol).collect();
        complete(&mut symbols, &mut || table.map(str::to_owned), &mut |_| true);
        symbols.into_iter().filter_map(|symbol| symbol.function).collect()
    }

    #[test]
    fn the_symbol_table_names_the_outermost_function_if_it_agrees() {
        for (name, table, expected) in [
            ("{async_fn#0}", "app::handle::{{closure}}", "app::handle"),
            ("{closure#1}<u8>", "app::run::{closure#0}::{closure#1}", "app::run::{{closure}}"),
            ("grow", "app::Cache::grow", "app::Cache::grow"),
            ("grow", "app::Pool::extend", "grow"),
            ("new<app::Cell>", "alloc::boxed::Box<T>::new", "new<app::Cell>"),
        ] {
            assert_eq!(names(&[name], Some(table)), [expected]);
        }
    }

    #[test]
    fn a_caller_names_an_inlined_closure_unless_two_match() {
        let inner = |name: &str, caller: &str| names(&[name, caller], None).remove(0);
        assert_eq!(inner("{async_fn#0}", "poll<Box<app::{impl#2}::serve::{async_fn_env#0}>>"), "app::serve");
        let with_std = "fold<core::iter::call::{closure_env#0}<app::load::{closure_env#0}>>";
        assert_eq!(inner("{closure#0}", with_std), "app::load::{{closure}}");
        assert_eq!(inner("{closure#0}", "zip<app::a::{closure_env#0}, app::b::{closure_env#0}>"), "{closure#0}");
    }

    #[test]
    fn the_source_names_the_function_around_a_line() {
        let source = "pub async fn outer(\n    a: fn(),\n) -> u8 {\n    fn inner() {\n        x();\n    }\n\n    y();\n}\nstatic Z: u8 = z();";
        assert_eq!(
            [5, 8, 10, 99].map(|line| enclosing_function(source, line)),
            [Some("inner"), Some("outer"), None, None]
        );
    }
}
