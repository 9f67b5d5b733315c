//! Attaches to a process that has no socket, through its mailbox. `engine::mailbox` is the other side.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::mem::offset_of;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use object::{Object, ObjectSection, ObjectSegment, ReadCache};

use super::error::ControlError;
use super::proc_files::ProcFiles;
use crate::engine::mailbox::{MAGIC, MAX_LIMITS, Mailbox, State, VERSION};
use crate::export::since_epoch;
use crate::sys::{Mapping, socket};
use crate::watch::control::wire::{ATTACH_FOLDERS, attach_name};

/// How long an idle process has to take the request.
const TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(2);

/// The mailbox in another process's memory.
pub(super) struct RemoteMailbox<'a> {
    process: &'a ProcFiles,
    memory: File,
    address: usize,
}

impl<'a> RemoteMailbox<'a> {
    /// Finds the mailbox, and checks that it takes requests. It writes nothing.
    pub(super) fn find(process: &'a ProcFiles) -> io::Result<Self> {
        let pid = process.pid;
        let explain = |error: io::Error| match error.kind() {
            io::ErrorKind::PermissionDenied => ControlError::NoRights(pid),
            _ => ControlError::NoProcess(pid),
        };
        let (maps, program) =
            (fs::read(process.file("maps")).map_err(explain)?, fs::read_link(process.file("exe")).ok());
        let mappings = Vec::from_iter(String::from_utf8_lossy(&maps).lines().filter_map(Mapping::parse));
        let is_code =
            |name: &str| name.starts_with('/') && mappings.iter().any(|it| it.is_executable && it.name == name);
        let (mut addresses, mut why) = (Vec::new(), ControlError::NoLine(pid));
        for Mapping { range, name, .. } in mappings.iter().filter(|it| it.file_offset == 0 && is_code(&it.name)) {
            // The program opens through this link even after a new build has replaced it.
            let is_program = program.as_ref().is_some_and(|it| it.to_string_lossy() == **name);
            match inspect(&if is_program { process.file("exe") } else { process.local(name.as_ref()) }, is_program) {
                Some(Some(offset)) => addresses.push(range.start.wrapping_add(offset)),
                Some(None) => why = ControlError::OlderRelease(pid),
                None => {}
            }
        }
        for address in addresses {
            let memory = File::options().read(true).write(true).open(process.file("mem")).map_err(explain)?;
            let mailbox = Self { process, memory, address };
            match mailbox.refusal() {
                None => return Ok(mailbox),
                Some(ControlError::NoLine(_)) => {}
                Some(refusal) => why = refusal,
            }
        }
        Err(why.into())
    }

    fn refusal(&self) -> Option<ControlError> {
        let (pid, started) = (self.process.pid, Instant::now());
        let state = || self.get(offset_of!(Mailbox, state)).ok();
        if self.get(offset_of!(Mailbox, magic)).ok() != Some(MAGIC) {
            return Some(ControlError::NoLine(pid));
        } else if self.get(offset_of!(Mailbox, version)).ok() != Some(VERSION) {
            return Some(ControlError::OtherRelease);
        }
        while state() == Some(State::Starting as usize) && started.elapsed() < TIMEOUT / 5 {
            std::thread::sleep(POLL);
        }
        let refusals = [
            (State::Open, None),
            (State::NoRecorder, Some(ControlError::NoRecorder(pid))),
            (State::TurnedOff, Some(ControlError::TurnedOff(pid))),
            (State::Privileged, Some(ControlError::Privileged(pid))),
        ];
        let state = state();
        refusals.into_iter().find(|it| Some(it.0 as usize) == state).map_or(Some(ControlError::NoLine(pid)), |it| it.1)
    }

    fn read(&self, address: usize) -> io::Result<usize> {
        let mut bytes = [0; size_of::<usize>()];
        self.memory.read_exact_at(&mut bytes, address as u64).map_err(|_| ControlError::NoProcess(self.process.pid))?;
        Ok(usize::from_ne_bytes(bytes))
    }

    fn write(&self, address: usize, value: usize) -> io::Result<()> {
        let explain = |error: io::Error| match error.kind() {
            io::ErrorKind::WriteZero => ControlError::NoProcess(self.process.pid),
            _ => ControlError::NoRights(self.process.pid),
        };
        Ok(self.memory.write_all_at(&value.to_ne_bytes(), address as u64).map_err(explain)?)
    }

    fn get(&self, field: usize) -> io::Result<usize> {
        self.read(self.address + field)
    }

    fn set(&self, field: usize, value: usize) -> io::Result<()> {
        self.write(self.address + field, value)
    }

    /// Sends each thread's next allocation to the cold path. A thread may undo that meanwhile, so it is repeated.
    fn force_cold_path(&self) -> io::Result<()> {
        let limits = self.get(offset_of!(Mailbox, limits))?;
        for index in 0..MAX_LIMITS {
            match self.read(limits + index * size_of::<usize>())? {
                0 => break,
                limit => self.write(limit, 0)?,
            }
        }
        Ok(())
    }

    /// Asks for a socket, and connects to it.
    pub(super) fn connect(&self) -> io::Result<UnixStream> {
        let (pid, token, started) = (self.process.pid, RandomState::new().hash_one(0) as usize, Instant::now());
        let now = || since_epoch(SystemTime::now()).as_secs() as usize;
        let mut posted: Option<Instant> = None;
        loop {
            if let Some(stream) = posted.and_then(|_| self.try_socket(token)) {
                return Ok(stream);
            }
            let (is_pending, is_ours) =
                (self.get(offset_of!(Mailbox, request))? != 0, self.get(offset_of!(Mailbox, token))? == token);
            match self.get(offset_of!(Mailbox, error))? {
                code @ 1.. if is_ours => {
                    return Err(ControlError::NoThread(pid, io::Error::from_raw_os_error(code as i32)).into());
                }
                _ if started.elapsed() < TIMEOUT => {}
                _ if !is_pending => return Err(ControlError::Unreachable(pid).into()),
                _ => {
                    is_ours.then(|| self.set(offset_of!(Mailbox, request), 0)).transpose()?;
                    return Err(ControlError::Idle(pid, TIMEOUT.as_secs()).into());
                }
            }
            // Another tool may have written over our request, or have been killed and left its own.
            let is_free = !is_pending || self.get(offset_of!(Mailbox, deadline))? < now();
            if is_free && posted.is_none_or(|posted| !is_ours && posted.elapsed() > TIMEOUT / 20) {
                self.set(offset_of!(Mailbox, error), 0)?;
                self.set(offset_of!(Mailbox, token), token)?;
                self.set(offset_of!(Mailbox, deadline), now() + TIMEOUT.as_secs() as usize + 1)?;
                self.set(offset_of!(Mailbox, request), self.process.own_pid as usize)?;
                posted = Some(Instant::now());
            }
            if self.get(offset_of!(Mailbox, request))? != 0 {
                self.force_cold_path()?;
            }
            std::thread::sleep(POLL.max(started.elapsed() / 50));
        }
    }

    fn try_socket(&self, token: usize) -> Option<UnixStream> {
        let (name, root) = (attach_name(token), self.process.file("root"));
        let in_folder = |folder: &str| UnixStream::connect(root.join(&folder[1..]).join(&name)).ok();
        let by_name = || UnixStream::connect_addr(&SocketAddr::from_abstract_name(&name).ok()?).ok();
        let stream = ATTACH_FOLDERS.into_iter().find_map(in_folder).or_else(by_name)?;
        socket::peer(&stream).is_ok_and(|(pid, _)| pid == self.process.pid).then_some(stream)
    }
}

/// `None` for a file without heaptally. Otherwise the mailbox's offset from the file's first mapping, if it has one.
fn inspect(path: &Path, is_program: bool) -> Option<Option<usize>> {
    let cache = ReadCache::new(File::open(path.is_file().then_some(path)?).ok()?);
    let file = object::File::parse(&cache).ok()?;
    let Some(section) = file.section_by_name(".heaptally") else {
        let text = is_program.then(|| file.section_by_name(".rodata")?.data().ok())??;
        return String::from_utf8_lossy(text).contains("HEAPTALLY_SAMPLE").then_some(None);
    };
    let first = file.segments().next()?;
    Some(Some(section.address().wrapping_sub(first.address()).wrapping_add(first.file_range().0) as usize))
}
