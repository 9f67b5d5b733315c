//! Where the process keeps its variables: statics, and each thread's stack and thread-locals.

use std::io;
use std::ops::Range;

use super::error::ScanError;
use super::threads::Threads;
use crate::engine::{self, RecursionGuard, ThreadAddresses, this_thread};
use crate::sys::{self, CONTROL_BLOCK_BYTES, ModuleData, Registers, ThreadState};

/// How much of a thread's stack to read when its stack pointer is not known.
const RUNNING_STACK_BYTES: usize = 512 << 10;

#[derive(Default)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) struct Places {
    /// The load bias of the module that contains heaptally.
    pub(crate) bias: usize,
    /// That module's statics, without our own tables.
    pub(super) statics: Vec<Range<usize>>,
    /// The process's writable mappings, in order of address.
    pub(super) mappings: Vec<Range<usize>>,
    pub(super) threads: Vec<ThreadPlaces>,
}

pub(super) struct ThreadPlaces {
    pub(super) id: u32,
    pub(super) name: String,
    pub(super) stack_pointer: Option<usize>,
    pub(super) registers: Vec<usize>,
    /// The part of its stack that is in use, or may be. Its thread-locals may lie within it.
    pub(super) stack: Range<usize>,
    /// Its block of that module's thread-locals. It is empty for a thread that has never allocated.
    pub(super) locals: Range<usize>,
}

/// `range` without any of `holes`.
pub(super) fn without(range: Range<usize>, holes: impl IntoIterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    holes.into_iter().fold(vec![range], |parts, hole| {
        let split = |part: Range<usize>| [part.start..part.end.min(hole.start), part.start.max(hole.end)..part.end];
        parts.into_iter().flat_map(split).filter(|part| !part.is_empty()).collect()
    })
}

/// A module's statics, without our own tables.
pub(super) fn statics_of(module: &ModuleData) -> Vec<Range<usize>> {
    module.writable.iter().flat_map(|segment| without(segment.clone(), engine::internal_statics())).collect()
}

impl Places {
    /// The places of the other threads, as they are now.
    #[cfg(feature = "record-lean")]
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub(crate) fn now(guard: &RecursionGuard) -> io::Result<Self> {
        Self::of(guard, &engine::without_fork(sys::module_data), &Threads::now()?, None)
    }

    /// The places of `threads`, and of the calling thread above the stack pointer of `caller`.
    pub(super) fn of(
        _: &RecursionGuard,
        modules: &[ModuleData],
        threads: &Threads,
        caller: Option<&Registers>,
    ) -> io::Result<Self> {
        let all = sys::all_mappings();
        let main_stack = all.iter().find(|mapping| mapping.name == "[stack]").map(|mapping| mapping.range.clone());
        let mappings: Vec<Range<usize>> = all.into_iter().filter(|it| it.is_writable).map(|it| it.range).collect();
        let ours = modules.iter().find(|it| it.is_ours).filter(|_| !mappings.is_empty()).ok_or(ScanError::NoProc)?;
        let mut places = Self { bias: ours.bias, statics: statics_of(ours), mappings, threads: Vec::new() };

        let here = this_thread::addresses();
        let mut known = vec![(sys::thread_id(), here)];
        engine::for_each_thread(|id, addresses| known.push((id, addresses)));
        let this = caller.map(|caller| {
            let stack_pointer = Some(caller.stack_pointer).filter(|&address| address != 0);
            (sys::thread_id(), ThreadState { stack_pointer, registers: caller.registers.to_vec(), switches: 0 })
        });
        for &(id, ThreadState { stack_pointer, ref registers, .. }) in this.iter().chain(&threads.0) {
            let addresses = known.iter().find(|thread| thread.0 == id).map(|thread| thread.1);
            // Every thread's block of thread-locals has the same layout as this thread's.
            let locals = ours.thread_locals.clone().zip(addresses).map_or(0..0, |(block, addresses)| {
                let start = block.start.wrapping_add(addresses.thread_local).wrapping_sub(here.thread_local);
                start..start + block.len()
            });
            // A spawned thread's stack is the mapping that ends with its control block.
            let spawned = addresses.and_then(|ThreadAddresses { control_block, .. }| {
                places.mapping_of(control_block).map(|it| it.start..it.end.min(control_block + CONTROL_BLOCK_BYTES))
            });
            let pointer_in =
                |stack: &Option<Range<usize>>| stack_pointer.filter(|it| stack.iter().any(|s| s.contains(it)));
            // A forked child's main thread runs on the stack of the thread that forked.
            let whole = if id == std::process::id() && pointer_in(&spawned).is_none() { &main_stack } else { &spawned };
            let lowest = |it: &Range<usize>| it.start.max(it.end.saturating_sub(RUNNING_STACK_BYTES));
            let stack = whole.as_ref().map_or(0..0, |it| pointer_in(whole).unwrap_or(lowest(it))..it.end);
            let name = sys::thread_name(id).unwrap_or_else(|| id.to_string());
            places.threads.push(ThreadPlaces { id, name, stack_pointer, registers: registers.clone(), stack, locals });
        }
        Ok(places)
    }

    pub(super) fn mapping_of(&self, address: usize) -> Option<Range<usize>> {
        let mapping = self.mappings.get(self.mappings.partition_point(|it| it.end <= address));
        mapping.filter(|it| it.contains(&address)).cloned()
    }
}

#[cfg(all(target_os = "linux", feature = "record-lean"))]
impl Places {
    /// Writes lines of `KIND START END`, for the control socket. A thread has a line for its thread-locals, and then one for
    /// its stack that ends with its name. Registers are left out.
    pub(crate) fn to_lines(&self) -> String {
        let mut text = format!("bias {0} {0}\0", self.bias);
        let mut add = |kind: &str, range: &Range<usize>, name: &str| {
            text += &format!("{kind} {} {} {name}\0", range.start, range.end);
        };
        self.statics.iter().for_each(|range| add("statics", range, ""));
        self.mappings.iter().for_each(|range| add("mapping", range, ""));
        for thread in &self.threads {
            add("locals", &thread.locals, "");
            add("stack", &thread.stack, &thread.name);
        }
        text
    }

    /// The reverse of `to_lines`. A line ends with a zero byte, which no thread's name has.
    #[cfg(feature = "control")]
    pub(crate) fn from_lines(text: &str) -> Option<Self> {
        let (mut places, mut locals) = (Self::default(), 0..0);
        for line in text.split_terminator('\0') {
            let mut words = line.splitn(4, ' ');
            let (kind, range) = (words.next()?, words.next()?.parse().ok()?..words.next()?.parse().ok()?);
            match kind {
                "bias" => places.bias = range.start,
                "statics" => places.statics.push(range),
                "mapping" => places.mappings.push(range),
                "locals" => locals = range,
                _ => {
                    let (id, name, stack_pointer, registers) = (0, words.next()?.to_owned(), None, Vec::new());
                    let locals = locals.clone();
                    places.threads.push(ThreadPlaces { id, name, stack_pointer, registers, stack: range, locals });
                }
            }
        }
        Some(places)
    }
}
