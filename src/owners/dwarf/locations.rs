//! Works out where a variable is.

use gimli::{AttributeValue, EvaluationResult, Expression, Location, Piece, Value};

use super::index::{Entry, Index, Slice};
use crate::owners::memory::Memory;

/// The values of the registers that are known, by their number in the debug information.
pub(super) type Registers = [Option<u64>; 17];

/// The most bytes of a variable that are gathered from pieces.
const MAX_GATHERED: usize = 4096;

/// What the location of a variable can depend on.
#[derive(Default)]
pub(in crate::owners) struct Context {
    pub(super) bias: u64,
    pub(super) thread_locals: Option<u64>,
    /// The address in the file of the instruction that the frame is at.
    pub(super) instruction: u64,
    pub(super) registers: Registers,
    pub(super) frame_base: Option<u64>,
}

impl Context {
    /// For statics, or for the thread-locals in the block at `thread_locals`.
    pub(in crate::owners) fn global(bias: usize, thread_locals: Option<usize>) -> Self {
        Self { bias: bias as u64, thread_locals: thread_locals.map(|it| it as u64), ..Self::default() }
    }

    /// The address of a variable. If the optimiser has split it up, its pieces are gathered into a copy, which has zeros
    /// for those that are lost.
    pub(in crate::owners) fn locate<'a>(
        &self,
        index: &Index<'a>,
        variable: &Entry<'_, 'a>,
        memory: &mut Memory<'_>,
    ) -> Option<usize> {
        let expression = match variable.raw.attr_value(gimli::DW_AT_location)? {
            AttributeValue::Exprloc(expression) => expression,
            list => {
                let mut list = index.dwarf.attr_locations(variable.unit, list).ok()??;
                let mut entries = std::iter::from_fn(|| list.next().ok()?);
                entries.find(|it| (it.range.begin..it.range.end).contains(&self.instruction))?.data
            }
        };
        let pieces = self.evaluate(index, variable, expression, memory)?;
        if let [Piece { size_in_bits: None, location: Location::Address { address }, .. }] = pieces[..] {
            return Some(address as usize).filter(|&address| address != self.bias as usize);
        }
        let mut bytes = Vec::new();
        for piece in pieces {
            let len = piece.size_in_bits.map_or(8, |bits| bits as usize / 8);
            let end = Some(bytes.len().checked_add(len)?).filter(|&end| end <= MAX_GATHERED)?;
            match piece.location {
                Location::Address { address } if address > self.bias => {
                    bytes.extend(memory.bytes(address as usize, len))
                }
                ref other => bytes.extend(self.value_of(other).unwrap_or(0).to_ne_bytes()),
            }
            bytes.resize(end, 0);
        }
        memory.add_copy(&bytes)
    }

    /// A function's frame base, from its registers.
    pub(super) fn frame_base_of<'a>(
        &self,
        index: &Index<'a>,
        function: &Entry<'_, 'a>,
        memory: &mut Memory<'_>,
    ) -> Option<u64> {
        let expression = function.raw.attr_value(gimli::DW_AT_frame_base)?.exprloc_value()?;
        match self.evaluate(index, function, expression, memory)?.first()?.location {
            Location::Address { address } => Some(address),
            ref other => self.value_of(other),
        }
    }

    fn register(&self, register: gimli::Register) -> Option<u64> {
        *self.registers.get(usize::from(register.0))?
    }

    fn value_of(&self, location: &Location<Slice<'_>>) -> Option<u64> {
        match location {
            Location::Register { register } => self.register(*register),
            Location::Value { value } => value.to_u64(u64::MAX).ok(),
            _ => None,
        }
    }

    fn evaluate<'a>(
        &self,
        index: &Index<'a>,
        entry: &Entry<'_, 'a>,
        expression: Expression<Slice<'a>>,
        memory: &mut Memory<'_>,
    ) -> Option<Vec<Piece<Slice<'a>>>> {
        let (mut machine, mut is_thread_local) = (expression.evaluation(entry.unit.encoding()), false);
        machine.set_max_iterations(1000);
        let mut step = machine.evaluate();
        loop {
            step = match step.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRelocatedAddress(address) => {
                    machine.resume_with_relocated_address(address.wrapping_add(self.bias))
                }
                EvaluationResult::RequiresIndexedAddress { index: at, relocate } => {
                    let address = index.dwarf.address(entry.unit, at).ok()?;
                    machine.resume_with_indexed_address(address.wrapping_add(if relocate { self.bias } else { 0 }))
                }
                EvaluationResult::RequiresTls(offset) => {
                    is_thread_local = true;
                    machine.resume_with_tls(self.thread_locals?.wrapping_add(offset))
                }
                EvaluationResult::RequiresFrameBase => machine.resume_with_frame_base(self.frame_base?),
                EvaluationResult::RequiresRegister { register, .. } => {
                    machine.resume_with_register(Value::Generic(self.register(register)?))
                }
                EvaluationResult::RequiresMemory { address, size, .. } => {
                    machine.resume_with_memory(Value::Generic(memory.number(address as usize, size.into())))
                }
                _ => return None,
            };
        }
        (is_thread_local == self.thread_locals.is_some()).then(|| machine.result())
    }
}
