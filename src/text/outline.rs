//! Who holds memory, as rows of text. `Retainers` and `Owners` print such rows, and a recording stores a scan's.

use std::fmt;

use super::{Bytes, Count, Escaped, Holding, Lines, SiteLocation, show};
use crate::engine::Amount;
use crate::model::Site;
use crate::owners::{Chain, Doubt, Holder, Lost, Owner, Retainers};
use crate::symbols::Frame;

const CAVEAT: &str = "any word that points into a block counts as a reference: a stale or chance one can give a false \
                      owner, and a pointer that is disguised, or held only by C or the kernel, a false loss";

#[derive(Clone, Debug)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Outline {
    /// Owners, lost memory, and memory whose owner is not known. An empty one is left out.
    pub(super) sections: Vec<Row>,
    pub(super) notes: Vec<String>,
}

#[derive(Clone, Debug)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Row {
    pub(super) text: String,
    pub(super) bytes: u64,
    pub(super) blocks: u64,
    /// The line that allocated the most of it, if the rows below do not say.
    pub(super) mostly: Option<String>,
    pub(super) children: Vec<Row>,
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub(super) remarks: Vec<String>,
    /// The lines that allocated it, largest first, as `FILE:LINE`.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Vec::is_empty"))]
    #[cfg_attr(not(feature = "json"), allow(dead_code))]
    pub(super) places: Vec<String>,
    /// What it has in common with other rows: a type without its arguments, or a task's function.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    #[cfg_attr(not(feature = "json"), allow(dead_code))]
    pub(super) group: Option<String>,
    /// Whether it is printed however small it is.
    #[cfg_attr(feature = "json", serde(skip))]
    pub(super) stands_out: bool,
}

fn row(text: impl Into<String>, Amount { bytes, blocks }: Amount, children: Vec<Row>) -> Row {
    Row::new(text, bytes.value as u64, blocks.value as u64, children)
}

/// Deeper rows than this are not kept.
const MAX_DEPTH: usize = 24;

/// How many lines a row names.
pub(super) const MAX_PLACES: usize = 8;

fn places<'a>(frames: impl Iterator<Item = &'a Frame>) -> Vec<String> {
    frames.filter_map(|it| Some(format!("{}:{}", it.short_file()?, it.line()?))).take(MAX_PLACES).collect()
}

fn owner_row(owner: &Owner, depth: usize) -> Row {
    let children =
        owner.children().iter().filter(|_| depth < MAX_DEPTH).map(|child| owner_row(child, depth + 1)).collect();
    let mostly =
        owner.sites().first().filter(|_| depth == 0 && owner.children().iter().any(|it| !it.children().is_empty()));
    let mostly = mostly.map(|site| format!("{} {}", Holding(site), SiteLocation(site)));
    let places = places(owner.sites().iter().filter_map(Site::headline));
    Row { mostly, places, ..row(owner.chain().to_string(), owner.size, children) }
}

fn lost_row(lost: &Lost) -> Row {
    const MAX_LINES: usize = 8;
    let lines: Vec<String> = lost.holders().iter().take(MAX_LINES).map(ToString::to_string).collect();
    let more = if lost.holders().len() > MAX_LINES { ", ..." } else { "" };
    let text = match lost.is_cycle() {
        true => format!("cycle of {}{more}", lines.join(", ")),
        false => format!("forgotten {}", lines.concat()),
    };
    Row { places: places(lost.holders().iter().filter_map(Holder::location)), ..row(text, lost.size, Vec::new()) }
}

fn note(doubt: &Doubt) -> String {
    match *doubt {
        Doubt::TrackingBeganLate => {
            "tracking began late, so older blocks were not scanned; HEAPTALLY_RETAINERS=1 tracks from the start".into()
        }
        Doubt::ThreadsRan => "other threads ran during the scan, and may have moved pointers".into(),
        Doubt::BlocksDropped => "heaptally had no memory to track some blocks".into(),
        Doubt::NoRegisters => "registers cannot be read on this processor".into(),
        Doubt::ReusedEarly(count) => {
            format!("{} reused while stale pointers may remain, so sizes may be too low", Count(count, "freed block"))
        }
    }
}

impl Outline {
    pub(crate) fn of(Retainers(found): &Retainers) -> Self {
        let rows = |owners: &[Owner]| owners.iter().map(|owner| owner_row(owner, 0)).collect();
        let mut sections = vec![
            row("held", found.held_size, rows(&found.owners)),
            row("lost", found.lost_size, found.lost.iter().map(lost_row).collect()),
            row("owner unknown", found.unknown_size, rows(&found.unknown)),
        ];
        sections.retain(|section| section.blocks > 0 || section.text == "held");
        Self { sections, notes: found.doubts.iter().map(note).chain([CAVEAT.to_owned()]).collect() }
    }

    /// Writes up to `max_rows` rows of each section, each with its largest children.
    pub(crate) fn write(&self, out: &mut Lines, max_rows: usize) {
        for section in &self.sections {
            write!(out, "{}: {} in {}", Escaped(&section.text), Bytes(section.bytes), Count(section.blocks, "block"));
            section.remarks.iter().for_each(|remark| write!(out, ", {}", Escaped(remark)));
            writeln!(out);
            let shown = section.shown_children(max_rows, section.bytes / 1000);
            let hidden = section.children.len() - shown.map(|row| row.write(out, 1, row.bytes / 20)).count();
            if hidden > 0 {
                writeln!(out, "  and {}", Count(hidden as u64, "smaller one"));
            }
        }
        self.notes.iter().for_each(|note| writeln!(out, "note: {}", Escaped(note)));
    }
}

impl Row {
    pub(super) fn new(text: impl Into<String>, bytes: u64, blocks: u64, children: Vec<Self>) -> Self {
        let (mostly, remarks, places, group, stands_out) = Default::default();
        Self { text: text.into(), bytes, blocks, mostly, children, remarks, places, group, stands_out }
    }

    fn shown_children(&self, max_rows: usize, min_bytes: u64) -> impl Iterator<Item = &Self> {
        let is_shown =
            move |(index, row): &(usize, &Self)| row.stands_out || *index < max_rows && row.bytes >= min_bytes;
        self.children.iter().enumerate().filter(is_shown).map(|(_, row)| row)
    }

    fn write(&self, out: &mut Lines, depth: usize, min_bytes: u64) {
        const MAX_CHILDREN: usize = 4;
        const MAX_PRINTED_DEPTH: usize = 4;
        let indent = "  ".repeat(depth);
        writeln!(out, "{indent}{} in {}  {}", Bytes(self.bytes), Count(self.blocks, "block"), Escaped(&self.text));
        self.remarks.iter().for_each(|remark| writeln!(out, "{indent}    {}", Escaped(remark)));
        let children = self.shown_children(if depth < MAX_PRINTED_DEPTH { MAX_CHILDREN } else { 0 }, min_bytes);
        children.for_each(|row| row.write(out, depth + 1, min_bytes));
        if let Some(mostly) = &self.mostly {
            writeln!(out, "{indent}  largest part: {}", Escaped(mostly));
        }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(self.name()).fmt(f)?;
        match self.location().map(|frame| (frame, frame.short_file().zip(frame.line()))) {
            Some((_, Some((file, line)))) => write!(f, " ({}:{line})", Escaped(file)),
            Some((frame, None)) => write!(f, " ({frame})"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut before = (None, None);
        for (index, holder) in self.holders().iter().enumerate() {
            write!(f, "{}{holder}", if index == 0 { "" } else { " → " })?;
            // The blocks within a container have its field too.
            match (holder.field(), holder.type_name()) {
                same if same == std::mem::replace(&mut before, same) => {}
                (Some(field), Some(type_name)) => write!(f, " [{}: {}]", Escaped(field), Escaped(type_name))?,
                (None, Some(type_name)) => write!(f, " [{}]", Escaped(type_name))?,
                (_, None) => {}
            }
        }
        Ok(())
    }
}

impl fmt::Display for Retainers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(f, |out, max_rows| Outline::of(self).write(out, max_rows))
    }
}

// As `Display`, so that a failed assertion reads well.
impl_debug!(Retainers as Display);
