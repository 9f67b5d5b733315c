//! Stores and reads the answers about owners. The tool that asked writes them, and not the recorder.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use super::files::{OWNERS_FORMAT, Scan, owners_file_name, owners_file_time};
use super::read::{Recording, read_if_present};
use crate::analysis::least_missed;
use crate::engine::guarded;
use crate::error::in_file;
use crate::export::emit;
use crate::export::json::{Versioned, parse};
use crate::owners::answer::Owners;
use crate::sys;
use crate::text::Outline;

const MAX_ANSWERS: usize = 20;

impl Owners {
    /// Reads a `heaptally-owners` document.
    ///
    /// # Errors
    /// If it is damaged, of another format, or of a later version.
    pub fn from_json(bytes: &[u8]) -> io::Result<Self> {
        guarded(|_| Ok(parse(bytes, OWNERS_FORMAT)?))
    }

    /// Writes a `heaptally-owners` document, on one line.
    ///
    /// # Errors
    /// Those of `writer`.
    pub fn write_json(&self, writer: impl Write) -> io::Result<()> {
        emit(writer, |out, _| Versioned::new(OWNERS_FORMAT, self).write(out))
    }
}

impl Recording {
    /// The files of the answers, with their times, oldest first.
    fn answer_files(&self) -> Vec<(u64, PathBuf)> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let mut files =
            Vec::from_iter(entries.filter_map(|it| Some((owners_file_time(it.file_name().to_str()?)?, it.path()))));
        files.sort();
        files
    }

    /// The stored answers about owners, oldest first.
    pub fn owners(&self) -> impl Iterator<Item = io::Result<Owners>> {
        let files = guarded(|_| self.answer_files()).into_iter();
        files.filter_map(|(_, path)| {
            guarded(|guard| read_if_present(guard, &path, None, &mut Owners::from_json)).transpose()
        })
    }

    /// Stores an answer. Beyond twenty they are thinned out, and the first and the newest stay.
    pub fn add_owners(&self, answer: &Owners) -> io::Result<()> {
        guarded(|_| {
            let path = self.path.join(owners_file_name(answer.unix_ms));
            sys::file::replace_file(&path, false, |out| answer.write_json(out)).map_err(in_file(&self.path))?;
            let files = self.answer_files();
            let surplus = least_missed(&files, |file| file.0).filter(|_| files.len() > MAX_ANSWERS);
            surplus.inspect(|&index| drop(fs::remove_file(&files[index].1)));
            Ok(())
        })
    }

    /// One of its answers in the form of a scan, whose rows are text.
    pub fn scan_of(&self, answer: &Owners) -> Scan {
        let ms = answer.unix_ms.saturating_sub(self.header.started_unix_ms);
        Scan { ms, at_exit: false, is_largest: false, outline: guarded(|_| Outline::of_owners(answer)) }
    }
}
