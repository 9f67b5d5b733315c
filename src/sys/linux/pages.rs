//! Linux: which of the process's pages are resident, and what is in them. Allocates.
//!
//! `/proc/self/smaps` would tell too, but it cannot split a mapping, and the kernel holds a lock for a whole mapping
//! while it counts. For `pagemap`, it holds the lock for 2 MiB at a time.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::memory::{page_size, page_states};
use crate::sys::PageCount;

const ENTRY: usize = 8;
/// The bits of an entry's last byte.
const PRESENT: u8 = 0x80;
const OF_FILE: u8 = 0x20;
const EXCLUSIVE: u8 = 0x01;
/// How many entries are read at once.
const WINDOW: usize = 4096;
/// Of a range with more windows than this, only so many are read.
const MAX_WINDOWS: usize = 1024;

pub(crate) struct Pages {
    /// `None` if it cannot be opened, as after the process has changed its user.
    pagemap: Option<File>,
    memory: Option<File>,
    page: usize,
    /// The entries of the pages from number `first` on.
    entries: Vec<u8>,
    first: usize,
}

impl Pages {
    pub(crate) fn open() -> Option<Self> {
        let [pagemap, memory] =
            ["/proc/thread-self/pagemap", "/proc/thread-self/mem"].map(|path| File::open(path).ok());
        // Common seccomp filters end a process that calls `mincore`.
        let can_count = pagemap.is_some() || !status().contains("\nSeccomp:\t2");
        can_count.then(|| Self { pagemap, memory, page: page_size(), entries: Vec::new(), first: 0 })
    }

    pub(crate) fn has_pagemap(&self) -> bool {
        self.pagemap.is_some()
    }

    pub(crate) fn page_size(&self) -> usize {
        self.page
    }

    /// Counts the resident bytes of `range`. `mapping_end` says how far to read ahead, for the ranges that follow.
    pub(crate) fn count(&mut self, range: Range<usize>, mapping_end: usize) -> PageCount {
        let (window, mut sum) = (WINDOW * self.page, PageCount::default());
        let stride = range.len().div_ceil(MAX_WINDOWS.saturating_mul(window)).max(1);
        for start in range.clone().step_by(stride * window) {
            let (mut at, end) = (start, range.end.min(start.saturating_add(window)));
            while at < end {
                let (state, pages) =
                    self.run_at(at / self.page, (end - at).div_ceil(self.page), mapping_end.div_ceil(self.page));
                let next = end.min((at / self.page + pages) * self.page);
                let bytes = ((next - at) * stride) as u64;
                match (state & PRESENT != 0, state & EXCLUSIVE != 0) {
                    (true, true) => sum.exclusive += bytes,
                    (true, false) => sum.shared += bytes,
                    _ => {}
                }
                sum.anonymous += if state & (PRESENT | OF_FILE) == PRESENT { bytes } else { 0 };
                at = next;
            }
        }
        sum
    }

    /// The state of the page with this number, and for how many pages it holds. It looks at `pages` or more, before `limit`.
    fn run_at(&mut self, number: usize, pages: usize, limit: usize) -> (u8, usize) {
        if !(self.first..self.first + self.entries.len() / ENTRY).contains(&number) {
            self.load(number, (limit - number).min(WINDOW));
        }
        let rest = &self.entries[(number - self.first) * ENTRY..];
        let state = |entry: &[u8]| entry[if cfg!(target_endian = "big") { 0 } else { ENTRY - 1 }];
        // Where no page is resident, the entries are equal, which one comparison of bytes finds.
        let is_even = rest[ENTRY..] == rest[..rest.len() - ENTRY];
        let run = rest.chunks_exact(ENTRY).take(pages).take_while(|entry| state(entry) == state(rest));
        (state(rest), if is_even { rest.len() / ENTRY } else { run.count() })
    }

    fn load(&mut self, first: usize, pages: usize) {
        self.first = first;
        self.entries.clear();
        match &self.pagemap {
            Some(pagemap) => {
                self.entries.resize(pages * ENTRY, 0);
                let _ = pagemap.read_exact_at(&mut self.entries, (first * ENTRY) as u64);
            }
            // For a file, this tells the pages that are in the kernel's cache, which may be more than are mapped.
            None => self
                .entries
                .extend(page_states(first * self.page, pages).iter().flat_map(|it| [it << 7 | OF_FILE; ENTRY])),
        }
    }

    /// Copies the memory at `address`, and returns whether all of it was there. Reading a page makes it resident.
    pub(crate) fn read(&self, address: usize, bytes: &mut [u8]) -> bool {
        self.memory.as_ref().is_some_and(|file| file.read_exact_at(bytes, address as u64).is_ok())
    }
}

fn status() -> String {
    String::from_utf8_lossy(&fs::read("/proc/thread-self/status").unwrap_or_default()).into_owned()
}

/// Whether the kernel gives huge pages to this process's mappings. `is_asked` says whether their owner asks for them.
pub(crate) fn gives_huge_pages(is_asked: bool) -> bool {
    let setting = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();
    (setting.contains("[always]") || is_asked && setting.contains("[madvise]"))
        && !status().contains("\nTHP_enabled:\t0")
}
