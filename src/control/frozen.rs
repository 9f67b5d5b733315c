//! Reads from a process's frozen copy. `sys::child` is the other side.

use std::fs::File;
use std::io::{self, BufReader, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::error::ControlError;
use crate::model::Snapshot;
use crate::owners::{Blocks, Frozen, Moment, Places};
use crate::symbols::SymbolStore;
use crate::watch::control::wire::{self, DONE, NO_CHILD, Request};

const MAX_REPLY_BYTES: u64 = 4 << 30;
const MAX_BLOCKS: usize = 1 << 31;

fn broken(cause: io::Error) -> io::Error {
    if cause.kind() == io::ErrorKind::WouldBlock { ControlError::Silent } else { ControlError::Broken(cause) }.into()
}

fn garbled() -> io::Error {
    broken(io::ErrorKind::InvalidData.into())
}

pub(super) fn reply(stream: &UnixStream) -> io::Result<Vec<u8>> {
    match wire::receive(|| Ok(stream), MAX_REPLY_BYTES).map_err(broken)? {
        (DONE, body) => Ok(body),
        (_, why) => Err(ControlError::Refused(String::from_utf8_lossy(&why).into_owned()).into()),
    }
}

pub(super) fn ask(stream: &UnixStream, request: Request, argument: &[u8]) -> io::Result<Vec<u8>> {
    wire::send(stream, request as u8, argument).map_err(broken)?;
    reply(stream)
}

pub(super) fn parse_places(lines: &[u8]) -> io::Result<Places> {
    Places::from_lines(&String::from_utf8_lossy(lines)).ok_or_else(garbled)
}

pub(super) struct Copy<'a> {
    pub(super) stream: &'a UnixStream,
    pub(super) symbols: &'a mut SymbolStore,
    pub(super) is_forced: bool,
    /// The copy's `/proc/PID/mem`, if the copy has sent it.
    pub(super) memory: Option<File>,
}

fn word(reader: &mut dyn Read) -> io::Result<usize> {
    let mut bytes = [0; size_of::<usize>()];
    reader.read_exact(&mut bytes).map(|()| usize::from_ne_bytes(bytes)).map_err(broken)
}

impl Copy<'_> {
    /// Reads the copy's first word, and keeps the file that comes with it.
    fn first_word(&mut self) -> io::Result<usize> {
        let (mut byte, mut space) = ([0], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let receive = || recvmsg(self.stream, &mut [IoSliceMut::new(&mut byte)], &mut control, RecvFlags::CMSG_CLOEXEC);
        let len = rustix::io::retry_on_intr(receive).map_err(|error| broken(error.into()))?.bytes;
        if let Some(RecvAncillaryMessage::ScmRights(mut files)) = control.drain().next() {
            self.memory = files.next().map(File::from);
        }
        word(&mut byte[..len].chain(self.stream))
    }

    fn request(&mut self, address: usize, len: usize) -> io::Result<()> {
        self.stream.write_all([address.to_ne_bytes(), len.to_ne_bytes()].as_flattened()).map_err(broken)
    }

    fn blocks(&mut self) -> io::Result<Blocks> {
        // Nothing follows the runs until we ask, so the buffer takes no more than them.
        let mut reader = BufReader::with_capacity(64 << 10, self.stream);
        let count = word(&mut reader)?;
        let mut runs: Vec<[usize; 3]> = (0..count)
            .map(|_| Ok([word(&mut reader)?, word(&mut reader)?, word(&mut reader)?]))
            .collect::<io::Result<_>>()?;
        runs.sort_unstable();
        // An allocator whose own records are garbled can list nonsense.
        let mut end = 0;
        runs.retain(|&[first, size, blocks]| {
            let last = size
                .checked_mul(blocks)
                .and_then(|len| first.checked_add(len))
                .filter(|_| first >= end && size > 0 && size as u64 <= 1 << 44);
            last.inspect(|&last| end = last).is_some()
        });
        let total = runs
            .iter()
            .try_fold(0_usize, |sum, run| sum.checked_add(run[2]).filter(|&sum| sum < MAX_BLOCKS))
            .ok_or_else(garbled)?;
        let (mut starts, mut sizes) = (Vec::with_capacity(total), Vec::with_capacity(total));
        for [first, size, blocks] in runs {
            starts.extend((0..blocks).map(|index| first + index * size));
            sizes.resize(starts.len(), size);
        }
        Ok(Blocks::new(starts, sizes))
    }
}

impl Frozen for Copy<'_> {
    fn freeze(&mut self) -> io::Result<Moment> {
        let snapshot = ask(self.stream, Request::Freeze, if self.is_forced { b"force" } else { b"" })?;
        let places = parse_places(&reply(self.stream)?)?;
        let is_whole = match self.first_word()? {
            NO_CHILD => return Err(reply(self.stream).err().unwrap_or_else(garbled)),
            other => other == 1,
        };
        let blocks = self.blocks()?;
        Ok(Moment { snapshot: Snapshot::from_json_with(&snapshot, self.symbols)?, places, blocks, is_whole })
    }

    fn read(&mut self, address: usize, bytes: &mut [u8]) -> io::Result<()> {
        // The file cannot read across a hole, where the copy sends zeros.
        if self.memory.as_ref().is_some_and(|file| file.read_exact_at(bytes, address as u64).is_ok()) {
            return Ok(());
        }
        self.request(address, bytes.len())?;
        self.stream.read_exact(bytes).map_err(broken)
    }

    fn release(&mut self) -> io::Result<Duration> {
        self.request(0, 0)?;
        Ok(Duration::from_nanos(u64::from_ne_bytes(reply(self.stream)?.try_into().map_err(|_| garbled())?)))
    }
}
