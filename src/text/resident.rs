//! How the parts of resident memory print, and what to do about each.

use std::fmt;

use super::{Bytes, Count, Escaped, Holding, Lines, SiteLocation, show};
use crate::analysis::PartVerdict;
use crate::model::{Member, Part, Resident, largest_first};

/// How many members of a part are listed, and the least share of the resident size that one must have.
const MAX_MEMBERS: usize = 3;
const MIN_SHARE: u64 = 100;

impl fmt::Display for Resident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_full = f.alternate();
        show(f, |out, _| {
            let is_listed = |bytes: u64| bytes > 0 && (in_full || bytes >= self.total() / MIN_SHARE);
            let mut parts = Vec::from_iter(Part::ALL.iter().copied().filter(|&part| is_listed(self.bytes(part))));
            largest_first(&mut parts, |&part| self.bytes(part) as f64);
            write!(out, "{} resident{}", Bytes(self.total()), if in_full { "\n" } else { ":" });
            for (index, part) in parts.into_iter().enumerate() {
                let is_guess = self.is_split_guessed && matches!(part, Part::CHeap | Part::FreePages);
                let size = format!("{}{}", if is_guess { "~" } else { "" }, Bytes(self.bytes(part)));
                if !in_full {
                    write!(out, "{} {} {size}", if index == 0 { "" } else { "," }, part.name());
                    continue;
                }
                writeln!(out, "  {size:>10}  {}", part.name());
                for member in self.members(part).take(MAX_MEMBERS).filter(|it| it.bytes >= self.total() / MIN_SHARE) {
                    writeln!(out, "      {:>10}  {}", Bytes(member.bytes).to_string(), MemberName(part, member));
                }
            }
        })
    }
}

/// What a member of a part is: `12 threads named "worker", 10 ended`, or a path.
pub struct MemberName<'a>(pub Part, pub &'a Member);

impl fmt::Display for MemberName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Member { name, count, ended, .. } = self.1;
        match self.0 {
            Part::ThreadStacks if name.is_empty() => write!(f, "{} of no known thread", Count(*count, "stack")),
            Part::ThreadStacks if name.starts_with('(') => write!(f, "{} {}", Count(*count, "stack"), Escaped(name)),
            Part::ThreadStacks => {
                write!(f, "{} named \"{}\"", Count(*count, "thread"), Escaped(name))?;
                if *ended > 0 { write!(f, ", of which {ended} ended") } else { Ok(()) }
            }
            Part::MappedFiles | Part::AnonymousMappings if *count > 1 => {
                write!(f, "{} in {}", Escaped(name), Count(*count, "mapping"))
            }
            _ => Escaped(name).fmt(f),
        }
    }
}

impl PartVerdict {
    /// The part's name as it follows "in".
    pub(super) fn place(&self) -> String {
        let article = if matches!(self.part, Part::RustHeap | Part::CHeap | Part::FreePages) { "the " } else { "" };
        format!("{article}{}", self.part.name())
    }

    /// Writes what is behind the part and what to do next, in indented lines.
    pub(super) fn write_advice(&self, out: &mut Lines, resident: &Resident) {
        let advice = match (self.part, &self.member) {
            (Part::RustHeap, _) => return,
            (Part::CHeap, _) if resident.counts_c => return,
            (Part::CHeap, _) if resident.is_split_guessed => {
                "That is C's blocks, or free pages that glibc keeps. `heaptally::install!(malloc);` tells which, and names the lines"
            }
            (Part::CHeap, _) => "To see which lines allocate it, write `heaptally::install!(malloc);`",
            (Part::FreePages, _) => return self.write_free_pages(out, resident),
            (Part::ThreadStacks, Some(member)) if 2 * member.ended > member.count => {
                "A thread that has ended keeps its stack until it is joined. Join it, or drop its `JoinHandle`"
            }
            (Part::ThreadStacks, Some(member)) if member.name.is_empty() => {
                "They may be of fibers, or of threads that C code never joined. Under `install!(malloc)` and \
                 `HEAPTALLY_SAMPLE=all`, the line that starts such threads is a suspect"
            }
            (Part::ThreadStacks, _) => "Bound the number of threads, or move large arrays off their stacks",
            (Part::AnonymousMappings, _) => {
                "That is a large static, or code that calls `mmap` itself. `strace -k -e mmap,mremap` shows which code"
            }
            (Part::MappedFiles, Some(member)) if member.is_memory_only => {
                "These pages exist only in memory, so the kernel cannot drop them. Unmap and close what the program is done with"
            }
            (Part::MappedFiles, _) => {
                "The kernel can drop these pages when memory is short, unless the file is on a tmpfs"
            }
            (Part::Code, _) => "The kernel can drop most of these pages, and processes share them",
            (Part::Heaptally, _) => {
                "Tracking every block, or keeping snapshots, takes this. Sample less with `HEAPTALLY_SAMPLE`"
            }
        };
        self.member.as_ref().inspect(|it| writeln!(out, "  {}: {}", MemberName(self.part, it), Bytes(it.bytes)));
        writeln!(out, "  {advice}");
    }

    fn write_free_pages(&self, out: &mut Lines, resident: &Resident) {
        let pinned_cure = "Copy them out and free them all, or allocate them apart from the burst";
        if let Some(burst) = &self.burst {
            writeln!(out, "  They are left from a burst of {} {}", Holding(burst), SiteLocation(burst));
        }
        match &self.survivors {
            Some(site) => {
                writeln!(out, "  Its survivors pin them: {} {}. {pinned_cure}", Holding(site), SiteLocation(site))
            }
            None if self.burst.is_some() => {
                writeln!(
                    out,
                    "  If a few of its blocks are still live, they pin the pages. `HEAPTALLY_SAMPLE=all` finds those"
                );
            }
            None => {}
        }
        let setting = match self.member.as_ref().map(|member| &*member.name) {
            Some("mimalloc") => {
                "mimalloc returns a page some seconds after all of its blocks are free, or at once with `MIMALLOC_PURGE_DELAY=0`"
            }
            Some("glibc") => {
                "glibc returns free pages when `malloc_trim(0)` is called, and keeps fewer with `MALLOC_ARENA_MAX=2`"
            }
            _ => "The allocator may have a setting that returns free pages sooner, such as jemalloc's `dirty_decay_ms`",
        };
        if resident.has_huge_pages {
            let is_mimalloc = self.member.as_ref().is_some_and(|member| member.name == "mimalloc");
            let switch = if is_mimalloc { "`MIMALLOC_ALLOW_THP=0`" } else { "`prctl(PR_SET_THP_DISABLE)`" };
            writeln!(out, "  Huge pages are on, so one live block can keep 2 MiB resident. {switch} turns them off");
        }
        writeln!(out, "  {setting}");
        if resident.is_split_guessed {
            writeln!(out, "  Some of this may be C's blocks, which `heaptally::install!(malloc);` tells apart");
        }
    }
}
