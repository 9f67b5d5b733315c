//! One frame of a stack.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::origin::{Classifier, Origin, with_slashes, without_version};
use super::symbol::{Symbol, crate_of, shorten};
use crate::sys::Module;

/// One function on a stack. A call that was inlined has a frame of its own.
///
/// It prints as `Cache::grow (src/cache.rs:88)`. Without debug information it
/// prints the function alone, and without symbols the module and an offset.
///
/// Two frames are equal if they have the same function, file and line, even in different builds.
#[derive(Clone)]
pub struct Frame(pub(crate) Arc<FrameData>);

/// The frames at one address, innermost first: one for the function, and one for each that was inlined there.
pub(crate) type Call = Arc<[Frame]>;

/// Whose code a [`Frame`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FrameKind {
    /// The program's own source.
    User,
    /// A dependency, or a C library.
    Library,
    /// The standard library, heaptally, the runtimes of C and C++, or start-up code.
    Runtime,
}

pub(crate) struct FrameData {
    pub(crate) symbol: Symbol,
    /// The length of the part of the file's path that only says where it was built, such as `/home/me/app/`.
    file_prefix: usize,
    pub(crate) module: Option<Arc<Module>>,
    /// The call's address in memory.
    pub(crate) address: u64,
    inlined: bool,
    pub(crate) origin: Origin,
    /// The hash of `key()`, computed once, since grouping hashes every frame of every stack.
    pub(crate) hash: u64,
    /// A hash of the function that the frame is in, whatever the line.
    pub(crate) function_hash: u64,
    /// Whether it is `__rust_alloc` or its like.
    pub(super) is_allocator_entry: bool,
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

impl FrameData {
    fn bare(address: u64, module: Option<&Arc<Module>>) -> Self {
        let (symbol, file_prefix, inlined, hash, function_hash, is_allocator_entry) = Default::default();
        let (module, origin) = (module.cloned(), Origin::Unknown);
        Self { symbol, file_prefix, module, address, inlined, origin, hash, function_hash, is_allocator_entry }
    }

    fn into_frame(mut self) -> Frame {
        self.hash = hash(self.key());
        Frame(Arc::new(self))
    }

    fn offset(&self) -> u64 {
        self.address.wrapping_sub(self.module.as_ref().map_or(0, |module| module.bias))
    }

    /// What a user can see of the frame. The module and offset count only if there is no symbol.
    fn key(&self) -> impl Hash + Eq {
        let Symbol { function, file, line, .. } = &self.symbol;
        let place = || (self.module.as_ref().map(|module| module.path.as_str()), self.offset());
        (function.as_deref(), file.as_deref(), *line, (function.is_none() && file.is_none()).then(place))
    }
}

impl Frame {
    /// The frames of the call at `address`: one for each symbol, innermost first. There must be a symbol.
    pub(super) fn all_at(
        address: u64,
        module: Option<&Arc<Module>>,
        symbols: Vec<Symbol>,
        classifier: &mut Classifier,
    ) -> Call {
        let outermost = symbols.len() - 1;
        let frame = |(index, symbol): (usize, Symbol)| {
            let (origin, file_prefix) = classifier.classify(&symbol);
            let name = symbol.function.as_deref();
            let function_hash = hash((&symbol.file, name.map(shorten)));
            let name = name.and_then(|name| name.rsplit("::").next());
            let is_allocator_entry = matches!(name, Some("__rust_alloc" | "__rust_alloc_zeroed" | "__rust_realloc"));
            let (inlined, bare) = (index < outermost, FrameData::bare(address, module));
            FrameData { symbol, file_prefix, inlined, origin, function_hash, is_allocator_entry, ..bare }.into_frame()
        };
        symbols.into_iter().enumerate().map(frame).collect()
    }

    /// The call at `address`, with no symbol. A lean build needs only this, and so links no code that reads names.
    pub(super) fn unresolved(address: u64, module: Option<&Arc<Module>>) -> Call {
        Arc::new([FrameData::bare(address, module).into_frame()])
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

    /// Whose code it is, judged by its source file.
    pub fn kind(&self) -> FrameKind {
        let is_start_up = self.file().is_none() && matches!(self.function(), Some("_start" | "main"));
        match self.0.origin {
            Origin::RootPackage | Origin::Workspace => FrameKind::User,
            Origin::Dependency => FrameKind::Library,
            Origin::Unknown if !is_start_up && !self.is_in_library(&["libc.", "ld-linux", "libstdc++.", "libc++."]) => {
                FrameKind::Library
            }
            Origin::Std | Origin::GoStd | Origin::Heaptally | Origin::Unknown => FrameKind::Runtime,
        }
    }

    /// The file name of the shared library that holds the code, if one does.
    pub(crate) fn library(&self) -> Option<&str> {
        self.module()?.rsplit('/').next().filter(|name| name.ends_with(".so") || name.contains(".so."))
    }

    /// Whether the code is in a shared library whose file name starts in one of these ways.
    pub(crate) fn is_in_library(&self, starts: &[&str]) -> bool {
        self.library().is_some_and(|name| starts.iter().any(|start| name.starts_with(start)))
    }

    /// Whether the frame is known to be Rust code. Without source files, C++ in the executable looks like Rust.
    pub(crate) fn is_rust(&self) -> bool {
        self.file().map_or(self.library().is_none() && self.crate_name().is_some(), |file| file.ends_with(".rs"))
    }

    /// The text of the source line, if the file can be read here.
    pub(crate) fn source(&self) -> Option<String> {
        let source = std::fs::read_to_string(self.file()?).ok()?;
        source.lines().nth(self.line()?.checked_sub(1)? as usize).map(str::to_owned)
    }

    /// The file's path within its workspace or package.
    pub fn short_file(&self) -> Option<&str> {
        self.file().map(|file| file.get(self.0.file_prefix..).unwrap_or(file))
    }

    /// The crate that the function is in, if its name tells.
    pub(super) fn crate_name(&self) -> Option<&str> {
        crate_of(self.function()?)
    }

    /// The package of a dependency's frame, without its version: `hyper` for `hyper-1.6.0/src/lib.rs`.
    pub(crate) fn package(&self) -> Option<&str> {
        let folder = self.short_file().filter(|_| self.0.origin == Origin::Dependency)?.split(['/', '\\']).next()?;
        Some(without_version(folder))
    }

    /// Whether the frame only runs other code: it is the standard library's, start-up code, or an async runtime's.
    pub(crate) fn is_plumbing(&self) -> bool {
        let runs_tasks = |package: &str| {
            let family = package.split('-').next().unwrap_or(package);
            ["tokio", "futures", "async", "smol", "rayon"].contains(&family)
        };
        self.kind() == FrameKind::Runtime || self.package().is_some_and(runs_tasks)
    }

    /// The short name of a function that the user's code called. Line tables give an inlined function no type, so
    /// its file name stands in for one: `linear::forward`.
    pub(crate) fn callee_name(&self) -> Option<String> {
        let name = self.short_function()?;
        let mut modules = self.short_file().unwrap_or_default().trim_end_matches(".rs").rsplit(['/', '\\']);
        let module =
            modules.find(|module| !["", "mod", "lib", "src"].contains(module)).filter(|_| !name.contains("::"));
        Some(module.map_or_else(|| name.clone(), |module| format!("{module}::{name}")))
    }

    /// The function's name with its path. Line tables give an inlined function none, so its file's module stands in:
    /// `app::cache::grow`. `home` is the crate that declares the allocator.
    pub(crate) fn full_function(&self, home: Option<&str>) -> Option<String> {
        let name = self.function()?;
        let file = self.short_file().filter(|_| self.crate_name().is_none()).map(with_slashes);
        let Some(file) = file.as_deref().and_then(|file| file.strip_suffix(".rs")) else {
            return Some(name.to_owned());
        };
        let (folder, path) = file.rsplit_once("src/").unwrap_or(("", file));
        let by_folder = || folder.rsplit('/').find(|name| !name.is_empty());
        let package = home.filter(|_| self.0.origin == Origin::RootPackage).or(self.package()).or_else(by_folder);
        let modules = path.split('/').filter(|module| !["main", "lib", "mod", "bin", "."].contains(module));
        let mut parts: Vec<String> = package.into_iter().chain(modules).map(|part| part.replace('-', "_")).collect();
        parts.dedup();
        Some(parts.iter().map(|part| format!("{part}::")).chain([name.to_owned()]).collect())
    }

    /// The function's name without its modules and generic arguments.
    pub fn short_function(&self) -> Option<String> {
        self.function().map(shorten)
    }
}

impl PartialEq for Frame {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.key() == other.0.key()
    }
}

impl Eq for Frame {}

impl Hash for Frame {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}
