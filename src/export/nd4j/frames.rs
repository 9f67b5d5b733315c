//! Reads a log frame by frame. A frame is two big-endian lengths, a header and a content.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use super::{Event, Info, decode};
use crate::engine::own;
use crate::export::invalid;

/// Real headers take under 100 bytes. With no magic number, this is what tells a log from another file.
pub(super) const MOST_HEADER: usize = 64 << 10;
pub(super) const MOST_CONTENT: usize = 1 << 30;

/// Where reading stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct End {
    /// The offset after the last whole frame that was read.
    pub offset: u64,
    /// The bytes there of a frame that is not whole: its writer is at work, or was killed.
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
    /// Where to go on from. It is zero while the log has no marker.
    pub end: End,
}

pub(super) struct Frames<R> {
    reader: BufReader<R>,
    length: u64,
    pub(super) end: End,
}

impl<R: Read + Seek> Frames<R> {
    /// Reads what the log holds now from `offset`, and not what is added meanwhile.
    pub(super) fn new(mut reader: R, offset: u64) -> io::Result<Self> {
        let length = reader.seek(SeekFrom::End(0))?;
        if offset > length {
            return Err(invalid(format_args!("offset {offset} is past the end of the log, at {length}")));
        }
        reader.seek(SeekFrom::Start(offset))?;
        Ok(Self { reader: BufReader::new(reader), length, end: End { offset, torn_bytes: 0 } })
    }

    /// Decodes the next frame from its offset, header and content. `None` after the last whole one.
    pub(super) fn next<T>(&mut self, decode: impl FnOnce(u64, &[u8], &[u8]) -> io::Result<T>) -> io::Result<Option<T>> {
        let (offset, left) = (self.end.offset, self.length - self.end.offset);
        let damaged =
            |cause: &dyn std::fmt::Display| invalid(format_args!("no valid ND4J frame at offset {offset}: {cause}"));
        let mut lengths = [[0; 4]; 2];
        self.reader.read_exact(&mut lengths.as_flattened_mut()[..left.min(8) as usize])?;
        // The bytes that are there already say how long the frame is at least.
        let [header, content] = lengths.map(|length| u32::from_be_bytes(length) as usize);
        if header > MOST_HEADER || (header == 0 && left >= 4) {
            return Err(damaged(&format_args!("its header's length is {header} bytes")));
        }
        if content > MOST_CONTENT {
            return Err(damaged(&format_args!("its content's length is {content} bytes, and the limit is 1 GiB")));
        }
        let size = (8 + header + content) as u64;
        if size > left {
            self.end.torn_bytes = left;
            return Ok(None);
        }
        let mut bytes = Vec::new();
        own(|| bytes.try_reserve_exact(header + content))?;
        bytes.resize(header + content, 0);
        self.reader.read_exact(&mut bytes)?;
        let value = own(|| decode(offset, &bytes[..header], &bytes[header..])).map_err(|error| damaged(&error))?;
        self.end.offset += size;
        Ok(Some(value))
    }

    pub(super) fn static_block(&mut self) -> io::Result<StaticBlock> {
        let mut infos = Vec::new();
        loop {
            match self.next(|_, header, content| decode::info(header, content))? {
                Some(Some(info)) => own(|| infos.push(info)),
                last => return Ok(StaticBlock { infos, has_marker: last.is_some(), end: self.end }),
            }
        }
    }
}

/// Reads the frames before the marker.
///
/// # Errors
/// If a whole frame is damaged, and those of `log`. A last frame that is cut short is no error.
pub fn read_static(log: impl Read + Seek) -> io::Result<StaticBlock> {
    Frames::new(log, 0)?.static_block()
}

/// Reads the events from `offset`: zero for all, or the `end.offset` of an earlier call.
///
/// # Errors
/// As [`read_static`].
pub fn read_events(log: impl Read + Seek, offset: u64) -> io::Result<Events> {
    let (mut frames, mut events) = (Frames::new(log, offset)?, Vec::new());
    if offset == 0 && !frames.static_block()?.has_marker {
        return Ok(Events { events, end: End { offset: 0, ..frames.end } });
    }
    while let Some(event) = frames.next(decode::event)? {
        own(|| events.push(event));
    }
    Ok(Events { events, end: frames.end })
}
