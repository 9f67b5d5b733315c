//! Reads FlatBuffers tables by slot, checking every offset.
//!
//! The `flatbuffers` crate reads only through `unsafe` generated code, whose
//! verifier also rejects the dangling `inputsPair` that Java writes.

use std::cell::Cell;

use super::error::{Decoded, FrameError};

/// A FlatBuffers buffer, and how many more bytes may be decoded from it. The limit is needed because many offsets
/// can point to one long string.
pub(super) struct Buffer<'a> {
    bytes: &'a [u8],
    allowance: Cell<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    buffer: &'a Buffer<'a>,
    start: usize,
}

pub(super) trait Number: Copy + Default {
    fn read(bytes: &[u8]) -> Option<Self>;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            fn read(bytes: &[u8]) -> Option<Self> {
                bytes.first_chunk().copied().map(Self::from_le_bytes)
            }
        }
    )*};
}
numbers!(i8, u8, i16, u16, i32, u32, i64, f64);

impl<'a> Buffer<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, allowance: Cell::new(bytes.len().saturating_mul(32).saturating_add(1 << 20)) }
    }

    pub(super) fn root(&'a self) -> Decoded<Table<'a>> {
        Ok(Table { buffer: self, start: self.follow(0)? })
    }

    fn number<T: Number>(&self, at: usize) -> Decoded<T> {
        self.bytes.get(at..).and_then(T::read).ok_or(FrameError::BadOffset)
    }

    fn follow(&self, at: usize) -> Decoded<usize> {
        at.checked_add(self.number::<u32>(at)? as usize)
            .filter(|&to| to < self.bytes.len())
            .ok_or(FrameError::BadOffset)
    }

    /// The vector that the offset at `at` points to. An element takes `width` bytes here.
    fn vector<T>(&self, at: usize, width: usize, element: impl Fn(usize) -> Decoded<T>) -> Decoded<Vec<T>> {
        let start = self.follow(at)?;
        let count = self.number::<u32>(start)? as usize;
        if count > (self.bytes.len() - start - 4) / width {
            return Err(FrameError::BadOffset);
        }
        let left = self.allowance.get().checked_sub(count.saturating_mul(size_of::<T>()));
        self.allowance.set(left.ok_or(FrameError::Expands)?);
        (0..count).map(|index| element(start + 4 + index * width)).collect()
    }

    fn string(&self, at: usize) -> Decoded<String> {
        Ok(String::from_utf8_lossy(&self.vector(at, 1, |at| self.number::<u8>(at))?).into_owned())
    }
}

impl Table<'_> {
    /// Calls `read` with the position of a field, if the table has that field.
    fn field<T>(self, slot: usize, read: impl FnOnce(usize) -> Decoded<T>) -> Decoded<Option<T>> {
        let back = i64::from(self.buffer.number::<i32>(self.start)?);
        let slots = usize::try_from(self.start as i64 - back).map_err(|_| FrameError::BadOffset)?;
        if 6 + 2 * slot > self.buffer.number::<u16>(slots)?.into() {
            return Ok(None);
        }
        match self.buffer.number::<u16>(slots + 4 + 2 * slot)? {
            0 => Ok(None),
            offset => read(self.start + usize::from(offset)).map(Some),
        }
    }

    pub(super) fn number<T: Number>(self, slot: usize) -> Decoded<T> {
        self.field(slot, |at| self.buffer.number(at)).map(Option::unwrap_or_default)
    }

    pub(super) fn numbers<T: Number>(self, slot: usize) -> Decoded<Option<Vec<T>>> {
        self.field(slot, |at| self.buffer.vector(at, size_of::<T>(), |at| self.buffer.number(at)))
    }

    pub(super) fn string(self, slot: usize) -> Decoded<Option<String>> {
        self.field(slot, |at| self.buffer.string(at))
    }

    pub(super) fn strings(self, slot: usize) -> Decoded<Vec<String>> {
        self.field(slot, |at| self.buffer.vector(at, 4, |at| self.buffer.string(at))).map(Option::unwrap_or_default)
    }

    pub(super) fn table<T>(self, slot: usize, read: impl FnOnce(Self) -> Decoded<T>) -> Decoded<Option<T>> {
        self.field(slot, |at| read(Self { start: self.buffer.follow(at)?, ..self }))
    }

    pub(super) fn tables<T>(self, slot: usize, read: impl Fn(Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        let element = |at: usize| read(Self { start: self.buffer.follow(at)?, ..self });
        self.field(slot, |at| self.buffer.vector(at, 4, element)).map(Option::unwrap_or_default)
    }
}
