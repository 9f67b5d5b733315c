//! Appends frames, in the order that the format demands.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::codes::info;
use super::error::{Built, WriteError};
use super::frames::{Frames, MAX_CONTENT, MAX_HEADER};
use super::{Content, Graph, Histogram, Stamp, decode, encode};
use crate::engine::{RecursionGuard, guarded};
use crate::error::in_file;

/// Writes a log. Each call locks the file, so several writers and processes can share one.
///
/// The methods that write return the frame's length. A call that is out of
/// order, names no registered name or has values that do not fit together gets
/// an `InvalidInput` error. After any error the file holds what it held before.
#[derive(Debug)]
pub struct LogWriter {
    file: File,
    path: PathBuf,
    /// How far the file has been read or written.
    end: u64,
    has_marker: bool,
    names: HashMap<String, i32>,
    next_index: i32,
}

#[allow(clippy::missing_errors_doc, reason = "the type's page covers them")]
impl LogWriter {
    /// Starts a new log. It is an error if the file exists.
    pub fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::open(path.as_ref(), File::options().create_new(true))
    }

    /// Opens a log to go on with it, with the names that it has, or starts one.
    ///
    /// A last frame that a killed writer left torn is moved to a file whose name has `.torn` added.
    pub fn append(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::open(path.as_ref(), File::options().create(true))
    }

    fn open(path: &Path, options: &mut OpenOptions) -> io::Result<Self> {
        guarded(|_| {
            let file = options.read(true).write(true).open(path).map_err(in_file(path))?;
            let (path, names) = (std::path::absolute(path)?, HashMap::new());
            let mut writer = Self { file, path, end: 0, has_marker: false, names, next_index: 0 };
            writer.locked(|_| Ok(()))?;
            Ok(writer)
        })
    }

    /// Writes a model's structure, before the marker.
    pub fn write_graph(&mut self, graph: &Graph) -> io::Result<u64> {
        self.locked(|log| log.put_static(info::GRAPH, encode::graph(graph)))
    }

    /// Writes how many cores the machine has, before the marker.
    pub fn write_system_info(&mut self, physical_cores: i32) -> io::Result<u64> {
        self.locked(|log| log.put_static(info::SYSTEM, encode::system_info(physical_cores)))
    }

    /// Writes the marker, which ends the static block.
    pub fn start_events(&mut self) -> io::Result<u64> {
        self.locked(|log| log.put_static(info::START_EVENTS, Ok(Vec::new())).inspect(|_| log.has_marker = true))
    }

    /// Whether the log had its marker at this writer's last call.
    pub fn has_started_events(&self) -> bool {
        self.has_marker
    }

    /// Gives `name` an index, after the marker, and returns it. A name that has one keeps it.
    pub fn register_name(&mut self, name: &str) -> io::Result<i32> {
        self.locked(|log| {
            if let Some(index) = log.name_index(name) {
                return Ok(index);
            }
            let index = log.next_index;
            let content = Content::Name { index, name: name.to_owned() };
            log.put_event(-1, &Stamp::now(0, 0), &content)?;
            log.learn(content);
            Ok(index)
        })
    }

    /// The index that `name` had at this writer's last call.
    pub fn name_index(&self, name: &str) -> Option<i32> {
        self.names.get(name).copied()
    }

    /// Writes one number under a registered name.
    pub fn write_scalar(&mut self, name: &str, stamp: &Stamp, value: f64) -> io::Result<u64> {
        self.locked(|log| log.put_named(name, stamp, &Content::Scalar(value.into())))
    }

    /// Writes a histogram under a registered name.
    pub fn write_histogram(&mut self, name: &str, stamp: &Stamp, histogram: &Histogram) -> io::Result<u64> {
        self.locked(|log| log.put_named(name, stamp, &Content::Histogram(histogram.clone())))
    }

    /// Writes an event of any type under a registered name.
    pub fn write_event(&mut self, name: &str, stamp: &Stamp, content: &Content) -> io::Result<u64> {
        self.locked(|log| log.put_named(name, stamp, content))
    }

    fn put_named(&mut self, name: &str, stamp: &Stamp, content: &Content) -> io::Result<u64> {
        match self.name_index(name) {
            _ if content.event_type() == 0 => Err(WriteError::NameAsEvent.into()),
            None if self.has_marker => Err(WriteError::Unregistered(name.to_owned()).into()),
            index => self.put_event(index.unwrap_or(-1), stamp, content),
        }
    }

    fn locked<T>(&mut self, work: impl FnOnce(&mut Self) -> io::Result<T>) -> io::Result<T> {
        guarded(|guard| {
            let result = self.file.lock().and_then(|()| self.catch_up(guard)).and_then(|()| work(self));
            let _ = self.file.unlock();
            result.map_err(in_file(&self.path))
        })
    }

    /// Reads the frames that other writers have added since this writer's last call.
    fn catch_up(&mut self, guard: &RecursionGuard) -> io::Result<()> {
        if self.file.metadata()?.len() == self.end {
            return Ok(());
        }
        let mut frames = Frames::new(guard, self.file.try_clone()?, self.end)?;
        if !self.has_marker {
            self.has_marker = frames.static_block()?.has_marker;
            self.end = frames.end.offset;
        }
        while self.has_marker
            && let Some(event) = frames.next(decode::event)?
        {
            self.learn(event.content);
        }
        self.end = frames.end.offset;
        if frames.end.torn_bytes > 0 {
            // Keep the bytes in another file. A damaged length looks like a torn frame too, and whole frames may
            // follow it.
            let mut kept = File::options().create(true).append(true).open(self.path.with_added_extension("torn"))?;
            self.file.seek(SeekFrom::Start(self.end))?;
            io::copy(&mut self.file, &mut kept)?;
            self.file.set_len(self.end)?;
        }
        Ok(())
    }

    fn learn(&mut self, content: Content) {
        if let Content::Name { index, name } = content {
            self.names.insert(name, index);
            self.next_index = self.next_index.max(index.saturating_add(1));
        }
    }

    fn put_static(&mut self, kind: i8, content: Built<Vec<u8>>) -> io::Result<u64> {
        if self.has_marker {
            return Err(WriteError::AfterMarker.into());
        }
        self.put(&encode::info_header(kind)?, &content?)
    }

    fn put_event(&mut self, name_index: i32, stamp: &Stamp, content: &Content) -> io::Result<u64> {
        if !self.has_marker {
            return Err(WriteError::BeforeMarker.into());
        }
        let header = encode::event_header(content.event_type(), name_index, stamp)?;
        self.put(&header, &encode::content(content)?)
    }

    fn put(&mut self, header: &[u8], content: &[u8]) -> io::Result<u64> {
        if header.len() > MAX_HEADER || content.len() > MAX_CONTENT {
            return Err(WriteError::TooLarge.into());
        }
        let lengths = [header, content].map(|part| (part.len() as u32).to_be_bytes());
        let frame = [lengths.as_flattened(), header, content].concat();
        self.file.seek(SeekFrom::Start(self.end))?;
        self.file.write_all(&frame).inspect_err(|_| drop(self.file.set_len(self.end)))?;
        self.end += frame.len() as u64;
        Ok(frame.len() as u64)
    }
}
