//! Resolves the running process's own addresses.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwapOption;

use super::calls::{Calls, Symbolizer};
use super::debug_files::DebugFiles;
use super::frame::Call;
use super::modules::Modules;
use super::origin::BuildPaths;
use super::symbol::Symbol;
use crate::allocator;
use crate::engine::{self, RecursionGuard};
use crate::sys::{self, Module};

/// Loading debug information can take seconds, and `fork` must not wait for that. So a forked child leaves its
/// parent's resolver alone, since it may be locked for good, and makes its own.
static PROCESS: ArcSwapOption<Process> = ArcSwapOption::const_empty();

struct Process {
    fork_depth: u64,
    resolver: Mutex<Resolver>,
}

/// The memory that resolving has left allocated.
pub(crate) static CACHE_BYTES: AtomicI64 = AtomicI64::new(0);

/// Reads this process's debug information: from its files on Linux, and elsewhere through the `backtrace` crate.
struct DebugInfo(DebugFiles);

impl DebugInfo {
    fn new(guard: &RecursionGuard) -> Self {
        let cpp_name = allocator::global_tally(guard).and_then(|(setup, _)| setup.cpp_name).unwrap_or(|_| None);
        let (mut files, (program, lasting)) = (DebugFiles::with_cpp_names(cpp_name), sys::program_paths());
        files.skips_libc = true;
        files.add_fallback(move |module| (module.path == program).then(|| lasting.clone().into()));
        Self(files)
    }
}

impl Symbolizer for DebugInfo {
    fn symbols(&mut self, module: Option<&Module>, address: u64) -> Vec<Symbol> {
        if cfg!(all(target_os = "linux", not(miri))) {
            return self.0.symbols(module, address);
        }
        let mut symbols = Vec::new();
        let add = |symbol: &backtrace::Symbol| {
            symbols.push(Symbol {
                function: symbol.name().map(|name| format!("{name:#}")),
                file: symbol.filename().map(|file| file.to_string_lossy().into_owned()),
                line: symbol.lineno().filter(|&line| line != 0),
                missing: None,
            });
        };
        // The crate has a lock of its own. It expects a return address, and subtracts one itself.
        engine::without_fork(|| backtrace::resolve(address.wrapping_add(1) as usize as *mut _, add));
        symbols
    }

    fn table_name(&mut self, module: Option<&Module>, address: u64) -> Option<String> {
        self.0.table_name(module, address)
    }
}

/// Resolves the addresses that this process has captured.
struct Resolver {
    source: DebugInfo,
    resolved: Calls,
    captured: CapturedCalls,
}

/// The call for each captured address, made once.
pub(super) struct CapturedCalls {
    /// By the captured address, which has its module's tag.
    calls: HashMap<u64, Call>,
    pub(super) modules: Arc<Modules>,
}

type MakeCall<'a> = &'a mut dyn FnMut(u64, Option<&Arc<Module>>) -> Call;

impl CapturedCalls {
    pub(super) fn new(guard: &RecursionGuard) -> Self {
        Self { calls: HashMap::new(), modules: Modules::look(guard) }
    }

    pub(super) fn get(&mut self, guard: &RecursionGuard, addresses: &[u64], make: MakeCall<'_>) -> Vec<Call> {
        let Self { calls, modules } = self;
        let mut resolve = |address: u64| {
            // The address may be in a library that was loaded since the last look.
            if modules.find(address).0.is_none() {
                *modules = Modules::look(guard);
            }
            let (module, call) = modules.find(address);
            make(call, module)
        };
        addresses.iter().map(|&address| calls.entry(address).or_insert_with(|| resolve(address)).clone()).collect()
    }
}

impl Process {
    fn existing() -> Option<Arc<Self>> {
        PROCESS.load_full().filter(|process| process.fork_depth == engine::fork_depth())
    }

    fn with<R>(&self, guard: &RecursionGuard, work: impl FnOnce(&mut Resolver) -> R) -> R {
        let (before, result) = (guard.net_bytes(), work(&mut sys::lock(&self.resolver)));
        CACHE_BYTES.fetch_add(guard.net_bytes() - before, Ordering::Relaxed);
        result
    }
}

/// The calls for some return addresses, with their symbols.
pub(super) fn resolve(guard: &RecursionGuard, addresses: &[u64]) -> Vec<Call> {
    let process = Process::existing().unwrap_or_else(|| {
        let resolved = Calls::new(BuildPaths::current(guard));
        let resolver = Resolver { source: DebugInfo::new(guard), resolved, captured: CapturedCalls::new(guard) }.into();
        let process = Arc::new(Process { fork_depth: engine::fork_depth(), resolver });
        PROCESS.store(Some(process.clone()));
        CACHE_BYTES.store(0, Ordering::Relaxed);
        process
    });
    let calls = process.with(guard, |Resolver { source, resolved, captured }| {
        captured.get(guard, addresses, &mut |address, module| resolved.resolve(source, address, module))
    });
    CACHE_BYTES.fetch_sub(size_of_val(&*calls) as i64, Ordering::Relaxed);
    calls
}

/// Frees the debug information, which takes tens of megabytes. The frames that were resolved stay, and only a new
/// address loads it again.
pub(crate) fn release_debug_info(guard: &RecursionGuard) {
    Process::existing().inspect(|process| process.with(guard, |resolver| resolver.source.0.close()));
}
