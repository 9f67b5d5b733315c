//! The fast unwinder: follows cached `.eh_frame` rules up the stack.
//!
//! It needs no frame pointers, allocates nothing, and keeps no list of modules
//! that `dlopen` could outdate. It stops at the first frame with no rule, and
//! reads only between the stack pointer and the top of the stack.

mod cache;
mod memory;
mod recent;
mod rule;

use std::arch::asm;

use super::{Boundary, MAX_FRAMES};
use crate::engine::stacks::{self, StackNode};
use crate::sys::{self, LoadedModule};
use memory::StackMemory;
pub(crate) use memory::Unasked;
use rule::{Rule, Special};

pub(crate) const STATIC_BYTES: usize = cache::STATIC_BYTES + recent::STATIC_BYTES;

/// The stack space that reading a new rule may need. With less left, the trace ends at the first frame whose rule
/// is not cached.
const STACK_TO_READ_A_RULE: usize = if cfg!(debug_assertions) { 32 << 10 } else { 8 << 10 };

/// The stack space that walking and interning may need. With less left, no stack is captured.
const STACK_TO_WALK: usize = STACK_TO_READ_A_RULE / 2;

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

/// The unwinder's position on the way up the stack.
#[derive(Clone, Copy)]
struct Cursor {
    stack: StackMemory,
    code: usize,
    stack_pointer: usize,
    frame_pointer: usize,
    /// The stack address that `code` was read from.
    return_slot: usize,
    /// Whether `recent` may remember this stack: every step so far was complete, and used a rule from a module
    /// that cannot be unloaded.
    is_repeatable: bool,
}

impl Cursor {
    /// Moves to the caller's frame, if there is one. If the frame that it leaves is in a module that can be unloaded,
    /// that module's tag is added to `tag`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn step(&mut self, tag: &mut u64) -> Option<()> {
        let rule = cache::get(self.code as u64).or_else(|| {
            let rule = find_rule(self.code, tag);
            self.is_repeatable &= cache::get(self.code as u64).is_some();
            rule
        })?;
        if rule.return_offset == 0 {
            let special = rule.special()?;
            self.is_repeatable = false;
            *self = self.after(special)?;
            return Some(());
        }
        let base = if rule.from_frame_pointer { self.frame_pointer } else { self.stack_pointer };
        let frame = base.wrapping_add(rule.frame_offset as usize);
        let was_repeatable = std::mem::take(&mut self.is_repeatable);
        if frame <= self.stack_pointer || (frame > self.stack.end && !self.stack.extend_to(frame)) {
            return None;
        }
        self.code = self.stack.read(frame, rule.return_offset).filter(|&code| code != 0)?;
        if rule.pointer_offset != 0 {
            self.frame_pointer = self.stack.read(frame, rule.pointer_offset)?;
        }
        (self.stack_pointer, self.return_slot) = (frame, frame - usize::from(rule.return_offset));
        self.is_repeatable = was_repeatable;
        Some(())
    }

    #[cold]
    #[inline(never)]
    fn after(self, special: Special) -> Option<Self> {
        let mut stack = self.stack;
        let (code, stack_pointer, frame_pointer) = match special {
            Special::Signal => {
                // Where `rip`, `rsp` and `rbp` are in a `ucontext_t`.
                let [code, pointer, frame] =
                    [168, 160, 120].map(|at| stack.word_at(self.stack_pointer.wrapping_add(at)));
                stack = StackMemory::interrupted_at(pointer?)?;
                // Readers subtract one from each address, as they must for a return address.
                (code?.checked_add(1)?, pointer?, frame?)
            }
            Special::Realigned { below_frame_pointer } => {
                let frame = stack.word_at(self.frame_pointer.wrapping_sub(below_frame_pointer));
                let frame = frame.filter(|&frame| frame > self.stack_pointer)?;
                (stack.word_at(frame.wrapping_sub(8))?, frame, stack.word_at(self.frame_pointer)?)
            }
        };
        (code != 0).then_some(Self { stack, code, stack_pointer, frame_pointer, ..self })
    }
}

/// The calling thread's stack above `boundary`, or `None` if there is no room
/// to keep it. Call it with no engine lock held.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) fn capture(boundary: Boundary) -> Option<&'static StackNode> {
    let (code, stack_pointer, frame_pointer) = registers();
    let stack = StackMemory::above(stack_pointer);
    let mut cursor = Cursor { stack, code, stack_pointer, frame_pointer, return_slot: 0, is_repeatable: false };
    while cursor.step(&mut 0).is_some() {
        if cursor.stack_pointer > boundary.0 {
            let recent = recent::Set::of(cursor.code, cursor.stack.end.wrapping_sub(cursor.return_slot));
            let known = recent.stacks().find(|node| cursor.stack.matches(cursor.return_slot, node));
            return known.or_else(|| cursor.stack.has_room(STACK_TO_WALK).then(|| walk(cursor, recent))?);
        }
    }
    None
}

/// Walks from `cursor` to the top of the stack, and interns the return addresses.
#[inline(never)]
fn walk(mut cursor: Cursor, recent: &recent::Set) -> Option<&'static StackNode> {
    let (mut addresses, mut offsets, mut len) = ([0_u64; MAX_FRAMES], [0_u16; MAX_FRAMES + 1], 0);
    let first = cursor.return_slot;
    cursor.is_repeatable = true;
    loop {
        let offset = u16::try_from(cursor.return_slot.wrapping_sub(first) / 8)
            .ok()
            .filter(|&offset| len == 0 || offset > offsets[len - 1]);
        cursor.is_repeatable &= offset.is_some();
        (addresses[len], offsets[len]) = (cursor.code as u64, offset.unwrap_or(0));
        len += 1;
        if len == MAX_FRAMES || cursor.step(&mut addresses[len - 1]).is_none() {
            break;
        }
    }
    offsets[len] = u16::try_from(cursor.stack.end.wrapping_sub(first) / 8).unwrap_or(0);
    let is_repeatable = cursor.is_repeatable && offsets[len] > offsets[len - 1];
    let node = stacks::intern(&addresses[..len], if is_repeatable { &offsets[..=len] } else { &[] })?;
    if is_repeatable && node.offsets == &offsets[..=len] {
        recent.add(node);
    }
    Some(node)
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
