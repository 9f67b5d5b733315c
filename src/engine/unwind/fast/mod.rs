//! The fast unwinder: follows cached `.eh_frame` rules up the stack.
//!
//! It needs no frame pointers, allocates nothing, and keeps no list of modules
//! that `dlopen` could outdate. It stops at the first frame with no rule, and
//! reads only between the stack pointer and the top of the stack.

mod cache;
mod recent;
mod rule;

use std::arch::asm;
use std::cell::Cell;

use super::{Boundary, MAX_FRAMES};
use crate::engine::guard::guarded;
use crate::engine::stacks::{self, StackNode};
use crate::sys::{self, PAGE};
use rule::Rule;

pub(crate) const STATIC_BYTES: usize = cache::STATIC_BYTES + recent::STATIC_BYTES;

/// The stack space that reading a new rule may need. With less left, the trace ends at the first frame whose rule
/// is not cached.
const STACK_TO_READ_A_RULE: usize = if cfg!(debug_assertions) { 32 << 10 } else { 8 << 10 };

/// The stack space that walking and interning may need. With less left, no stack is captured.
const STACK_TO_WALK: usize = STACK_TO_READ_A_RULE / 2;

/// On a stack of unknown extent, frames are followed this far.
const MAX_PROBED_BYTES: usize = 256 << 10;

thread_local! {
    static BOUNDS: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

pub(crate) fn prepare() {
    sys::look_for_dl_find_object();
}

/// The part of the running stack that may be read.
struct StackMemory {
    start: usize,
    end: usize,
    /// The lowest address of the thread's own stack, if that is the one running.
    /// On a coroutine's or a signal's stack, each page is probed instead.
    limit: Option<usize>,
}

impl StackMemory {
    #[inline]
    fn above(pointer: usize) -> Self {
        let (low, high) = BOUNDS.get().unwrap_or_else(Self::find_bounds);
        if (low..high).contains(&pointer) {
            Self { start: pointer, end: high, limit: Some(low) }
        } else {
            Self { start: pointer, end: pointer.next_multiple_of(PAGE), limit: None }
        }
    }

    #[cold]
    fn find_bounds() -> (usize, usize) {
        // Set before the call, in case the C library's `malloc` leads back here.
        BOUNDS.set(Some((0, 0)));
        let bounds = guarded(|_| sys::stack_bounds()).unwrap_or((0, 0));
        BOUNDS.set(Some(bounds));
        bounds
    }

    #[cold]
    fn extend_to(&mut self, end: usize) -> bool {
        while self.limit.is_none()
            && self.end < end
            && self.end - self.start < MAX_PROBED_BYTES
            && sys::is_readable(self.end)
        {
            self.end += PAGE;
        }
        end <= self.end
    }

    fn has_room(&self, bytes: usize) -> bool {
        match self.limit {
            Some(limit) => self.start - limit >= bytes,
            None => sys::has_room_below(self.start, bytes),
        }
    }

    /// The word `offset` bytes below `frame`, which is at most `self.end`.
    #[inline(always)]
    fn read(&self, frame: usize, offset: u16) -> Option<usize> {
        // SAFETY: the condition puts the word between `self.start` and `frame`, which is within this stack.
        (offset >= 8 && usize::from(offset) <= frame - self.start).then(|| unsafe { load(frame - usize::from(offset)) })
    }

    /// Whether the running stack is `node`: each of its return addresses lies at its recorded offset above
    /// `first`.
    #[inline(always)]
    fn matches(&self, first: usize, node: &StackNode) -> bool {
        let address = |offset: u16| first + 8 * usize::from(offset);
        // SAFETY: the word at `first` has been read already, and the offsets rise from there. The closure runs
        // only after the last offset was found to be the stack's top.
        let matches = |(&offset, &code): (&u16, &u64)| unsafe { load(address(offset)) } as u64 == code;
        node.offsets.last().is_some_and(|&top| address(top) == self.end)
            && node.offsets.iter().zip(node.addresses).all(matches)
    }
}

/// Rust has no pointer to other functions' frames, so the load is made in
/// assembly, where any mapped byte may be read.
///
/// # Safety
/// The word at `address` lies within a [`StackMemory`] of the calling thread.
#[inline(always)]
unsafe fn load(address: usize) -> usize {
    let word: usize;
    // SAFETY: all of a `StackMemory` is mapped.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("ldr {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
    }
    // AArch64 may sign return addresses in their top bits.
    if cfg!(target_arch = "aarch64") { word & ((1 << 48) - 1) } else { word }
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
    /// Moves to the caller's frame, if there is one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn step(&mut self) -> Option<()> {
        let rule = cache::get(self.code as u64).or_else(|| {
            let rule = find_rule(self.code, &self.stack);
            self.is_repeatable &= cache::get(self.code as u64).is_some();
            rule
        })?;
        if rule.return_offset == 0 {
            return None;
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
}

/// The calling thread's stack above `boundary`, or `None` if there is no room
/// to keep it. Call it with no engine lock held.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) fn capture(boundary: Boundary) -> Option<&'static StackNode> {
    let (code, stack_pointer, frame_pointer) = registers();
    let stack = StackMemory::above(stack_pointer);
    let mut cursor = Cursor { stack, code, stack_pointer, frame_pointer, return_slot: 0, is_repeatable: false };
    while cursor.step().is_some() {
        if cursor.stack_pointer > boundary.0 {
            let recent = recent::Set::of(cursor.code, cursor.stack.end - cursor.return_slot);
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
        if len == MAX_FRAMES || cursor.step().is_none() {
            break;
        }
    }
    offsets[len] = u16::try_from((cursor.stack.end - first) / 8).unwrap_or(0);
    let is_repeatable = cursor.is_repeatable && offsets[len] > offsets[len - 1];
    let node = stacks::intern(&addresses[..len], if is_repeatable { &offsets[..=len] } else { &[] })?;
    if is_repeatable && node.offsets == &offsets[..=len] {
        recent.add(node);
    }
    Some(node)
}

/// Finds the rule for a return address that is not in the cache under its own value.
///
/// The plain address is the cache key only for modules that cannot be unloaded: the executable, heaptally's
/// module and the C library. For any other, the key also hashes the bytes that the rule is read from. So a module
/// that is later loaded at the same address does not inherit the rule.
#[cold]
#[inline(never)]
fn find_rule(code: usize, stack: &StackMemory) -> Option<Rule> {
    // A return address follows the call, and may lie past its function's end.
    let call = code - 1;
    if !stack.has_room(STACK_TO_WALK) {
        return None;
    }
    let index = sys::eh_frame_hdr(call)?;
    // SAFETY: this thread will return into the module, so it stays loaded.
    let entry = unsafe { rule::Entry::find(call, index) };
    let module_key = (code as u64 ^ entry.as_ref().map_or(0, rule::Entry::fingerprint)) | 1 << 63;
    if let Some(rule) = cache::get(module_key) {
        return Some(rule);
    }
    if !stack.has_room(STACK_TO_READ_A_RULE) {
        return None;
    }
    let is_permanent = sys::permanent_modules().into_iter().any(|address| sys::eh_frame_hdr(address) == Some(index));
    let rule = entry.and_then(|entry| entry.rule(call)).unwrap_or(Rule::END);
    cache::put(if is_permanent { code as u64 } else { module_key }, rule);
    Some(rule)
}
