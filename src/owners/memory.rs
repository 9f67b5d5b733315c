//! Reads a process's memory on demand, through a cache of a fixed size.

use std::io;

const PAGE: usize = 4096;
/// The most pages that one read fetches.
const MAX_AHEAD: usize = 64;
/// Copies have the addresses from here on, where a program has no memory.
const COPIES: usize = usize::MAX - (16 << 20) + 1;

/// Fills a buffer from an address, with zeros for what is not mapped.
pub(crate) type Source<'a> = &'a mut dyn FnMut(usize, &mut [u8]) -> io::Result<()>;

pub(super) struct Memory<'a> {
    source: Source<'a>,
    /// Page `n` has slot `n % held.len()`, and `held` says which page each slot has.
    slots: Vec<u8>,
    held: Vec<usize>,
    copies: Vec<u8>,
    /// The first failure of the source. All memory reads as zeros after it.
    pub(super) error: Option<io::Error>,
}

impl<'a> Memory<'a> {
    pub(super) fn new(source: Source<'a>, cache_bytes: usize) -> Self {
        let count = cache_bytes.div_ceil(PAGE).max(1);
        Self { source, slots: vec![0; count * PAGE], held: vec![usize::MAX; count], copies: Vec::new(), error: None }
    }

    /// The bytes from `address` to the end of its page. There is at least one.
    pub(super) fn rest_of_page(&mut self, address: usize) -> &[u8] {
        if address >= COPIES {
            return self.copies.get(address - COPIES..).filter(|rest| !rest.is_empty()).unwrap_or(&[0; 8]);
        }
        let (page, slot) = (address / PAGE, address / PAGE % self.held.len());
        if self.held[slot] != page {
            self.fetch(page, slot);
        }
        &self.slots[slot * PAGE + address % PAGE..(slot + 1) * PAGE]
    }

    /// Reads as far ahead as the pages just before were read, so a pass over the heap takes few round trips.
    #[cold]
    fn fetch(&mut self, page: usize, slot: usize) {
        let behind = (1..=slot.min(MAX_AHEAD)).take_while(|&back| self.held[slot - back] == page - back).count();
        let ahead =
            (slot..self.held.len()).zip(page..).take(behind.max(1)).take_while(|it| self.held[it.0] != it.1).count();
        let bytes = &mut self.slots[slot * PAGE..(slot + ahead) * PAGE];
        self.error = self.error.take().or_else(|| (self.source)(page * PAGE, bytes).err());
        if self.error.is_some() {
            bytes.fill(0);
        }
        self.held[slot..slot + ahead].iter_mut().zip(page..).for_each(|(held, page)| *held = page);
    }

    pub(super) fn bytes(&mut self, address: usize, len: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let rest = self.rest_of_page(address.wrapping_add(bytes.len()));
            bytes.extend(&rest[..rest.len().min(len - bytes.len())]);
        }
        bytes
    }

    /// An unsigned number of up to eight bytes.
    pub(super) fn number(&mut self, address: usize, size: usize) -> u64 {
        let (size, mut bytes) = (size.min(8), [0; 8]);
        let place = if cfg!(target_endian = "big") { 8 - size..8 } else { 0..size };
        match self.rest_of_page(address).get(..size) {
            Some(whole) => bytes[place].copy_from_slice(whole),
            None => bytes[place].copy_from_slice(&self.bytes(address, size)),
        }
        u64::from_ne_bytes(bytes)
    }

    pub(super) fn word(&mut self, address: usize) -> usize {
        match self.rest_of_page(address).first_chunk() {
            Some(&bytes) => usize::from_ne_bytes(bytes),
            None => self.number(address, size_of::<usize>()) as usize,
        }
    }

    /// Gives some bytes an address, so that they can be read like a value of the program's.
    pub(super) fn add_copy(&mut self, bytes: &[u8]) -> Option<usize> {
        // A value's last pieces may be missing, and must not be taken from the next copy.
        const GAP: usize = 256;
        let start = self.copies.len();
        COPIES.checked_add(start + bytes.len() + GAP).filter(|_| bytes.iter().any(|&byte| byte != 0))?;
        self.copies.extend(bytes);
        self.copies.resize((start + bytes.len() + GAP).next_multiple_of(8), 0);
        Some(COPIES + start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_read_gives_the_sources_bytes_and_a_pass_takes_few_reads() {
        let (byte_at, mut reads) = (|address: usize| (address % 251) as u8, 0);
        let source = &mut |address: usize, bytes: &mut [u8]| {
            reads += 1;
            bytes.iter_mut().zip(address..).for_each(|(byte, address)| *byte = byte_at(address));
            Ok(())
        };
        let (mut memory, mut random) = (Memory::new(source, 300 * PAGE), fastrand::Rng::with_seed(1));
        (0..1000).for_each(|page| _ = memory.word(page * PAGE));
        for _ in 0..100 {
            let address = random.usize(1..1000) * PAGE - random.usize(..12);
            assert_eq!(memory.word(address).to_ne_bytes(), std::array::from_fn(|at| byte_at(address + at)));
        }
        let copy = memory.add_copy(&7_usize.to_ne_bytes()).unwrap();
        assert_eq!([memory.word(copy), memory.word(copy + 8), memory.word(usize::MAX)], [7, 0, 0]);
        assert!(reads < 250, "{reads}");
    }
}
