//! How verdicts and suspects print.

use std::collections::HashSet;
use std::fmt;

use super::{ByteChange, Bytes, Count, Elapsed, Holding, Lines, SiteLocation, show};
use crate::analysis::{Growth, Outcome, Suspect, Verdict};
use crate::model::{Part, Resident};

/// How many of its parts a suspect prints.
const MAX_PARTS: usize = 4;
/// How many of the user's frames a suspect prints above its line.
const MAX_CALLERS: usize = 2;

impl fmt::Display for Verdict {
    /// The first line is about the heap. Further ones are about memory outside it, and the limit.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(f, |out, _| {
            let (high, reached) = (Bytes(self.high.0), Elapsed(self.high.1));
            let all_clear = "No line keeps growing: the heap";
            match self.outcome {
                _ if self.is_heap_a_side_effect() => writeln!(out, "The heap hardly grows, but the process does"),
                Outcome::Growing | Outcome::GrewUntilShutdown => self.write_growth(out),
                Outcome::TooEarly => writeln!(out, "Too early to tell whether the heap keeps growing"),
                // An all-clear would mislead above the next line.
                _ if self.outside_heap.is_some() => writeln!(out, "The Rust heap does not grow, but the process does"),
                Outcome::LevelledOff => writeln!(out, "{all_clear} grew to {high} and levelled off after {reached}"),
                Outcome::Freed => writeln!(out, "{all_clear} grew to {high} in {reached}, and that was freed"),
                Outcome::Steady => writeln!(out, "{all_clear} stays within {high}"),
            }
            if let Some(resident) = &self.resident {
                self.write_parts(out, resident);
            } else if let Some(growth) = self.outside_heap {
                let causes = "a leak in C code, threads that pile up, or memory that the allocator holds";
                let rate = Bytes(growth.bytes_per_second as u64);
                writeln!(out, "Resident size grows by {rate}/s outside the Rust heap{}: {causes}", since(growth));
            }
            if let Some((limit, time)) = self.time_to_limit {
                writeln!(out, "At this rate, the limit of {} is reached in {}", Bytes(limit), Elapsed(time));
            }
        })
    }
}

impl Verdict {
    /// Whether the heap's growth has no suspect, and is slight beside that outside it.
    fn is_heap_a_side_effect(&self) -> bool {
        let is_slight = |(heap, outside): (Growth, Growth)| 20.0 * heap.bytes_per_second < outside.bytes_per_second;
        self.suspects.is_empty() && self.heap.zip(self.outside_heap).is_some_and(is_slight)
    }

    fn write_parts(&self, out: &mut Lines, resident: &Resident) {
        // Unless C's blocks are counted too, the first line has said all about the Rust heap.
        for it in self.parts.iter().filter(|it| it.part != Part::RustHeap || resident.counts_c) {
            let (place, bytes) = (it.place(), Bytes(it.bytes));
            match it.growth.map(|growth| (Bytes(growth.bytes_per_second as u64), since(growth))) {
                Some((rate, since)) => writeln!(out, "Resident size grows by {rate}/s in {place}{since}, now {bytes}"),
                None => writeln!(out, "Of the {} resident, {bytes} is in {place}", Bytes(resident.total())),
            }
            if it.part == Part::FreePages && self.parts.iter().any(|other| other.part == Part::ThreadStacks) {
                writeln!(
                    out,
                    "  Each running thread has pages of its own in the allocator, so look at the threads first"
                );
            }
            it.write_advice(out, resident);
        }
        if let Some(bytes) = self.idle_addresses.map(Bytes) {
            writeln!(out, "The allocator holds {bytes} more that is not resident. That takes addresses, and no memory");
        }
    }

    fn write_growth(&self, out: &mut Lines) {
        let lines: HashSet<String> =
            self.suspects.iter().flat_map(Suspect::parts).map(|it| it.stack.line_key()).collect();
        let (count, is_over) = (lines.len() as u64, self.outcome == Outcome::GrewUntilShutdown);
        let (grows, ending) = if is_over { ("grew", " until shutdown") } else { ("grows", "") };
        let heap = self.heap.map(|it| format!("{grows} by {}/s{}", Bytes(it.bytes_per_second as u64), since(it)));
        if count == 0 {
            let cure =
                "no line stands out yet. A longer run helps, and so does `HEAPTALLY_SAMPLE=all` if it is not set";
            return writeln!(out, "The heap {}{ending}: {cure}", heap.unwrap_or_default());
        }
        let (keeps, accounts) =
            if count == 1 { ("keeps", "this line accounts") } else { ("keep", "these lines account") };
        write!(
            out,
            "{} {keeps} growing{}",
            Count(count, "line"),
            if is_over { " until shutdown frees it" } else { "" }
        );
        if let Some((heap, share)) = heap.zip(self.explained_share()) {
            write!(out, ": the heap {heap}, and {accounts} for {:.0}%", 100.0 * share);
        }
        writeln!(out);
    }
}

/// ` since 5s`, or nothing for growth from the start.
fn since(growth: Growth) -> String {
    if growth.since.as_secs() == 0 { String::new() } else { format!(" since {}", Elapsed(growth.since)) }
}

impl fmt::Display for Suspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rate, parts) = (self.bytes_per_second(), self.parts());
        let about = if rate.std_error > 0.0 { "about " } else { "" };
        show(f, |out, _| {
            writeln!(out, "{about}{}/s, now {}", ByteChange(rate.value), Holding(self.site()));
            writeln!(out, "      {}", SiteLocation(self.site()));
            self.site().stack.callers().take(MAX_CALLERS).for_each(|frame| writeln!(out, "      from {frame}"));
            for part in parts.iter().take(if parts.len() > 1 { MAX_PARTS } else { 0 }) {
                writeln!(out, "        {} {}", Holding(part), SiteLocation(part));
            }
            if parts.len() > MAX_PARTS {
                writeln!(out, "        and {}", Count((parts.len() - MAX_PARTS) as u64, "smaller part"));
            }
        })
    }
}
