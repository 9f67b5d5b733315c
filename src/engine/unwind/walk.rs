//! The fast unwinder: follows cached `.eh_frame` rules up the stack.
//!
//! It needs no frame pointers, allocates nothing, and keeps no list of modules
//! that `dlopen` could outdate. It stops at the first frame with no rule, and
//! reads only between the stack pointer and the top of the stack.

use std::arch::asm;
use std::cell::Cell;

use super::cache;
use super::rule::{self, Rule};
use crate::engine::own;
use crate::engine::unwind::Frames;
use crate::sys::{self, PAGE, elf};

/// The stack that reading a new rule may need. With less left, the trace ends
/// at the first frame whose rule is not cached.
const STACK_TO_READ_A_RULE: usize = if cfg!(debug_assertions) { 32 << 10 } else { 8 << 10 };

/// On a stack of unknown extent, frames are followed this far.
const FURTHEST_PROBE: usize = 256 << 10;

thread_local! {
    static BOUNDS: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

pub(crate) fn prepare() {
    elf::find_fast_search();
}

/// The part of the running stack that may be read.
struct Stack {
    start: usize,
    end: usize,
    /// The lowest address of the thread's own stack, if that is the one running.
    /// On a coroutine's or a signal's stack, each page is probed instead.
    limit: Option<usize>,
}

impl Stack {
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
        // Set first, in case the C library's `malloc` leads back here.
        BOUNDS.set(Some((0, 0)));
        let bounds = own(sys::stack_bounds).unwrap_or((0, 0));
        BOUNDS.set(Some(bounds));
        bounds
    }

    #[cold]
    fn extend_to(&mut self, end: usize) -> bool {
        while self.limit.is_none()
            && self.end < end
            && self.end - self.start < FURTHEST_PROBE
            && sys::is_readable(self.end)
        {
            self.end += PAGE;
        }
        end <= self.end
    }

    fn has_room(&self) -> bool {
        match self.limit {
            Some(limit) => self.start - limit >= STACK_TO_READ_A_RULE,
            None => {
                (1..=STACK_TO_READ_A_RULE / PAGE).all(|page| sys::is_readable(self.start.wrapping_sub(page * PAGE)))
            }
        }
    }

    /// The word `offset` bytes below `frame`, which is at most `self.end`.
    #[inline(always)]
    fn read(&self, frame: usize, offset: u16) -> Option<usize> {
        let address = frame.wrapping_sub(offset.into());
        if offset < 8 || usize::from(offset) > frame - self.start {
            return None;
        }
        let word: usize;
        // SAFETY: the word lies between the stack pointer and `self.end`, all
        // of which is mapped. Rust has no pointer to other functions' frames,
        // so the load is made in assembly, where any mapped byte may be read.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("ldr {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
        }
        Some(word)
    }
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

/// Records the return addresses into frames above `boundary`.
#[inline(never)]
pub(crate) fn walk(boundary: usize, frames: &mut Frames) -> Option<()> {
    /// AArch64 may sign return addresses in their top bits.
    const ADDRESS_BITS: usize = if cfg!(target_arch = "aarch64") { (1 << 48) - 1 } else { usize::MAX };

    let (mut code, mut stack_pointer, mut frame_pointer) = registers();
    let mut stack = Stack::above(stack_pointer);
    loop {
        let rule = match cache::get(code as u64) {
            Some(rule) => rule,
            None => find_rule(code, &stack)?,
        };
        let base = if rule.from_frame_pointer { frame_pointer } else { stack_pointer };
        let frame = base.wrapping_add(rule.frame_offset as usize);
        if frame <= stack_pointer || (frame > stack.end && !stack.extend_to(frame)) {
            return None;
        }
        code = stack.read(frame, rule.return_offset)? & ADDRESS_BITS;
        if rule.pointer_offset != 0 {
            frame_pointer = stack.read(frame, rule.pointer_offset)?;
        }
        stack_pointer = frame;
        if code == 0 || (frame > boundary && !frames.push(code)) {
            return None;
        }
    }
}

/// The rule for a return address that is not cached under its own value.
///
/// Only modules that cannot be unloaded are cached that way: ours and the C
/// library. Any other's key includes where its tables are, so that a module
/// loaded later at the same address does not inherit its rules.
#[cold]
#[inline(never)]
fn find_rule(code: usize, stack: &Stack) -> Option<Rule> {
    // A return address follows the call, and may lie past its function's end.
    let call = code - 1;
    let index = elf::unwind_index(call)?;
    let module_key = code as u64 ^ (index as u64).rotate_left(32) | 1 << 63;
    if let Some(rule) = cache::get(module_key) {
        return Some(rule);
    }
    if !stack.has_room() {
        return None;
    }
    let stays = [prepare as fn() as usize, libc::getpid as unsafe extern "C" fn() -> libc::pid_t as usize]
        .into_iter()
        .any(|function| elf::unwind_index(function) == Some(index));
    // SAFETY: this thread will return into the module, so it is loaded.
    let rule = unsafe { rule::look_up(call, index) }.unwrap_or(Rule::END);
    cache::put(if stays { code as u64 } else { module_key }, rule);
    Some(rule)
}
