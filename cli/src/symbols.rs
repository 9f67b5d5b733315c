//! Finds names and lines for stored addresses, in the binary or its split debug file.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use anyhow::{Context, Result, anyhow, bail};
use heaptally::export::{Module, Symbol, SymbolStore, Symbolizer};
use object::{Object, ObjectSegment, ReadCache};

use crate::output::note;

/// What an ELF file's headers say.
#[derive(Clone)]
struct Binary {
    path: PathBuf,
    build_id: Option<String>,
    has_lines: bool,
    debug_link: Option<PathBuf>,
    /// The addresses of its first code segment, and that segment's offset in the file.
    code: Option<(Range<u64>, u64)>,
}

impl Binary {
    fn open(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> {
            // A recording can name any path, and opening a pipe would hang.
            if !path.metadata()?.is_file() {
                bail!("not a file");
            }
            let cache = ReadCache::new(File::open(path)?);
            let file = object::File::parse(&cache).map_err(|_| anyhow!("not an ELF program, library or debug file"))?;

            let code = file.segments().find(|segment| segment.permissions().executable());
            Ok(Self {
                path: path.to_owned(),
                build_id: file.build_id()?.map(hex::encode),
                has_lines: file.has_debug_symbols(),
                debug_link: file.gnu_debuglink()?.map(|(name, _)| String::from_utf8_lossy(name).into_owned().into()),
                code: code.map(|it| (it.address()..it.address().saturating_add(it.size()), it.file_range().0)),
            })
        };
        read().with_context(|| format!("cannot read symbols from {}", path.display()))
    }

    /// Where its split debug file may be.
    fn debug_files(&self) -> Vec<PathBuf> {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let linked = self.debug_link.iter().flat_map(|name| [folder.join(name), folder.join(".debug").join(name)]);
        linked.chain([self.path.with_added_extension("debug")]).collect()
    }

    fn id(&self) -> &str {
        self.build_id.as_deref().unwrap_or("none")
    }
}

struct Source {
    loader: Loader,
    /// What to subtract from an address in memory to get the address in the file.
    bias: u64,
}

/// Looks addresses up in the recorded program's files, and opens each of those once.
pub struct DebugFiles {
    /// The files given with `--binary`, and whether each has matched a module.
    given: Vec<(Binary, bool)>,
    sources: HashMap<Module, Option<Source>>,
}

pub type Store = SymbolStore<DebugFiles>;

/// A store that looks in `binaries` first, and then where the program ran.
pub fn store(binaries: &[PathBuf]) -> Result<Store> {
    let given = binaries.iter().map(|path| Ok((Binary::open(path)?, false))).collect::<Result<_>>()?;
    Ok(SymbolStore::new(DebugFiles { given, sources: HashMap::new() }))
}

impl Symbolizer for DebugFiles {
    fn symbols(&mut self, module: Option<&Module>, address: u64) -> Vec<Symbol> {
        let Some(module) = module else { return Vec::new() };
        if !self.sources.contains_key(module) {
            let source = self.find(module);
            self.sources.insert(module.clone(), source);
        }
        let Some(Source { loader, bias }) = &self.sources[module] else { return Vec::new() };
        look_up(loader, address.wrapping_sub(*bias))
    }

    fn table_name(&mut self, module: Option<&Module>, address: u64) -> Option<String> {
        let Source { loader, bias } = self.sources.get(module?)?.as_ref()?;
        // A stripped file has no such table, and its nearest symbol is some exported function far before the address.
        loader.get_section_range(b".symtab")?;
        Some(addr2line::demangle_auto(loader.find_symbol(address.wrapping_sub(*bias))?.into(), None).into())
    }
}

impl DebugFiles {
    /// Fails if a file given with `--binary` matched none of the modules that needed symbols.
    pub fn check(&self) -> Result<()> {
        let Some((binary, _)) = self.given.iter().find(|(_, has_matched)| !has_matched && !self.sources.is_empty())
        else {
            return Ok(());
        };
        let describe = |module: &Module| format!("{} of {}", module.build_id.as_deref().unwrap_or("none"), module.path);
        let mut wanted: Vec<String> = self.sources.keys().map(describe).collect();
        wanted.sort();
        wanted.dedup();
        bail!(
            "refusing {}: its build id is {}, and the recorded ones are {}",
            binary.path.display(),
            binary.id(),
            wanted.join(", ")
        )
    }

    fn find(&mut self, module: &Module) -> Option<Source> {
        let (path, mut found) = (Path::new(&module.path), Vec::new());
        let is_same = |binary: &Binary| match &module.build_id {
            Some(id) => binary.build_id.as_ref() == Some(id),
            None => binary.build_id.is_none() && binary.path.file_stem() == path.file_stem(),
        };
        for (binary, has_matched) in self.given.iter_mut().filter(|(binary, _)| is_same(binary)) {
            *has_matched = true;
            found.push(binary.clone());
        }
        let recorded = Binary::open(path);
        found.extend(recorded.iter().filter(|binary| is_same(binary)).cloned());
        let in_system =
            module.build_id.as_ref().filter(|id| id.chars().all(|c| c.is_ascii_hexdigit())).and_then(|id| {
                id.split_at_checked(2)
                    .map(|(start, rest)| format!("/usr/lib/debug/.build-id/{start}/{rest}.debug").into())
            });
        let split: Vec<PathBuf> = found.iter().flat_map(Binary::debug_files).chain(in_system).collect();
        found.extend(split.iter().filter_map(|path| Binary::open(path).ok()).filter(is_same));

        let Some(best) = found.iter().find(|binary| binary.has_lines).or(found.first()) else {
            let wanted = module.build_id.as_deref().unwrap_or("none");
            let why = match recorded {
                Ok(other) => {
                    format!("refusing {}: its build id is {}, and {wanted} was recorded", module.path, other.id())
                }
                Err(error) => format!("{error:#}"),
            };
            // The kernel's own code has no file.
            if path.is_absolute() {
                note(format_args!("{why}. Its frames show as offsets; name the right build with --binary"));
            }
            return None;
        };
        if module.build_id.is_none() {
            note(format_args!("{} has no build id: if it was rebuilt since, names and lines are wrong", module.path));
        }
        let loader =
            Loader::new(&best.path).inspect_err(|error| note(format_args!("{}: {error}", best.path.display())));
        Some(Source { loader: loader.ok()?, bias: bias(module, best) })
    }
}

/// The module's load bias. A snapshot gives it. For a pprof file it is a guess, which is corrected here from the
/// binary's own segments.
fn bias(module: &Module, binary: &Binary) -> u64 {
    const PAGE: u64 = 4096;
    let is_guessed = module.bias == module.code.start.wrapping_sub(module.file_offset);
    let Some((code, file_offset)) = binary.code.as_ref().filter(|_| is_guessed) else { return module.bias };
    // A split debug file has the addresses of its segments, and not their offsets.
    if module.code.end.wrapping_sub(module.code.start).abs_diff(code.end - code.start) <= 2 * PAGE {
        return module.code.start.wrapping_sub(code.start / PAGE * PAGE);
    }
    module.bias.wrapping_add(*file_offset).wrapping_sub(code.start)
}

fn look_up(loader: &Loader, address: u64) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    if let Ok(mut frames) = loader.find_frames(address) {
        while let Ok(Some(frame)) = frames.next() {
            let place = frame.location.as_ref();
            let mut symbol = Symbol::default();
            symbol.function = frame.function.as_ref().and_then(|name| name.demangle().ok()).map(Into::into);
            symbol.file = place.and_then(|place| place.file).map(Into::into);
            symbol.line = place.and_then(|place| place.line).filter(|&line| line != 0);
            symbols.push(symbol);
        }
    }
    symbols
}
