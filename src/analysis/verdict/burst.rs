//! Finds the burst that left an allocator's free pages, and the blocks that pin them.

use super::outcome::Verdict;
use crate::analysis::sites::SiteSums;
use crate::engine::{RecursionGuard, sampler};
use crate::model::{Buffer, Part, Site, Snapshot};

impl Verdict {
    /// Adds the lines behind the free pages, if those are large and do not grow. `peak` gives the snapshot of the peak.
    pub(crate) fn explain_free_pages(
        &mut self,
        guard: &RecursionGuard,
        now: &Snapshot,
        peak: &mut dyn FnMut() -> Option<Snapshot>,
    ) {
        let Some(free) = self.parts.iter_mut().find(|it| it.part == Part::FreePages && it.growth.is_none()) else {
            return;
        };
        let is_enough = |peak: &Snapshot| {
            peak.time < now.time && peak.bytes_in_use.saturating_sub(now.bytes_in_use) > free.bytes / 2
        };
        let Some(peak) = peak().filter(is_enough) else { return };
        let Some(burst) = Site::by_line(peak.diff(now).sites()).into_iter().next() else { return };
        let line = burst.stack.line_key();
        let births = peak.buffers.iter().filter(|it| it.stack.line_key() == line).map(|it| it.born);
        let during = births.clone().min().unwrap_or(0)..=births.max().unwrap_or(0);
        // A large block has its pages to itself.
        let pins = |block: &&Buffer| block.size < sampler::LARGE as u64 && during.contains(&block.born);
        let mut lines = Site::by_line(&SiteSums::of_buffers(guard, now.buffers.iter().filter(pins)).finish());
        // Each block pins a page, whatever its size. The burst's own line is the likeliest to have its blocks among the others.
        crate::model::largest_first(&mut lines, |it| {
            if it.stack.line_key() == line { f64::MAX } else { it.live.blocks.value }
        });
        (free.burst, free.survivors) = (Some(burst), lines.into_iter().next().map(|it| it.part_of(now.bytes_in_use)));
    }
}
