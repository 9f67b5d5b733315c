//! The fast unwinder: follows cached `.eh_frame` rules up the stack.
//!
//! It needs no frame pointers, allocates nothing, and keeps no list of modules
//! that `dlopen` could outdate. It stops at the first frame with no rule, and
//! reads only between the stack pointer and the top of the stack.

mod cache;
mod memory;
mod rule;

use std::arch::asm;

use super::Boundary;
use crate::engine::stack_id::{MAX_FRAMES, PathHash};
use crate::engine::trail::Trail;
use crate::sys::{self, LoadedModule};
use memory::StackMemory;
pub(crate) use memory::Unasked;
use rule::{Rule, Special};

pub(crate) const STATIC_BYTES: usize = cache::STATIC_BYTES;
/// About how many of heaptally's own frames a captured stack starts with.
pub(crate) const OWN_FRAMES: usize = 0;

/// The stack space that reading a new rule may need. With less left, the trace ends at the first frame whose rule
/// is not cached.
const STACK_TO_READ_A_RULE: usize = if cfg!(debug_assertions) { 32 << 10 } else { 8 << 10 };

/// The stack space that walking and storing may need. With less left, no stack is captured.
const STACK_TO_WALK: usize = STACK_TO_READ_A_RULE / 4 * 3;

pub(crate) fn prepare() {
    sys::look_for_dl_find_object();
}

/// The instruction, stack and frame pointers of the calling function.
#[inline(always)]
fn registers() -> (usize, usize, usize) {
    let (code, stack, frame): (usize, usize, usize);
    // SAFETY: this only copies registers. The outputs are named, so that none
    // can be the frame pointer.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") code, out("rcx") stack, out("rdx") frame, options(nomem, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("adr x0, .+4", "mov x1, sp", "mov x2, x29", out("x0") code, out("x1") stack, out("x2") frame, options(nomem, preserves_flags));
    }
    (code, stack, frame)
}

/// The registers of one frame.
#[derive(Clone, Copy)]
struct Frame {
    code: usize,
    stack_pointer: usize,
    frame_pointer: usize,
    /// The stack address that `code` was read from.
    return_slot: usize,
}

impl Frame {
    /// The address just above the frame.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn top(&self, rule: Rule) -> usize {
        let base = if rule.from_frame_pointer { self.frame_pointer } else { self.stack_pointer };
        base.wrapping_add(rule.frame_offset as usize)
    }

    /// The caller's frame, if `rule` is an ordinary one and the frame lies within `stack`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn caller(&self, rule: Rule, stack: &StackMemory) -> Option<Self> {
        let top = Some(self.top(rule)).filter(|&top| top > self.stack_pointer && top <= stack.end)?;
        Some(Self {
            code: stack.read(top, rule.return_offset).filter(|&code| code != 0)?,
            stack_pointer: top,
            frame_pointer: if rule.pointer_offset == 0 {
                self.frame_pointer
            } else {
                stack.read(top, rule.pointer_offset)?
            },
            return_slot: top - usize::from(rule.return_offset),
        })
    }
}

/// What a walk knows of the stack that it is on.
struct Walker {
    stack: StackMemory,
    /// Whether a [`Trail`] may remember the frames: every step so far was complete, and used a rule from a module that
    /// cannot be unloaded.
    is_repeatable: bool,
}

impl Walker {
    /// The caller's frame, if there is one. If `frame` is in a module that can be unloaded, that module's tag is added
    /// to `tag`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn step(&mut self, frame: Frame, tag: &mut u64) -> Option<Frame> {
        match cache::get(frame.code as u64).and_then(|rule| frame.caller(rule, &self.stack)) {
            // Passing the fields one by one lets the frame stay in registers.
            None => self.step_slowly(frame.code, frame.stack_pointer, frame.frame_pointer, tag),
            caller => caller,
        }
    }

    #[cold]
    #[inline(never)]
    fn step_slowly(&mut self, code: usize, stack_pointer: usize, frame_pointer: usize, tag: &mut u64) -> Option<Frame> {
        let frame = Frame { code, stack_pointer, frame_pointer, return_slot: 0 };
        let rule = cache::get(code as u64).or_else(|| {
            let rule = find_rule(code, tag);
            self.is_repeatable &= cache::get(code as u64).is_some();
            rule
        })?;
        if rule.return_offset == 0 {
            let special = rule.special()?;
            self.is_repeatable = false;
            return self.after(frame, special);
        }
        self.stack.extend_to(frame.top(rule));
        let caller = frame.caller(rule, &self.stack);
        self.is_repeatable &= caller.is_some();
        caller
    }

    fn after(&mut self, frame: Frame, special: Special) -> Option<Frame> {
        let stack = &mut self.stack;
        let (code, stack_pointer, frame_pointer) = match special {
            Special::Signal => {
                // Where `rip`, `rsp` and `rbp` are in a `ucontext_t`.
                let [code, pointer, base] =
                    [168, 160, 120].map(|at| stack.word_at(frame.stack_pointer.wrapping_add(at)));
                *stack = StackMemory::interrupted_at(pointer?)?;
                // Readers subtract one from each address, as they must for a return address.
                (code?.checked_add(1)?, pointer?, base?)
            }
            Special::Realigned { below_frame_pointer } => {
                let top = stack.word_at(frame.frame_pointer.wrapping_sub(below_frame_pointer));
                let top = top.filter(|&top| top > frame.stack_pointer)?;
                (stack.word_at(top.wrapping_sub(8))?, top, stack.word_at(frame.frame_pointer)?)
            }
        };
        (code != 0).then_some(Frame { code, stack_pointer, frame_pointer, return_slot: 0 })
    }
}

/// A point in a frame of heaptally's, from which a walk starts. That frame must last until the walk ends.
pub(crate) struct Origin {
    registers: (usize, usize, usize),
    boundary: Boundary,
}

impl Origin {
    /// The nearer the caller is to `boundary`, the fewer frames a walk must skip.
    #[inline(always)]
    pub(crate) fn here(boundary: Boundary) -> Self {
        Self { registers: registers(), boundary }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn walker(&self) -> Walker {
        Walker { stack: StackMemory::above(self.registers.1), is_repeatable: false }
    }

    /// The first frame above the boundary.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn first_frame(&self, walker: &mut Walker) -> Option<Frame> {
        let (code, stack_pointer, frame_pointer) = self.registers;
        let mut frame = Frame { code, stack_pointer, frame_pointer, return_slot: 0 };
        loop {
            frame = walker.step(frame, &mut 0)?;
            if frame.stack_pointer > self.boundary.0 {
                walker.is_repeatable = true;
                return Some(frame);
            }
        }
    }

    /// Whether there is the stack space to capture and store a stack.
    pub(crate) fn has_room(&self) -> bool {
        self.walker().stack.has_room(STACK_TO_WALK)
    }

    /// The return addresses above the boundary, innermost first. Call it only if it [`has_room`](Self::has_room), and
    /// with no engine lock held.
    pub(crate) fn walk<'a>(&self, addresses: &'a mut [u64; MAX_FRAMES]) -> Option<&'a [u64]> {
        let (mut walker, mut len) = (self.walker(), 0);
        let mut next = Some(self.first_frame(&mut walker)?);
        while let Some(frame) = next {
            addresses[len] = frame.code as u64;
            len += 1;
            next = if len < MAX_FRAMES { walker.step(frame, &mut addresses[len - 1]) } else { None };
        }
        Some(&addresses[..len])
    }

    /// As [`walk`](Self::walk), and with their hash. It checks for room itself, and stops at a frame that the thread's last
    /// stack had too.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::engine) fn retrace<'a>(&self, trail: &'a mut Trail) -> Option<(PathHash, &'a [u64])> {
        let mut walker = Some(self.walker()).filter(|walker| walker.stack.has_room(STACK_TO_WALK))?;
        let mut frame = self.first_frame(&mut walker)?;
        let mut walk = trail.start_walk(walker.stack.checker(frame.return_slot));
        while !walk.meets(frame.return_slot) {
            let Some(tag) = walk.push(frame.return_slot, frame.code as u64) else { break };
            let Some(caller) = walker.step(frame, tag) else { break };
            frame = caller;
        }
        Some(walk.finish(walker.is_repeatable))
    }
}

/// Finds the rule for a return address that is not in the cache under its own value.
///
/// The plain address is the cache key only for modules that are known never to be unloaded.
/// For any other, the key also hashes the bytes that the rule is read from. So a module
/// that is later loaded at the same address does not inherit the rule.
#[cold]
#[inline(never)]
fn find_rule(code: usize, tag: &mut u64) -> Option<Rule> {
    let stack = StackMemory::above(registers().1);
    // A return address follows the call, and may lie past its function's end.
    let call = code - 1;
    if !stack.has_room(STACK_TO_WALK) {
        return None;
    }
    let LoadedModule { start, eh_frame_hdr } = sys::find_module(call)?;
    let is_permanent = sys::is_permanent_module(start);
    // SAFETY: this thread will return into the module, so it stays loaded.
    let entry = unsafe {
        *tag |= if is_permanent { 0 } else { sys::module_tag(start) };
        rule::Entry::find(call, eh_frame_hdr)
    };
    let module_key = (code as u64 ^ entry.as_ref().map_or(0, rule::Entry::fingerprint)) | 1 << 63;
    if let Some(rule) = cache::get(module_key) {
        return Some(rule);
    }
    if !stack.has_room(STACK_TO_READ_A_RULE) {
        return None;
    }
    let rule = entry.and_then(|entry| entry.rule(call)).unwrap_or(Rule::END);
    cache::put(if is_permanent { code as u64 } else { module_key }, rule);
    Some(rule)
}
