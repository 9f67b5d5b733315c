//! Reads a log frame by frame. A frame is two big-endian lengths, a header and a content.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use super::error::{Decoded, FrameError, ReadError};
use super::{Event, Info, decode};
use crate::engine::{RecursionGuard, guarded};

/// Real headers take under 100 bytes. The format has no magic number, so this limit is what tells a log from
/// another file.
pub(super) const MAX_HEADER: usize = 64 << 10;
pub(super) const MAX_CONTENT: usize = 1 << 30;

/// Where reading stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct End {
    /// The offset after the last whole frame that was read.
    pub offset: u64,
    /// How many bytes of an incomplete frame follow `offset`. Its writer is still at work, or was killed.
    pub torn_bytes: u64,
}

/// The frames before the marker.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StaticBlock {
    /// Those frames, in order.
    pub infos: Vec<Info>,
    /// Whether the marker has been written. If so, events start at `end.offset`.
    pub has_marker: bool,
    /// Where the block ends.
    pub end: End,
}

/// Some frames after the marker.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Events {
    /// Those frames, in order.
    pub events: Vec<Event>,
    /// Where the next read should start. The offset is zero while the log has no marker.
    pub end: End,
}

pub(super) struct Frames<'a, R> {
    guard: &'a RecursionGuard,
    reader: BufReader<R>,
    length: u64,
    pub(super) end: End,
}

impl<'a, R: Read + Seek> Frames<'a, R> {
    /// Reads what the log holds now from `offset`, and not what is added meanwhile.
    pub(super) fn new(guard: &'a RecursionGuard, mut reader: R, offset: u64) -> io::Result<Self> {
        let length = guard.suspend(|| reader.seek(SeekFrom::End(0)))?;
        if offset > length {
            return Err(ReadError::PastEnd(offset, length).into());
        }
        guard.suspend(|| reader.seek(SeekFrom::Start(offset)))?;
        Ok(Self { guard, reader: BufReader::new(reader), length, end: End { offset, torn_bytes: 0 } })
    }

    /// The reader may be the program's own type, so what it allocates counts as the program's.
    fn read_exact(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        self.guard.suspend(|| self.reader.read_exact(bytes))
    }

    /// Decodes the next frame from its offset, header and content. `None` after the last whole one.
    pub(super) fn next<T>(&mut self, decode: impl FnOnce(u64, &[u8], &[u8]) -> Decoded<T>) -> io::Result<Option<T>> {
        let (offset, left) = (self.end.offset, self.length - self.end.offset);
        let damaged = |cause: FrameError| io::Error::from(ReadError::BadFrame(offset, cause));
        let mut lengths = [[0; 4]; 2];
        self.read_exact(&mut lengths.as_flattened_mut()[..left.min(8) as usize])?;
        // If the lengths are cut short, their leading bytes still give a lower bound, since they are big-endian.
        let [header, content] = lengths.map(|length| u32::from_be_bytes(length) as usize);
        if header > MAX_HEADER || (header == 0 && left >= 4) {
            return Err(damaged(FrameError::HeaderLength(header)));
        }
        if content > MAX_CONTENT {
            return Err(damaged(FrameError::ContentLength(content)));
        }
        let size = (8 + header + content) as u64;
        if size > left {
            self.end.torn_bytes = left;
            return Ok(None);
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(header + content)?;
        bytes.resize(header + content, 0);
        self.read_exact(&mut bytes)?;
        let value = decode(offset, &bytes[..header], &bytes[header..]).map_err(damaged)?;
        self.end.offset += size;
        Ok(Some(value))
    }

    pub(super) fn static_block(&mut self) -> io::Result<StaticBlock> {
        let mut infos = Vec::new();
        loop {
            match self.next(|_, header, content| decode::info(header, content))? {
                Some(Some(info)) => infos.push(info),
                last => return Ok(StaticBlock { infos, has_marker: last.is_some(), end: self.end }),
            }
        }
    }
}

/// Reads the frames before the marker.
///
/// # Errors
/// If a whole frame is damaged, and those of `log`. A last frame that is cut short is no error.
pub fn read_static(mut log: impl Read + Seek) -> io::Result<StaticBlock> {
    guarded(|guard| Frames::new(guard, &mut log, 0)?.static_block())
}

/// Reads the events from `offset`: zero for all, or the `end.offset` of an earlier call.
///
/// # Errors
/// As [`read_static`].
pub fn read_events(mut log: impl Read + Seek, offset: u64) -> io::Result<Events> {
    guarded(|guard| {
        let (mut frames, mut events) = (Frames::new(guard, &mut log, offset)?, Vec::new());
        if offset == 0 && !frames.static_block()?.has_marker {
            return Ok(Events { events, end: End { offset: 0, ..frames.end } });
        }
        while let Some(event) = frames.next(decode::event)? {
            events.push(event);
        }
        Ok(Events { events, end: frames.end })
    })
}
