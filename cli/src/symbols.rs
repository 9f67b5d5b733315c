//! Finds the files that have names and lines for stored addresses.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;
use heaptally::export::{DebugFiles, Module, Symbol, SymbolStore, Symbolizer};

use crate::output::note;

/// [`DebugFiles`] that print their warnings.
pub struct Files(DebugFiles);

pub type Store = SymbolStore<Files>;

/// A store that looks in `binaries` first, then where the program ran, and then asks `debuginfod`.
pub fn store(binaries: &[PathBuf]) -> Result<Store> {
    let mut files = DebugFiles::default();
    binaries.iter().try_for_each(|path| files.add(path))?;
    if std::env::var("DEBUGINFOD_URLS").is_ok_and(|urls| !urls.trim().is_empty()) {
        files.add_fallback(ask_debuginfod);
    }
    Ok(SymbolStore::new(Files(files)))
}

/// The system's own client does the asking, since it knows the user's cache, proxies and certificates.
fn ask_debuginfod(module: &Module) -> Option<PathBuf> {
    // The C library's debug file is large, and its lines explain nothing.
    let id = module
        .build_id
        .as_ref()
        .filter(|id| id.chars().all(|c| c.is_ascii_hexdigit()) && !module.path.contains("/libc."))?;
    let asked = Command::new("debuginfod-find").args(["debuginfo", id]).stdin(Stdio::null()).output();
    let warn =
        |error: &_| note(format_args!("cannot ask DEBUGINFOD_URLS about {}: debuginfod-find: {error}", module.path));
    let found = asked.inspect_err(warn).ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&found.stdout).trim_end().into())
}

impl Files {
    /// Also looks in the executable of a process that may still run. That opens even after a new build has replaced it.
    /// And looks among that process's own files, which differ from ours if it is in a container.
    pub fn add_process(&mut self, pid: u32) {
        self.0.add_fallback(move |module| module.build_id.as_ref().map(|_| format!("/proc/{pid}/exe").into()));
        for ending in ["", ".debug"] {
            let in_container = move |module: &Module| format!("/proc/{pid}/root{}{ending}", module.path).into();
            self.0.add_fallback(move |module| module.build_id.as_ref().map(|_| in_container(module)));
        }
    }

    /// Fails if a file given with `--binary` matched none of the modules that needed symbols.
    pub fn check(&self) -> Result<()> {
        Ok(self.0.check()?)
    }
}

impl Symbolizer for Files {
    fn symbols(&mut self, module: Option<&Module>, address: u64) -> Vec<Symbol> {
        let symbols = self.0.symbols(module, address);
        for warning in self.0.take_warnings() {
            note(if warning.ends_with("offsets") { warning + "; name the right build with --binary" } else { warning });
        }
        symbols
    }

    fn table_name(&mut self, module: Option<&Module>, address: u64) -> Option<String> {
        self.0.table_name(module, address)
    }

    fn debug_file(&mut self, module: &Module) -> Option<PathBuf> {
        self.0.debug_file(module)
    }
}
