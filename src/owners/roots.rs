//! Finds the pointers into the heap from outside it: statics, thread-locals, stacks and registers.

use std::io;
use std::ops::Range;

use indexmap::IndexMap;

use super::blocks::Blocks;
use super::found::Holder;
use super::graph::Node;
use super::places::{Places, ThreadPlaces, statics_of, without};
use super::{kept, variables};
use crate::engine;
use crate::sys::{self, ModuleData};

/// How far around a stack pointer to look when the stack's ends are not known.
const NEARBY_BYTES: usize = 64 << 10;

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

struct Finder<'a> {
    blocks: &'a Blocks,
    places: &'a Places,
    /// The roots found so far, by a unique key. Two roots may have the same name.
    roots: IndexMap<String, Root>,
}

pub(super) fn find(blocks: &Blocks, places: &Places, modules: &[ModuleData]) -> io::Result<Vec<Root>> {
    let mut finder = Finder { blocks, places, roots: IndexMap::new() };
    modules.iter().try_for_each(|module| finder.statics(module))?;
    for (range, name) in kept::all() {
        let targets: Vec<Node> = finder.pointers(&[range])?.into_iter().map(|(_, node)| node).collect();
        finder.add(name.to_owned(), name.to_owned(), Strength::Strong, &targets);
    }
    for thread in &places.threads {
        if let Some(module) = modules.iter().find(|module| module.is_ours && !thread.locals.is_empty()) {
            finder.thread_locals(thread.locals.clone(), module, thread.id, &thread.name)?;
        }
        finder.stack(thread)?;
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

    /// Adds a thread's stack and registers as one root.
    fn stack(&mut self, thread: &ThreadPlaces) -> io::Result<()> {
        let ThreadPlaces { id, name, stack_pointer, registers, stack, locals } = thread;
        let on_stack = self.pointers(&without(stack.clone(), [locals.clone()]))?;
        let mut targets: Vec<Node> = on_stack.into_iter().rev().map(|(_, node)| node).collect();
        targets.extend(registers.iter().filter_map(|&word| self.blocks.find(word)));
        self.add(format!("stack {id}"), format!("stack of {name}"), Strength::Weak, &targets);

        // Most of another thread's registers cannot be read, but their values have often passed through the memory
        // just below its stack pointer. And a thread on a coroutine's stack has live frames above its pointer.
        let Some((at, mapping)) = stack_pointer.and_then(|at| Some((at, self.places.mapping_of(at)?))) else {
            return Ok(());
        };
        let start = if *id == sys::thread_id() { at } else { mapping.start.max(at.saturating_sub(NEARBY_BYTES)) };
        let end = if stack.contains(&at) { at } else { mapping.end.min(at + NEARBY_BYTES) };
        self.add_possible(std::slice::from_ref(&(start..end)))
    }
}
