//! Reads which files of `src/` each file names, through `use` statements and paths in its code.
//!
//! A re-export is followed to the file that defines the item. Calls of methods are not seen.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A module's path within the crate, such as `engine::slot`. The root's is empty.
pub type Module = Vec<String>;

struct Import {
    name: String,
    path: Vec<String>,
    is_reexport: bool,
}

pub struct File {
    /// Without comments, imports and unit tests.
    pub code: String,
    imports: Vec<Import>,
}

pub struct Crate(pub BTreeMap<Module, File>);

fn segments(path: &str) -> Vec<String> {
    path.split("::").filter(|segment| !segment.is_empty()).map(str::to_owned).collect()
}

/// The paths in a use tree, such as `a::b` and `a::c::d` for `a::{b, c::{d}}`.
fn flatten(tree: &str) -> Vec<String> {
    let (mut prefixes, mut current, mut paths) = (vec![String::new()], String::new(), Vec::new());
    for c in tree.chars().chain([',']) {
        match c {
            '{' => prefixes.push(std::mem::take(&mut current).trim().to_owned()),
            ',' | '}' => {
                paths.extend((!current.trim().is_empty()).then(|| prefixes.concat() + current.trim()));
                current.clear();
                prefixes.truncate(prefixes.len() - usize::from(c == '}'));
            }
            _ => current.push(c),
        }
    }
    paths
}

impl File {
    pub fn parse(source: &str) -> Self {
        let lines = source.lines().take_while(|line| *line != "mod tests {").filter(|it| !it.trim().starts_with("//"));
        let (mut code, mut imports, mut statement) = (String::new(), Vec::new(), String::new());
        for line in lines {
            let starts_use =
                ["use ", "pub use ", "pub(crate) use ", "pub(super) use "].iter().any(|it| line.trim().starts_with(it));
            if statement.is_empty() && !starts_use {
                code += &format!("{line}\n");
                continue;
            }
            statement += line.trim();
            let Some((visibility, tree)) = statement.strip_suffix(';').and_then(|it| it.split_once("use ")) else {
                continue;
            };
            for leaf in flatten(tree) {
                let (path, alias) = leaf.split_once(" as ").map_or((&*leaf, None), |(path, alias)| (path, Some(alias)));
                let path = segments(path.trim_end_matches("::self"));
                let name = alias.unwrap_or(path.last().unwrap()).to_owned();
                imports.push(Import { name, path, is_reexport: !visibility.is_empty() });
            }
            statement.clear();
        }
        Self { code, imports }
    }
}

impl Crate {
    pub fn read(src: &Path) -> Self {
        let (mut files, mut pending) = (BTreeMap::new(), vec![src.to_owned()]);
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
                continue;
            }
            let parts = path.strip_prefix(src).unwrap().with_extension("");
            let module = parts.iter().map(|it| it.to_str().unwrap().to_owned()).filter(|it| it != "mod" && it != "lib");
            files.insert(module.collect(), File::parse(&fs::read_to_string(&path).unwrap()));
        }
        Self(files)
    }

    /// The module that defines what `path` names inside `module`. That is `module` itself for another crate's item.
    fn resolve(&self, module: &Module, path: &[String]) -> Module {
        let Some((first, rest)) = path.split_first() else { return module.clone() };
        let (child, imports) = ([module, &path[..1]].concat(), &self.0[module].imports);
        let defines_it = |other: &Module| {
            let words: Vec<&str> = self.0[other].code.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
            words.windows(2).any(|pair| {
                ["fn", "struct", "enum", "trait", "const", "static", "type"].contains(&pair[0]) && pair[1] == first
            })
        };
        match first.as_str() {
            "crate" => self.resolve(&Vec::new(), rest),
            "super" => self.resolve(&module[..module.len() - 1].to_vec(), rest),
            "self" => self.resolve(module, rest),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            _ => match imports.iter().find(|import| import.name == *first && import.path[0] != *first) {
                Some(import) => self.resolve(module, &[&import.path, rest].concat()),
                None if !imports.iter().any(|import| import.name == "*") || defines_it(module) => module.clone(),
                None => {
                    let globs = imports.iter().filter(|it| it.name == "*" && it.is_reexport);
                    let children = globs.map(|glob| [module, &glob.path[..1]].concat());
                    let is_import = |child: &Module| self.0[child].imports.iter().any(|import| import.name == *first);
                    let mut found = children.filter(|child| !is_import(child)).map(|child| self.resolve(&child, path));
                    found.find(defines_it).unwrap_or_else(|| module.clone())
                }
            },
        }
    }

    /// The other modules that `module` names.
    pub fn used_by(&self, module: &Module) -> BTreeSet<Module> {
        let File { code, imports } = &self.0[module];
        // A path that starts with `$crate` is in a macro, and becomes part of the user's code.
        let code = code.replace("$crate", "");
        let in_code =
            code.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':').filter(|word| word.contains("::"));
        let in_code = in_code.filter(|word| !word.starts_with(':')).map(segments);
        let paths =
            imports.iter().filter(|import| !import.is_reexport).map(|import| import.path.clone()).chain(in_code);
        paths.map(|path| self.resolve(module, &path)).filter(|used| used != module).collect()
    }
}
