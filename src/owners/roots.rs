//! Finds the pointers into the heap from outside it: statics, thread-locals, stacks and registers.

use std::io;
use std::ops::Range;

use indexmap::IndexMap;

use super::blocks::Blocks;
use super::error::ScanError;
use super::found::Holder;
use super::graph::Node;
use super::threads::Threads;
use super::{kept, variables};
use crate::engine::{self, ThreadAddresses, this_thread};
use crate::sys::{self, ModuleData, Registers, ThreadState};

/// How far around a stack pointer to look when the stack's ends are not known.
const NEARBY_BYTES: usize = 64 << 10;
/// How much of a thread's stack to read when its stack pointer is not known.
const RUNNING_STACK_BYTES: usize = 512 << 10;
/// More than the size of the C library's thread control block, which holds the values of the first pthread keys.
const CONTROL_BLOCK_BYTES: usize = 2304;

/// How much of the standard library's `Thread` handle to search for the pointer to the thread's name.
const HANDLE_BYTES: usize = 48;

/// How far a root's pointers are trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Strength {
    /// Statics and thread-locals.
    Strong,
    /// Stacks, registers and C's statics. Stale words there often point into the middle of live structures, so
    /// they count only for blocks that no strong root reaches.
    Weak,
    /// Memory that is probably no longer in use. A pointer there gives a block no owner, and only keeps it from
    /// being called lost.
    Possible,
}

pub(super) struct Root {
    pub(super) holder: Holder,
    pub(super) strength: Strength,
    /// The blocks that it points to. For a stack, those of the outermost frame come first.
    pub(super) targets: Vec<Node>,
}

/// `range` without any of `holes`.
fn without(range: Range<usize>, holes: impl IntoIterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    holes.into_iter().fold(vec![range], |parts, hole| {
        let split = |part: Range<usize>| [part.start..part.end.min(hole.start), part.start.max(hole.end)..part.end];
        parts.into_iter().flat_map(split).filter(|part| !part.is_empty()).collect()
    })
}

/// A module's statics, without our own tables.
pub(super) fn statics_of(module: &ModuleData) -> Vec<Range<usize>> {
    module.writable.iter().flat_map(|segment| without(segment.clone(), engine::internal_statics())).collect()
}

struct Finder<'a> {
    blocks: &'a Blocks,
    /// The roots found so far, by a unique key. Two roots may have the same name.
    roots: IndexMap<String, Root>,
    /// The process's writable mappings, in order of address.
    mappings: Vec<Range<usize>>,
    main_stack: Option<Range<usize>>,
}

pub(super) fn find(
    blocks: &Blocks,
    caller: &Registers,
    threads: &Threads,
    modules: &[ModuleData],
) -> io::Result<Vec<Root>> {
    let all = sys::all_mappings();
    let main_stack = all.iter().find(|mapping| mapping.name == "[stack]").map(|mapping| mapping.range.clone());
    let mappings: Vec<Range<usize>> = all.into_iter().filter(|it| it.is_writable).map(|it| it.range).collect();
    if mappings.is_empty() {
        return Err(ScanError::NoProc.into());
    }
    let mut finder = Finder { blocks, roots: IndexMap::new(), mappings, main_stack };
    modules.iter().try_for_each(|module| finder.statics(module))?;
    for (range, name) in kept::all() {
        let targets: Vec<Node> = finder.pointers(&[range])?.into_iter().map(|(_, node)| node).collect();
        finder.add(name.to_owned(), name.to_owned(), Strength::Strong, &targets);
    }

    let (ours, here) = (modules.iter().find(|module| module.is_ours), this_thread::addresses());
    let mut known = vec![(sys::thread_id(), here)];
    engine::for_each_thread(|id, addresses| known.push((id, addresses)));
    let stack_pointer = Some(caller.stack_pointer).filter(|&address| address != 0);
    let this = (sys::thread_id(), ThreadState { stack_pointer, registers: caller.registers.to_vec(), switches: 0 });
    for &(id, ref state) in [&this].into_iter().chain(&threads.0) {
        let name = sys::thread_name(id).unwrap_or_else(|| id.to_string());
        let addresses = known.iter().find(|thread| thread.0 == id).map(|thread| thread.1);
        // Every thread's block of thread-locals has the same layout as this thread's.
        let locals = ours.and_then(|module| module.thread_locals.clone()).zip(addresses).map(|(block, addresses)| {
            let start = block.start.wrapping_add(addresses.thread_local).wrapping_sub(here.thread_local);
            start..start + block.len()
        });
        if let Some((locals, module)) = locals.clone().zip(ours) {
            finder.thread_locals(locals, module, id, &name)?;
        }
        finder.stack(id, &name, state, addresses, locals)?;
    }
    let early: Vec<Range<usize>> = engine::early::ranges().filter(|range| blocks.find(range.start).is_none()).collect();
    finder.add_possible(&early)?;
    Ok(finder.roots.into_values().collect())
}

impl Finder<'_> {
    /// Reads the words in `ranges` whose values are `wanted`, and gives `visit` the address and value of each.
    fn read(ranges: &[Range<usize>], wanted: Range<usize>, visit: &mut dyn FnMut(usize, usize)) -> io::Result<()> {
        engine::for_each_word(ranges.len(), |index| ranges[index].clone(), wanted, |_, place, word| visit(place, word))
    }

    /// The address of each word in `ranges` that points into a block, and that block.
    fn pointers(&self, ranges: &[Range<usize>]) -> io::Result<Vec<(usize, Node)>> {
        let mut found = Vec::new();
        Self::read(ranges, self.blocks.span(), &mut |place, word| {
            found.extend(self.blocks.find(word).map(|it| (place, it)))
        })?;
        Ok(found)
    }

    /// The blocks whose first byte a word in `ranges` points to.
    fn exact_pointers(&self, ranges: &[Range<usize>]) -> io::Result<Vec<Node>> {
        let (blocks, mut found) = (self.blocks, Vec::new());
        let starting_at = |word: usize| blocks.find(word).filter(|&node| blocks.range(node as usize).start == word);
        Self::read(ranges, blocks.span(), &mut |_, word| found.extend(starting_at(word)))?;
        Ok(found)
    }

    /// Adds `targets` to the root with this key, which gets `name` and `strength` if it is new.
    fn add(&mut self, key: String, name: String, strength: Strength, targets: &[Node]) {
        let new = || Root { holder: Holder::root(name), strength, targets: Vec::new() };
        self.roots.entry(key).or_insert_with(new).targets.extend(targets);
    }

    fn add_possible(&mut self, ranges: &[Range<usize>]) -> io::Result<()> {
        let targets: Vec<Node> = self.pointers(ranges)?.into_iter().map(|(_, node)| node).collect();
        self.add(String::new(), String::new(), Strength::Possible, &targets);
        Ok(())
    }

    fn statics(&mut self, module: &ModuleData) -> io::Result<()> {
        let (file, ranges) = (module.path.rsplit('/').next().unwrap_or_default(), statics_of(module));
        if !module.is_ours {
            // glibc's `malloc` points to its chunk headers, which overlap the last bytes of the block before.
            let targets = match file.starts_with("libc.") {
                true => self.exact_pointers(&ranges)?,
                false => self.pointers(&ranges)?.into_iter().map(|(_, node)| node).collect(),
            };
            self.add(format!("module {}", module.bias), format!("a static in {file}"), Strength::Weak, &targets);
            return Ok(());
        }
        for (place, node) in self.pointers(&ranges)? {
            let offset = place.wrapping_sub(module.bias);
            match variables::find(&variables::of(&module.path).statics, offset) {
                Some(variable) if variable.is_allocator() => {}
                Some(variable) if variable.is_heaptallys() => {
                    self.add(String::new(), String::new(), Strength::Possible, &[node]);
                }
                Some(variable) => {
                    let strength = if variable.is_rust { Strength::Strong } else { Strength::Weak };
                    self.add(variable.path.clone(), format!("static {}", variable.name()), strength, &[node]);
                }
                None => self.add(offset.to_string(), format!("static at {offset:#x}"), Strength::Strong, &[node]),
            }
        }
        Ok(())
    }

    fn thread_locals(&mut self, block: Range<usize>, module: &ModuleData, id: u32, thread: &str) -> io::Result<()> {
        let (start, ranges) = (block.start, [block]);
        for (place, node) in self.pointers(&ranges)? {
            let (key, name) = match variables::find(&variables::of(&module.path).thread_locals, place - start) {
                Some(variable) if variable.is_allocator() => continue,
                Some(variable) => (variable.path.clone(), variable.name().to_owned()),
                None => ((place - start).to_string(), format!("at {:#x}", place - start)),
            };
            self.add(format!("{id} {key}"), format!("thread-local {name} of {thread}"), Strength::Strong, &[node]);
        }
        // A thread-local points to the thread's `Thread` handle, which the standard library keeps in C's heap. The
        // handle points to the thread's name. So follow each word that may be a pointer but is not into our blocks.
        let (mut handles, plausible) = (Vec::new(), 1 << 16..usize::MAX - HANDLE_BYTES - sys::PAGE);
        let handle_at = |word: usize| self.blocks.find(word).is_none().then(|| word..word + HANDLE_BYTES);
        Self::read(&ranges, plausible, &mut |_, word| handles.extend(handle_at(word)))?;
        let targets = self.exact_pointers(&handles)?;
        self.add(format!("handle {id}"), format!("handle of {thread}"), Strength::Weak, &targets);
        Ok(())
    }

    fn mapping_of(&self, address: usize) -> Option<Range<usize>> {
        let mapping = self.mappings.get(self.mappings.partition_point(|it| it.end <= address));
        mapping.filter(|it| it.contains(&address)).cloned()
    }

    /// Adds a thread's stack and registers as one root. Its thread-locals, `locals`, may lie within the stack.
    fn stack(
        &mut self,
        id: u32,
        name: &str,
        state: &ThreadState,
        addresses: Option<ThreadAddresses>,
        locals: Option<Range<usize>>,
    ) -> io::Result<()> {
        // A spawned thread's stack is the mapping that ends with its control block.
        let spawned = addresses.and_then(|ThreadAddresses { control_block, .. }| {
            self.mapping_of(control_block).map(|it| it.start..it.end.min(control_block + CONTROL_BLOCK_BYTES))
        });
        let pointer_in = |stack: &Option<Range<usize>>| {
            state.stack_pointer.filter(|it| stack.iter().any(|stack| stack.contains(it)))
        };
        // A forked child's main thread runs on the stack of the thread that forked.
        let stack =
            if id == std::process::id() && pointer_in(&spawned).is_none() { self.main_stack.clone() } else { spawned };
        let pointer = pointer_in(&stack);
        let live = stack
            .map_or(0..0, |it| pointer.unwrap_or(it.start.max(it.end.saturating_sub(RUNNING_STACK_BYTES)))..it.end);
        let mut targets: Vec<Node> =
            self.pointers(&without(live, locals))?.into_iter().rev().map(|(_, node)| node).collect();
        targets.extend(state.registers.iter().filter_map(|&word| self.blocks.find(word)));
        self.add(format!("stack {id}"), format!("stack of {name}"), Strength::Weak, &targets);

        // Most of another thread's registers cannot be read, but their values have often passed through the memory
        // just below its stack pointer. And a thread on a coroutine's stack has live frames above its pointer.
        let Some((at, mapping)) = state.stack_pointer.and_then(|at| Some((at, self.mapping_of(at)?))) else {
            return Ok(());
        };
        let start = if id == sys::thread_id() { at } else { mapping.start.max(at.saturating_sub(NEARBY_BYTES)) };
        let end = if pointer.is_some() { at } else { mapping.end.min(at + NEARBY_BYTES) };
        self.add_possible(std::slice::from_ref(&(start..end)))
    }
}
