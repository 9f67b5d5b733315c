//! What a scan found, as rows of text. It is what is printed, and what a recording stores.

#![allow(missing_docs, reason = "public only to the `heaptally` command")]

use super::{Chain, Lost, Owner, Retainers, Size};
use crate::snapshot::text::{Blocks, Bytes, Count, Holding, Lines, Plain, Where};

const CAVEAT: &str = "any word that points into a block counts as a reference: a stale or chance one can give a false \
                      owner, and a pointer that is disguised, or held only by C or the kernel, a false loss";

#[derive(Clone, Debug)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
pub struct Outline {
    /// Owners, lost memory, and memory whose owner is not known. An empty one is left out.
    pub sections: Vec<Row>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
pub struct Row {
    pub text: String,
    pub bytes: u64,
    pub blocks: u64,
    /// The line that allocated the most of it, if the rows below do not say.
    pub mostly: Option<String>,
    pub children: Vec<Row>,
}

fn row(text: impl Into<String>, Size { bytes, blocks }: Size, children: Vec<Row>) -> Row {
    Row { text: text.into(), bytes, blocks, mostly: None, children }
}

/// Deeper rows than this are not kept.
const DEEPEST: usize = 24;

fn owner_row(owner: &Owner, depth: usize) -> Row {
    let children = owner.children.iter().filter(|_| depth < DEEPEST).map(|child| owner_row(child, depth + 1)).collect();
    let mostly = owner.sites.first().filter(|_| depth == 0 && owner.children.iter().any(|it| !it.children.is_empty()));
    let mostly = mostly.map(|site| format!("{} {}", Holding { site, signed: false }, Where(site)));
    Row { mostly, ..row(owner.chain.to_string(), owner.size, children) }
}

fn lost_row(lost: &Lost) -> Row {
    const MOST_LINES: usize = 8;
    let lines: Vec<String> = lost.holders.iter().take(MOST_LINES).map(ToString::to_string).collect();
    let more = if lost.holders.len() > MOST_LINES { ", ..." } else { "" };
    let text = match lost.is_cycle {
        true => format!("cycle of {}{more}", lines.join(", ")),
        false => format!("forgotten {}", Chain(lost.holders.clone())),
    };
    row(text, lost.size, Vec::new())
}

impl Retainers {
    /// Use it inside `own`.
    pub(crate) fn outline(&self) -> Outline {
        let (found, mut lost) = (&self.0, self.0.forgotten);
        lost += found.in_cycles;
        let held = Size {
            bytes: found.total.bytes - lost.bytes - found.unknown_size.bytes,
            blocks: found.total.blocks - lost.blocks - found.unknown_size.blocks,
        };
        let rows = |owners: &[Owner]| owners.iter().map(|owner| owner_row(owner, 0)).collect();
        let mut sections = vec![
            row("held", held, rows(&found.owners)),
            row("lost", lost, found.lost.iter().map(lost_row).collect()),
            row("owner unknown", found.unknown_size, rows(&found.unknown)),
        ];
        sections.retain(|section| section.blocks > 0 || section.text == "held");
        Outline { sections, notes: found.doubts.iter().cloned().chain([CAVEAT.to_owned()]).collect() }
    }
}

impl Outline {
    /// Writes `most` rows of each section, and under each the few that matter.
    pub fn write(&self, out: &mut Lines, most: usize) {
        for section in &self.sections {
            out.line(format_args!("{}: {} in {}", Plain(&section.text), Bytes(section.bytes), Blocks(section.blocks)));
            let shown = section.children.iter().take(most).take_while(|row| row.bytes >= section.bytes / 1000);
            let hidden = section.children.len() - shown.map(|row| row.write(out, 1, row.bytes / 20)).count();
            if hidden > 0 {
                out.line(format_args!("  and {}", Count(hidden as u64, "smaller one")));
            }
        }
        self.notes.iter().for_each(|note| out.line(format_args!("note: {}", Plain(note))));
    }
}

impl Row {
    fn write(&self, out: &mut Lines, depth: usize, least_bytes: u64) {
        const MOST_CHILDREN: usize = 4;
        const DEEPEST_PRINTED: usize = 4;
        let indent = "  ".repeat(depth);
        out.line(format_args!("{indent}{} in {}  {}", Bytes(self.bytes), Blocks(self.blocks), Plain(&self.text)));
        let children = self.children.iter().take(if depth < DEEPEST_PRINTED { MOST_CHILDREN } else { 0 });
        children.filter(|row| row.bytes >= least_bytes).for_each(|row| row.write(out, depth + 1, least_bytes));
        if let Some(mostly) = &self.mostly {
            out.line(format_args!("{indent}  largest part: {}", Plain(mostly)));
        }
    }
}
