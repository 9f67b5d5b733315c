//! Reads from a module's `.eh_frame` how to step from one frame to its caller.

use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, Register, RegisterRule};
use gimli::{UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow, Vendor};

#[cfg(target_arch = "x86_64")]
const REGISTERS: [Register; 3] = [gimli::X86_64::RSP, gimli::X86_64::RBP, gimli::X86_64::RA];
#[cfg(target_arch = "aarch64")]
const REGISTERS: [Register; 3] = [gimli::AArch64::SP, gimli::AArch64::X29, gimli::AArch64::X30];

/// How to step from a frame to its caller. The *frame address*, DWARF's CFA, is the caller's stack pointer.
#[derive(Clone, Copy)]
pub(super) struct Rule {
    /// Whether the frame address is counted from the frame pointer, not the stack pointer.
    pub(super) from_frame_pointer: bool,
    pub(super) frame_offset: u32,
    /// How far below the frame address the return address is. Zero ends the stack.
    pub(super) return_offset: u16,
    /// How far below the frame address the caller's frame pointer is saved, or zero if the register is unchanged.
    pub(super) pointer_offset: u16,
}

/// The frames of x86-64 that offsets from one register cannot describe.
pub(super) enum Special {
    /// The stack pointer points to a `ucontext_t`.
    Signal,
    /// GCC's frame for over-aligned locals of varying size. Its frame address is stored below the frame pointer.
    Realigned { below_frame_pointer: usize },
}

impl Rule {
    pub(super) const END: Self =
        Self { from_frame_pointer: false, frame_offset: 0, return_offset: 0, pointer_offset: 0 };

    /// The frame in which the kernel has saved the registers of the code that a signal interrupted.
    const SIGNAL: Self = Self { pointer_offset: 1, ..Self::END };
    const REALIGNED: Self = Self { pointer_offset: 2, ..Self::END };

    /// What a rule that has no `return_offset` stands for. No register is saved less than a word below the frame
    /// address, so those values of `pointer_offset` are free to mark the kind.
    pub(super) fn special(self) -> Option<Special> {
        match self.pointer_offset {
            1 => Some(Special::Signal),
            2 => Some(Special::Realigned { below_frame_pointer: self.frame_offset as usize }),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn pack(self) -> u64 {
        u64::from(self.frame_offset)
            | u64::from(self.from_frame_pointer) << 31
            | u64::from(self.pointer_offset) << 32
            | u64::from(self.return_offset) << 48
    }

    #[inline]
    pub(super) fn unpack(bits: u64) -> Self {
        Self {
            from_frame_pointer: bits & 1 << 31 != 0,
            frame_offset: bits as u32 & !(1 << 31),
            pointer_offset: (bits >> 32) as u16,
            return_offset: (bits >> 48) as u16,
        }
    }
}

/// Room for the callee-saved registers and one remembered state: what
/// compilers emit, and little enough for a small stack.
struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); if cfg!(target_arch = "x86_64") { 8 } else { 24 }];
    type Stack = [UnwindTableRow<usize, Self>; 3];
}

/// One function's entry in a module's `.eh_frame`.
pub(super) struct Entry<'a> {
    /// The section from its start to the end of this entry. Its full length is not recorded in memory, but an
    /// entry refers only to entries before it.
    section: &'a [u8],
    offset: usize,
}

impl Entry<'_> {
    /// The entry of the function at or before `address`.
    ///
    /// # Safety
    /// `header` is the address of the `.eh_frame_hdr` of a module that outlives the entry.
    #[inline(never)]
    pub(super) unsafe fn find(address: usize, header: usize) -> Option<Self> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(header as u64);
        // SAFETY: the caller keeps the module, and so its index, loaded.
        let index = unsafe { index(header)? };
        let index = EhFrameHdr::new(index, NativeEndian).parse(&bases, size_of::<usize>() as u8).ok()?;
        let entry = index.table()?.lookup(address as u64, &bases).ok()?.direct().ok()? as usize;
        let start = index.eh_frame_ptr().direct().ok()? as usize;
        let offset = entry.checked_sub(start)?;
        // SAFETY: the index points at an entry of the loaded, read-only section,
        // and an entry starts with its length.
        let section = unsafe {
            let len = (entry as *const u32).read_unaligned();
            (len != u32::MAX).then(|| std::slice::from_raw_parts(start as *const u8, offset + 4 + len as usize))?
        };
        Some(Self { section, offset })
    }

    pub(super) fn fingerprint(&self) -> u64 {
        let mix = |sum: u64, &byte: &u8| (sum ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        self.section[self.offset..].iter().fold(self.section.as_ptr().addr() as u64, mix)
    }

    /// The rule for the instruction at `address`. `None` if there is none that we can follow.
    #[inline(never)]
    pub(super) fn rule(&self, address: usize) -> Option<Rule> {
        let bases = &BaseAddresses::default().set_eh_frame(self.section.as_ptr().addr() as u64);
        let section = &mut EhFrame::new(self.section, NativeEndian);
        section.set_vendor(if cfg!(target_arch = "aarch64") { Vendor::AArch64 } else { Vendor::Default });
        let [stack_pointer, frame_pointer, return_address] = REGISTERS;
        let entry = section.fde_from_offset(bases, self.offset.into(), EhFrame::cie_from_offset).ok()?;
        if cfg!(target_arch = "x86_64") && entry.is_signal_trampoline() && entry.contains(address as u64) {
            return Some(Rule::SIGNAL);
        }
        let mut context = UnwindContext::<usize, Storage>::new_in();
        let row = entry.unwind_info_for_address(section, bases, &mut context, address as u64).ok()?;
        let (register, offset) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => (register, offset),
            CfaRule::Expression(expression) => {
                return realigned(self.section.get(expression.offset..)?.get(..expression.length)?);
            }
        };
        let saved_at = |register: Register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => u16::try_from(offset.checked_neg()?).ok(),
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => Some(0),
            Some(_) => None,
        };
        (register == stack_pointer || register == frame_pointer).then_some(Rule {
            from_frame_pointer: register == frame_pointer,
            frame_offset: u32::try_from(i32::try_from(offset).ok()?).ok()?,
            return_offset: saved_at(return_address)?,
            pointer_offset: saved_at(frame_pointer)?,
        })
    }
}

/// The rule for a frame address that is given as "load the word at a small distance below `rbp`".
fn realigned(expression: &[u8]) -> Option<Rule> {
    let &[base, distance @ 0x40..0x80, load] = expression else { return None };
    // The distance is a negative number in seven bits.
    (cfg!(target_arch = "x86_64") && [base, load] == [gimli::DW_OP_breg6.0, gimli::DW_OP_deref.0])
        .then_some(Rule { frame_offset: 0x80 - u32::from(distance), ..Rule::REALIGNED })
}

/// The bytes of the `.eh_frame_hdr` at `start`, if it has the layout that linkers write.
///
/// # Safety
/// `start` is the address of such a section in a module that outlives `'a`.
unsafe fn index<'a>(start: usize) -> Option<&'a [u8]> {
    /// Version 1; a 4-byte pointer, a 4-byte count, and pairs of 4-byte offsets.
    const LAYOUT: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
    // SAFETY: every such section starts with four bytes that give its layout.
    // With this one, twelve bytes of header precede eight for each entry.
    unsafe {
        ((start as *const [u8; 4]).read() == LAYOUT).then(|| {
            let entries = ((start + 8) as *const u32).read_unaligned() as usize;
            std::slice::from_raw_parts(start as *const u8, 12 + 8 * entries)
        })
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    /// The rule at `address` in a function at 0x1000 with these call frame instructions, packed.
    fn rule_at(instructions: &[u8], address: u64) -> Option<u64> {
        let entry = |body: &[u8]| [&(body.len() as u32).to_ne_bytes(), body].concat();
        // Version 1, data alignment -8, and return address in r16. On entry the CFA is rsp + 8, with r16 just below it.
        let common = entry(&[0, 0, 0, 0, 1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1]);
        let head = [&(common.len() as u32 + 4).to_ne_bytes()[..], &0x1000_u64.to_ne_bytes(), &0x100_u64.to_ne_bytes()];
        let section = [common.clone(), entry(&[&head.concat(), instructions].concat())].concat();
        Entry { section: &section, offset: common.len() }.rule(address as usize).map(Rule::pack)
    }

    fn rule(from_frame_pointer: bool, frame_offset: u32, return_offset: u16, pointer_offset: u16) -> Option<u64> {
        Some(Rule { from_frame_pointer, frame_offset, return_offset, pointer_offset }.pack())
    }

    #[test]
    fn the_rule_follows_a_prologue_step_by_step() {
        // `push rbp` takes one byte, and `mov rbp, rsp` three.
        let prologue = [0x41, 0x0e, 16, 0x86, 2, 0x43, 0x0d, 6];
        let expected = [rule(false, 8, 8, 0), rule(false, 16, 8, 16), rule(true, 16, 8, 16), None];
        assert_eq!([0x1000, 0x1001, 0x1004, 0x1100].map(|address| rule_at(&prologue, address)), expected);
    }

    #[test]
    fn the_outermost_frame_ends_the_stack_and_other_rules_are_refused() {
        assert_eq!(rule_at(&[0x07, 16], 0x1000), rule(false, 8, 0, 0), "the return address is undefined");
        assert_eq!(rule_at(&[0x0f, 2, 0x77, 8], 0x1000), None, "the CFA is an expression");
        assert_eq!(rule_at(&[0x0c, 10, 0], 0x1000), None, "the CFA is in r10");
        assert_eq!(rule_at(&[0x0f, 3, 0x76, 0x68, 6], 0x1000), rule(false, 24, 0, 2), "the CFA is stored at rbp - 24");
    }

    #[test]
    fn packing_loses_nothing() {
        let Rule { from_frame_pointer, frame_offset, return_offset, pointer_offset } =
            Rule::unpack(rule(true, i32::MAX as u32, 8, u16::MAX).unwrap());
        assert_eq!(
            (from_frame_pointer, frame_offset, return_offset, pointer_offset),
            (true, i32::MAX as u32, 8, u16::MAX)
        );
    }
}
