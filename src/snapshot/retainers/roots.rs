//! Finds the pointers into the heap from outside it: statics, thread-locals, stacks and registers.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::graph::Node;
use super::scan::Blocks;
use super::{Holder, statics};
use crate::engine::{self, Anchors};
use crate::sys::{self, Caller, DataOfModule, ThreadState};

/// How long to wait for other threads to block.
const PATIENCE: Duration = Duration::from_millis(10);
/// How far around a stack pointer to look when the stack's ends are not known.
const NEARBY: usize = 64 << 10;
/// How much of a running thread's stack to read.
const DEEPEST: usize = 512 << 10;
/// More than the C library's record of a thread, which has the values of its first pthread keys.
const RECORD_BYTES: usize = 2304;

const HANDLE_BYTES: usize = 48;

/// How far a root's pointers are trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Strength {
    /// Statics and thread-locals.
    Strong,
    /// Stacks, registers and C's statics. Their dead words point into the middle of
    /// live structures, so they count only for what nothing else reaches.
    Weak,
    /// Memory that may well be dead. It only keeps a block from being called lost.
    Faint,
}

pub(super) struct Root {
    pub(super) holder: Holder,
    pub(super) strength: Strength,
    /// Those of a stack are in order from its outermost frame.
    pub(super) targets: Vec<Node>,
}

/// The other threads, at one moment. Those of ours that run no code of the program's are left out.
#[derive(PartialEq)]
pub(super) struct Threads(BTreeMap<u32, ThreadState>);

impl Threads {
    pub(super) fn now() -> io::Result<Self> {
        let is_theirs = |&id: &u32| {
            id != sys::thread_id()
                && !matches!(sys::thread_name(id).as_deref(), Some("heaptally-rec" | "heaptally-http"))
        };
        let ids = sys::thread_ids().ok_or_else(no_proc)?.into_iter().filter(is_theirs);
        Ok(Self(ids.filter_map(|id| Some((id, sys::thread_state(id)?))).collect()))
    }

    /// Gives threads that are about to block, or to exit, a moment to do so.
    pub(super) fn when_settled() -> io::Result<Self> {
        let (started, mut threads) = (Instant::now(), Self::now()?);
        while !threads.are_blocked() && started.elapsed() < PATIENCE {
            std::thread::sleep(PATIENCE / 10);
            threads = Self::now()?;
        }
        Ok(threads)
    }

    pub(super) fn are_blocked(&self) -> bool {
        self.0.values().all(|state| state.stack_pointer.is_some())
    }
}

fn no_proc() -> io::Error {
    io::Error::other("/proc is not mounted, or no file can be opened")
}

/// `range` without any of `holes`.
fn without(range: Range<usize>, holes: impl IntoIterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    holes.into_iter().fold(vec![range], |parts, hole| {
        let split = |part: Range<usize>| [part.start..part.end.min(hole.start), part.start.max(hole.end)..part.end];
        parts.into_iter().flat_map(split).filter(|part| !part.is_empty()).collect()
    })
}

/// A module's statics, without our own tables.
pub(super) fn statics_of(module: &DataOfModule) -> Vec<Range<usize>> {
    module.writable.iter().flat_map(|segment| without(segment.clone(), engine::own_statics())).collect()
}

struct Finder<'a> {
    blocks: &'a Blocks,
    roots: Vec<Root>,
    /// By a name that is unique, which the holder's need not be.
    numbers: HashMap<String, usize>,
}

pub(super) fn find(
    blocks: &Blocks,
    caller: &Caller,
    threads: &Threads,
    modules: &[DataOfModule],
) -> io::Result<Vec<Root>> {
    let mut finder = Finder { blocks, roots: Vec::new(), numbers: HashMap::new() };
    modules.iter().try_for_each(|module| finder.statics(module))?;

    let (ours, here) = (modules.iter().find(|module| module.is_ours), engine::anchors_here());
    let mut anchors: HashMap<u32, Anchors> = HashMap::new();
    engine::each_anchor(|id, found| _ = anchors.insert(id, found));
    anchors.insert(sys::thread_id(), here);
    let ((mappings, main_stack), this) = (sys::mappings(), sys::thread_id());
    if mappings.is_empty() {
        return Err(no_proc());
    }
    let mapping = |address: usize| {
        mappings.get(mappings.partition_point(|it| it.end <= address)).filter(|it| it.contains(&address))
    };
    let stack_pointer = Some(caller.stack_pointer).filter(|&address| address != 0);
    let own_state = ThreadState { stack_pointer, registers: caller.registers.to_vec(), switches: 0 };

    for (&id, state) in [(&this, &own_state)].into_iter().chain(&threads.0) {
        let (name, anchors) = (sys::thread_name(id).unwrap_or_else(|| id.to_string()), anchors.get(&id));
        // Every thread's block of thread-locals has the same layout as ours.
        let locals = ours.and_then(|module| module.thread_locals.clone()).zip(anchors).map(|(block, anchors)| {
            let start = block.start.wrapping_add(anchors.thread_local).wrapping_sub(here.thread_local);
            start..start + block.len()
        });
        if let Some((locals, module)) = locals.clone().zip(ours) {
            finder.thread_locals(locals, module, id, &name)?;
        }
        let below_record =
            anchors.and_then(|it| mapping(it.record).map(|found| found.start..found.end.min(it.record + RECORD_BYTES)));
        // A forked child's first thread is on the stack of the thread that forked.
        let is_on_it =
            below_record.as_ref().zip(state.stack_pointer).is_some_and(|(stack, pointer)| stack.contains(&pointer));
        let home = if id == std::process::id() && !is_on_it { main_stack.clone() } else { below_record };
        let at_home = state.stack_pointer.filter(|pointer| home.as_ref().is_some_and(|home| home.contains(pointer)));
        let live =
            home.map_or(0..0, |home| at_home.unwrap_or(home.start.max(home.end.saturating_sub(DEEPEST)))..home.end);
        let mut targets: Vec<Node> =
            finder.pointers(&without(live, locals))?.into_iter().rev().map(|(_, node)| node).collect();
        targets.extend(state.registers.iter().filter_map(|&word| blocks.find(word)));
        finder.roots.push(Root { holder: Holder::root(format!("stack of {name}")), strength: Strength::Weak, targets });

        // Most of another thread's registers cannot be seen, but what they hold has often passed through the stack below.
        if let Some((pointer, found)) = state.stack_pointer.and_then(|pointer| Some((pointer, mapping(pointer)?))) {
            let start = if id == this { pointer } else { found.start.max(pointer.saturating_sub(NEARBY)) };
            let end = if at_home.is_some() { pointer } else { found.end.min(pointer + NEARBY) };
            finder.faint(std::slice::from_ref(&(start..end)))?;
        }
    }
    let early: Vec<Range<usize>> = engine::early::places().filter(|place| blocks.find(place.start).is_none()).collect();
    finder.faint(&early)?;
    Ok(finder.roots)
}

impl Finder<'_> {
    /// Where each pointer to a block is, and that block.
    fn pointers(&self, ranges: &[Range<usize>]) -> io::Result<Vec<(usize, Node)>> {
        let mut found = Vec::new();
        let visit = |_, place: usize, word: usize| found.extend(self.blocks.find(word).map(|node| (place, node)));
        engine::each_word(ranges.len(), |index| ranges[index].clone(), self.blocks.span(), visit)?;
        Ok(found)
    }

    fn add(&mut self, key: String, name: impl FnOnce() -> String, strength: Strength, target: Node) {
        let number = *self.numbers.entry(key).or_insert_with(|| {
            self.roots.push(Root { holder: Holder::root(name()), strength, targets: Vec::new() });
            self.roots.len() - 1
        });
        self.roots[number].targets.push(target);
    }

    fn faint(&mut self, ranges: &[Range<usize>]) -> io::Result<()> {
        for (_, node) in self.pointers(ranges)? {
            self.add(String::new(), String::new, Strength::Faint, node);
        }
        Ok(())
    }

    fn statics(&mut self, module: &DataOfModule) -> io::Result<()> {
        let file = module.path.rsplit('/').next().unwrap_or_default();
        if !module.is_ours {
            // The C library's allocator points at its headers, which overlap the ends of blocks.
            let targets = match file.starts_with("libc.") {
                true => self.starts_in(&statics_of(module))?,
                false => self.pointers(&statics_of(module))?.into_iter().map(|(_, node)| node).collect(),
            };
            self.roots.push(Root {
                holder: Holder::root(format!("a static in {file}")),
                strength: Strength::Weak,
                targets,
            });
            return Ok(());
        }
        let names = statics::names(&module.path);
        for (place, node) in self.pointers(&statics_of(module))? {
            let offset = place.wrapping_sub(module.bias);
            match statics::find(&names.statics, offset) {
                Some(variable) if variable.is_allocator() => {}
                Some(variable) => {
                    let strength = if variable.is_rust { Strength::Strong } else { Strength::Weak };
                    self.add(variable.path.clone(), || format!("static {}", variable.name()), strength, node);
                }
                None => self.add(offset.to_string(), || format!("static at {offset:#x}"), Strength::Strong, node),
            }
        }
        Ok(())
    }

    fn thread_locals(&mut self, block: Range<usize>, module: &DataOfModule, id: u32, thread: &str) -> io::Result<()> {
        for (place, node) in self.pointers(std::slice::from_ref(&block))? {
            let offset = place - block.start;
            let (key, name) = match statics::find(&statics::names(&module.path).thread_locals, offset) {
                Some(variable) if variable.is_allocator() => continue,
                Some(variable) => (variable.path.clone(), variable.name().to_owned()),
                None => (offset.to_string(), format!("at {offset:#x}")),
            };
            self.add(format!("{id} {key}"), || format!("thread-local {name} of {thread}"), Strength::Strong, node);
        }
        // The standard library keeps a thread's handle in C's heap, and the handle holds its name.
        let (blocks, mut handles) = (self.blocks, Vec::new());
        let visit = |_, _, word: usize| handles.extend(blocks.find(word).is_none().then(|| word..word + HANDLE_BYTES));
        engine::each_word(1, |_| block.clone(), 1 << 16..usize::MAX - HANDLE_BYTES - sys::PAGE, visit)?;
        let targets = self.starts_in(&handles)?;
        self.roots.push(Root {
            holder: Holder::root(format!("handle of {thread}")),
            strength: Strength::Weak,
            targets,
        });
        Ok(())
    }

    /// The blocks to whose starts there are pointers.
    fn starts_in(&self, ranges: &[Range<usize>]) -> io::Result<Vec<Node>> {
        let (blocks, mut found) = (self.blocks, Vec::new());
        let visit = |_, _, word: usize| {
            found.extend(blocks.find(word).filter(|&node| blocks.range(node as usize).start == word))
        };
        engine::each_word(ranges.len(), |index| ranges[index].clone(), blocks.span(), visit)?;
        Ok(found)
    }
}
