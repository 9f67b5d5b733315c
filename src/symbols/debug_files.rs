//! Finds names and lines for addresses in ELF files: a module's own file, or its separate debug file.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use addr2line::Loader;

use super::binary::Binary;
use super::calls::Symbolizer;
use super::symbol::{Missing, Symbol};
use crate::engine::guarded;
use crate::error::error_type;
use crate::sys::Module;
use crate::sys::symbol_table::{CppName, cpp_name};

error_type! {
    MatchError {
        Unused(path: PathBuf, id: String, wanted: String) => InvalidInput,
            "refusing {}: its build id is {id}, and the recorded ones are {wanted}", path.display();
    }
}

type Fallback = Box<dyn FnMut(&Module) -> Option<PathBuf> + Send>;

/// A [`Symbolizer`] for what was recorded on Linux. It reads each module's file at the path where that ran, the
/// file that its `.gnu_debuglink` names, `FILE.debug`, or the one in `/usr/lib/debug/.build-id`. It never uses a
/// file whose build id differs from the recorded one.
///
/// ```no_run
/// use heaptally::export::recording::Recording;
/// use heaptally::export::{DebugFiles, SymbolStore};
///
/// let mut files = DebugFiles::default();
/// files.add("app.debug")?;
/// let peak = Recording::open("heap/app-20261226T120000Z-7")?.peak(&mut SymbolStore::new(files))?;
/// # std::io::Result::Ok(())
/// ```
pub struct DebugFiles {
    /// The files given to `add`, and whether each has matched a module.
    given: Vec<(Binary, bool)>,
    fallbacks: Vec<Fallback>,
    sources: HashMap<Module, Option<Source>>,
    warnings: Vec<String>,
    /// Whether to leave the C library's debug file alone. It is large, and its lines explain nothing.
    pub(super) skips_libc: bool,
    cpp_name: CppName,
}

impl Default for DebugFiles {
    #[inline]
    fn default() -> Self {
        Self::with_cpp_names(cpp_name)
    }
}

struct Source {
    path: PathBuf,
    loader: Loader,
    /// What to subtract from an address in memory to get the address in the file.
    bias: u64,
}

impl_debug!(DebugFiles, |_| {});

impl DebugFiles {
    pub(super) fn with_cpp_names(cpp_name: CppName) -> Self {
        let (given, fallbacks, sources, warnings, skips_libc) = Default::default();
        Self { given, fallbacks, sources, warnings, skips_libc, cpp_name }
    }

    /// Adds a program, library or debug file to look in first.
    ///
    /// # Errors
    /// If it cannot be read, or is not an ELF file.
    pub fn add(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        guarded(|_| Binary::open(path).map(|binary| self.given.push((binary, false))))
    }

    /// Adds a way to find a file for a module. The fallbacks are asked in turn while no file with lines is found.
    pub fn add_fallback(&mut self, find: impl FnMut(&Module) -> Option<PathBuf> + Send + 'static) {
        guarded(|_| self.fallbacks.push(Box::new(find)));
    }

    /// What has gone wrong since the last call, such as a file that is of another build.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// Checks that each file given to [`add`](Self::add) was of use.
    ///
    /// # Errors
    /// If one matched none of the modules that needed symbols.
    pub fn check(&self) -> io::Result<()> {
        let unused = self.given.iter().find(|(_, has_matched)| !has_matched && !self.sources.is_empty());
        let Some((binary, _)) = unused else { return Ok(()) };
        let describe = |module: &Module| format!("{} of {}", id(&module.build_id), module.path);
        guarded(|_| {
            let wanted = Vec::from_iter(BTreeSet::from_iter(self.sources.keys().map(describe))).join(", ");
            Err(MatchError::Unused(binary.path.clone(), id(&binary.build_id).to_owned(), wanted).into())
        })
    }

    /// Closes the files, and frees what was read from them.
    pub(super) fn close(&mut self) {
        (self.sources, self.warnings) = Default::default();
    }

    /// The module's files, without those that `fallbacks` would find.
    fn local_files(&mut self, module: &Module, recorded: Option<&Binary>) -> Vec<Binary> {
        let mut found = Vec::new();
        for (binary, has_matched) in self.given.iter_mut().filter(|(binary, _)| binary.is_of(module)) {
            *has_matched = true;
            found.push(binary.clone());
        }
        found.extend(recorded.filter(|binary| binary.is_of(module)).cloned());
        let build_id = module.build_id.as_ref().filter(|id| id.chars().all(|c| c.is_ascii_hexdigit()));
        let in_system = build_id.and_then(|id| id.split_at_checked(2));
        let in_system = in_system.map(|(start, rest)| format!("/usr/lib/debug/.build-id/{start}/{rest}.debug").into());
        let separate: Vec<PathBuf> = found.iter().flat_map(Binary::debug_files).chain(in_system).collect();
        if !(self.skips_libc && module.path.contains("/libc.")) {
            found.extend(separate.iter().filter_map(|path| Binary::open(path).ok()).filter(|it| it.is_of(module)));
        }
        found
    }

    fn source(&mut self, module: &Module) -> Option<&Source> {
        if !self.sources.contains_key(module) {
            let source = self.open(module);
            self.sources.insert(module.clone(), source);
        }
        self.sources[module].as_ref()
    }

    fn open(&mut self, module: &Module) -> Option<Source> {
        let recorded = Binary::open(module.path.as_ref());
        let mut found = self.local_files(module, recorded.as_ref().ok());
        for find in &mut self.fallbacks {
            let path = (!found.iter().any(|binary| binary.has_lines)).then(|| find(module)).flatten();
            found.extend(path.and_then(|path| Binary::open(&path).ok()).filter(|it| it.build_id == module.build_id));
        }
        let Some(best) = found.iter().find(|binary| binary.has_lines).or(found.first()) else {
            let why = match recorded {
                Ok(other) => {
                    let (has, wanted) = (id(&other.build_id), id(&module.build_id));
                    format!("refusing {}: its build id is {has}, and {wanted} was recorded", module.path)
                }
                Err(error) => error.to_string(),
            };
            // The kernel's own code has no file.
            self.warnings.extend(module.path.starts_with('/').then(|| why + ". Its frames show as offsets"));
            return None;
        };
        if module.build_id.is_none() {
            let path = &module.path;
            self.warnings.push(format!(
                "no build id is recorded for {path}: if it was rebuilt since, names and lines are wrong"
            ));
        }
        let warn = |error: &_| self.warnings.push(format!("cannot read symbols from {}: {error}", best.path.display()));
        Some(Source {
            path: best.path.clone(),
            loader: Loader::new(&best.path).inspect_err(warn).ok()?,
            bias: best.bias_of(module),
        })
    }
}

fn id(build_id: &Option<String>) -> &str {
    build_id.as_deref().unwrap_or("none")
}

impl Symbolizer for DebugFiles {
    fn symbols(&mut self, module: Option<&Module>, address: u64) -> Vec<Symbol> {
        let Some(module) = module else { return Vec::new() };
        let lacking = |missing: Missing| vec![Symbol { missing: Some(missing), ..Symbol::default() }];
        let cpp_name = self.cpp_name;
        let Some(Source { loader, bias, .. }) = self.source(module) else { return lacking(Missing::File) };
        let address = address.wrapping_sub(*bias);
        let symbols = look_up(loader, address, cpp_name);
        let is_misleading = symbols.last().is_some_and(|symbol| lacks_inlined_calls(loader, address, symbol));
        if is_misleading { lacking(Missing::SplitDebugInfo) } else { symbols }
    }

    fn table_name(&mut self, module: Option<&Module>, address: u64) -> Option<String> {
        let Source { loader, bias, .. } = self.sources.get(module?)?.as_ref()?;
        Some(demangle(loader.find_symbol(address.wrapping_sub(*bias))?, self.cpp_name))
    }

    fn debug_file(&mut self, module: &Module) -> Option<PathBuf> {
        Some(self.source(module)?.path.clone())
    }
}

/// Whether `symbol` is of inlined code, and the calls that lead to it are unknown. That happens when split debug
/// information is missing, which leaves only the line table in the binary.
fn lacks_inlined_calls(loader: &Loader, address: u64, symbol: &Symbol) -> bool {
    // With line tables only, a function in which nothing is inlined has no name either. But its lines are all in its file.
    let first_file = || loader.find_location(loader.find_symbol_info(address)?.address()).ok()??.file;
    symbol.function.is_none()
        && loader.get_section_range(b".debug_addr").is_some()
        && symbol.file.as_deref().is_some_and(|file| file.ends_with(".rs") && Some(file) != first_file())
}

fn demangle(name: &str, cpp_name: CppName) -> String {
    let demangled = addr2line::demangle_auto(name.into(), None);
    demangled.starts_with("_Z").then(|| cpp_name(name)).flatten().unwrap_or_else(|| demangled.into())
}

fn look_up(loader: &Loader, address: u64, cpp_name: CppName) -> Vec<Symbol> {
    let Ok(mut frames) = loader.find_frames(address) else { return Vec::new() };
    let next = || {
        let frame = frames.next().ok()??;
        let place = frame.location.as_ref();
        Some(Symbol {
            function: frame
                .function
                .as_ref()
                .and_then(|name| name.raw_name().ok())
                .map(|name| demangle(&name, cpp_name)),
            file: place.and_then(|place| place.file).map(Into::into),
            line: place.and_then(|place| place.line).filter(|&line| line != 0),
            missing: None,
        })
    };
    std::iter::from_fn(next).collect()
}
