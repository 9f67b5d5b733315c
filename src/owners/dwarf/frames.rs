//! Finds the frames on a stack, and their local variables.
//!
//! A frozen copy has no registers to unwind from. So each word that points into code is tried as a return address, and
//! the unwind tables say where that frame's own return address is. The live frames form the longest chains.

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::constants::*;
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, RegisterRule, UnwindContext, UnwindSection, X86_64,
};

use super::index::{Entry, Index};
use super::locations::{Context, Registers};
use crate::owners::memory::Memory;
use crate::owners::type_names;

/// The innermost frames of a deeper stack than this are passed over.
const MAX_FRAMES: usize = 1000;
/// How deep blocks and inlined calls are followed.
const MAX_NESTING: usize = 100;
/// How far above a frame's lowest word its return address is looked for.
const MAX_FRAME_BYTES: u64 = 16 << 10;

pub(in crate::owners) struct Local<'a> {
    /// The entry with its name and type.
    pub(in crate::owners) declaration: Entry<'a, 'a>,
    pub(in crate::owners) function: &'a str,
    pub(in crate::owners) address: Option<usize>,
    pub(in crate::owners) frame: Range<usize>,
}

struct Frame {
    /// From the return address into it, up to its own return address.
    place: Range<usize>,
    instruction: u64,
    registers: Registers,
    /// The position of the frame that it called, and how many frames that chain has.
    callee: Option<usize>,
    depth: usize,
}

pub(in crate::owners) struct Unwinder<'a> {
    index: &'a Index<'a>,
    bias: u64,
    header: Vec<u8>,
    table: Vec<u8>,
    bases: BaseAddresses,
}

impl<'a> Unwinder<'a> {
    /// `None` on other processors than x86-64, whose calls do not push their return address.
    pub(in crate::owners) fn new(index: &'a Index<'a>, bias: usize, memory: &mut Memory<'_>) -> Option<Self> {
        let places = index.unwind_tables.clone().filter(|_| cfg!(target_arch = "x86_64") && index.has_types)?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(places[0].start).set_eh_frame(places[1].start);
        let read = |it: Range<u64>| {
            memory.bytes(bias.wrapping_add(it.start as usize), (it.end - it.start).min(1 << 28) as usize)
        };
        let [header, table] = places.map(read);
        Some(Self { index, bias: bias as u64, header, table, bases })
    }

    /// The local variables of a stack, outermost first.
    pub(in crate::owners) fn locals(&self, stack: Range<usize>, memory: &mut Memory<'_>) -> Vec<Local<'a>> {
        let mut locals = Vec::new();
        for Frame { instruction, registers, place, .. } in self.frames(stack, memory).into_iter().take(MAX_FRAMES) {
            let Some(function) = self.index.function_at(instruction) else { continue };
            let mut context = Context { bias: self.bias, instruction, registers, ..Context::default() };
            context.frame_base = context.frame_base_of(self.index, &function, memory);
            let mut scope = Some((self.name_of(&function), function));
            for _ in 0..MAX_NESTING {
                let Some((function, entry)) = scope.take() else { break };
                let local = |entry: &Entry<'a, 'a>, address: Option<usize>| Local {
                    declaration: entry.declaration(),
                    function,
                    address,
                    frame: place.clone(),
                };
                // An inlined call does not list the parameters that have no location.
                let declared = entry.declaration().children();
                locals.extend(
                    declared.iter().filter(|it| it.raw.tag == DW_TAG_formal_parameter).map(|it| local(it, None)),
                );
                for child in entry.children() {
                    if [DW_TAG_variable, DW_TAG_formal_parameter].contains(&child.raw.tag) {
                        locals.push(local(&child, context.locate(self.index, &child, memory)));
                    } else if self.covers(&child, instruction) {
                        let is_call = child.raw.tag == DW_TAG_inlined_subroutine;
                        scope = Some((if is_call { self.name_of(&child) } else { function }, child));
                    }
                }
            }
        }
        locals
    }

    fn name_of(&self, function: &Entry<'a, 'a>) -> &'a str {
        let declaration = function.declaration();
        let name = type_names::split(declaration.name().unwrap_or_default()).0;
        type_names::function(&[&self.index.path(declaration.namespace())[..], &[name]].concat())
    }

    fn covers(&self, entry: &Entry<'a, 'a>, instruction: u64) -> bool {
        let Ok(mut ranges) = self.index.dwarf.die_ranges(entry.unit, &entry.raw) else { return false };
        std::iter::from_fn(|| ranges.next().ok()?).any(|range| (range.begin..range.end).contains(&instruction))
    }

    /// The frames that seem to be live, outermost first.
    fn frames(&self, stack: Range<usize>, memory: &mut Memory<'_>) -> Vec<Frame> {
        // For the place of a return address: the best callee that returns there, and the registers that it restores.
        let (mut frames, mut callees) = (Vec::<Frame>::new(), BTreeMap::<usize, (usize, Registers)>::new());
        for slot in (stack.start.next_multiple_of(8).saturating_sub(8)..stack.end).step_by(8) {
            let instruction = memory.number(slot, 8).wrapping_sub(self.bias).wrapping_sub(1);
            let (callee, restored) = callees.remove(&slot).unzip();
            let mut registers = restored.unwrap_or_default();
            registers[usize::from(X86_64::RSP.0)] = Some(slot as u64 + 8);
            let unwound = self.index.function_at(instruction).and_then(|_| self.unwind(instruction, registers, memory));
            let Some((end, restored)) = unwound.filter(|(end, _)| (slot + 8..stack.end).contains(end)) else {
                continue;
            };
            let depth = 1 + callee.map_or(0, |callee| frames[callee].depth);
            if callees.get(&end).is_none_or(|&(other, _)| frames[other].depth < depth) {
                callees.insert(end, (frames.len(), restored));
            }
            frames.push(Frame { place: slot..end, instruction, registers, callee, depth });
        }

        // A frame that has returned leaves its words within the place of a live one.
        let (mut order, mut live) = (Vec::from_iter(0..frames.len()), BTreeMap::<usize, usize>::new());
        order.sort_by_key(|&frame| std::cmp::Reverse(frames[frame].depth));
        for outermost in order {
            for frame in std::iter::successors(Some(outermost), |&frame| frames[frame].callee) {
                let place = &frames[frame].place;
                if live.range(..place.end).next_back().is_some_and(|(_, &other)| frames[other].place.end > place.start)
                {
                    break;
                }
                live.insert(place.start, frame);
            }
        }
        frames.into_iter().rev().filter(|frame| live.contains_key(&frame.place.start)).collect()
    }

    /// The frame pointer of a call to `function` whose callee is unknown, as one in the C library is. The callee may have
    /// pushed it first. Otherwise it points just below the nearest return address from a call to `function`.
    fn frame_pointer(&self, function: u64, lowest: u64, memory: &mut Memory<'_>) -> u64 {
        let pushed = memory.number(lowest.wrapping_sub(16) as usize, 8);
        let places = std::iter::once(pushed).chain((lowest..lowest.saturating_add(MAX_FRAME_BYTES)).step_by(8));
        let mut is_it = |pointer: u64| {
            let address = memory.number(pointer.wrapping_add(8) as usize, 8);
            self.target_of_call(address, memory) == Some(function.wrapping_add(self.bias))
        };
        places.filter(|&pointer| pointer >= lowest).find(|&pointer| is_it(pointer)).unwrap_or(pushed)
    }

    /// What the instruction before a return address calls, directly or through the global offset table.
    fn target_of_call(&self, return_address: u64, memory: &mut Memory<'_>) -> Option<u64> {
        self.index.function_at(return_address.wrapping_sub(self.bias).wrapping_sub(1))?;
        let mut before = |bytes: u64, len: usize| memory.number(return_address.wrapping_sub(bytes) as usize, len);
        let place = return_address.wrapping_add_signed((before(4, 4) as i32).into());
        match (before(6, 1), before(5, 1)) {
            (0xff, 0x15) => Some(memory.number(place as usize, 8)),
            (_, 0xe8) => Some(place),
            _ => None,
        }
    }

    /// The place of a frame's return address, and its caller's registers.
    fn unwind(
        &self,
        instruction: u64,
        mut registers: Registers,
        memory: &mut Memory<'_>,
    ) -> Option<(usize, Registers)> {
        let header = EhFrameHdr::new(&self.header, NativeEndian).parse(&self.bases, 8).ok()?;
        let (table, mut context) = (EhFrame::new(&self.table, NativeEndian), UnwindContext::new());
        let function =
            header.table()?.fde_for_address(&table, &self.bases, instruction, EhFrame::cie_from_offset).ok()?;
        let row = function.unwind_info_for_address(&table, &self.bases, &mut context, instruction).ok()?;
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
        if register == X86_64::RBP {
            let (lowest, start) = (registers[usize::from(X86_64::RSP.0)]?, function.initial_address());
            registers[usize::from(register.0)].get_or_insert_with(|| self.frame_pointer(start, lowest, memory));
        }
        let top = (*registers.get(usize::from(register.0))?)?.wrapping_add_signed(offset);
        for (register, rule) in row.registers() {
            if let (Some(value), RegisterRule::Offset(offset)) = (registers.get_mut(usize::from(register.0)), rule) {
                *value = Some(memory.number(top.wrapping_add_signed(*offset) as usize, 8));
            }
        }
        Some((top.wrapping_sub(8) as usize, registers))
    }
}
