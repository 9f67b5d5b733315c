//! How an answer about owners prints. It becomes the same rows as a scan for retainers does.

use std::fmt;
use std::time::Duration;

use indexmap::IndexSet;

use super::outline::{MAX_PLACES, Outline, Row};
use super::{ByteChange, Bytes, Count, Elapsed, Escaped, show};
use crate::analysis::Suspect;
use crate::engine::guarded;
use crate::owners::answer::{OwnerRow, Owners, Shortfall, SiteRow, TaskRow};
use crate::owners::compare::OwnersDiff;

/// Less waste than this is not worth a remark.
const LEAST_WASTE: u64 = 64 << 10;
/// How the names of types with a `shrink_to_fit` start.
const SHRINKABLE: [&str; 5] = ["Vec", "String", "HashMap<", "HashSet<", "BinaryHeap<"];
/// How many lines are listed for blocks that have no type.
const MAX_SITES: usize = 3;

fn titled(name: &str, type_name: Option<&str>) -> String {
    type_name.map_or_else(|| name.to_owned(), |type_name| format!("{name}: {type_name}"))
}

fn tasks_text(tasks: &TaskRow) -> String {
    let place = tasks.file.as_ref().zip(tasks.line).map(|(file, line)| format!(", waiting at {file}:{line}"));
    format!("{} in {}{}", Count(tasks.count, "task"), tasks.function, place.unwrap_or_default())
}

fn title(owner: &OwnerRow) -> String {
    owner.tasks.as_ref().map_or_else(|| titled(&owner.name, owner.type_name.as_deref()), tasks_text)
}

fn location(site: &SiteRow) -> String {
    site.function
        .as_ref()
        .filter(|_| site.file.is_some())
        .map_or(site.place(), |function| format!("{function} ({})", site.place()))
}

fn places<'a>(sites: impl Iterator<Item = &'a SiteRow>) -> Vec<String> {
    IndexSet::<String>::from_iter(sites.map(SiteRow::place)).into_iter().take(MAX_PLACES).collect()
}

/// The owners at every depth.
fn flattened(owners: &[OwnerRow]) -> Vec<&OwnerRow> {
    owners.iter().chain(owners.iter().flat_map(|owner| flattened(&owner.children))).collect()
}

/// Whether a type is `name`, or has it among its arguments.
fn mentions(type_name: &str, name: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    type_name
        .match_indices(name)
        .any(|(at, _)| !type_name[..at].ends_with(is_word) && !type_name[at + name.len()..].starts_with(is_word))
}

fn owner_row(owner: &OwnerRow, whole: u64, is_parent_growing: bool) -> Row {
    let (mut text, mut remarks) = (title(owner), Vec::new());
    text.extend(owner.entries.map(|count| format!(", {count} entr{}", if count == 1 { "y" } else { "ies" })));
    text.extend((!owner.path.is_empty()).then(|| format!(" (via {})", owner.path.join(" → "))));
    let rate = owner.bytes_per_second.filter(|_| !is_parent_growing);
    remarks.extend(rate.map(|rate| format!("keeps growing, by about {}/s", Bytes(rate as u64))));
    let is_waste = |bytes: &u64| *bytes >= LEAST_WASTE && *bytes / 2 >= owner.own_bytes / 3;
    let (spare, pinned) = (Some(owner.spare_bytes).filter(is_waste), Some(owner.pinned_bytes).filter(is_waste));
    let can_shrink = owner.type_name.as_ref().is_some_and(|it| SHRINKABLE.iter().any(|name| it.starts_with(name)));
    let cure = if can_shrink { ", which `shrink_to_fit` frees" } else { "" };
    remarks.extend(spare.map(|bytes| format!("{} is unused capacity{cure}", Bytes(bytes))));
    remarks.extend(
        pinned.map(|bytes| format!("{} is pinned by small `Bytes`; `Bytes::copy_from_slice` lets it go", Bytes(bytes))),
    );
    let stands_out = rate.is_some() || spare.or(pinned).is_some_and(|bytes| bytes >= whole / 100);

    // If most of it is in the rows below, those say where it was allocated.
    if owner.own_bytes >= owner.retained_bytes / 2 && owner.guessed_bytes > owner.retained_bytes / 2 {
        let line = |it: &SiteRow| {
            format!(
                "about {} of {} from {}",
                Bytes(it.estimated_bytes),
                it.container.as_deref().unwrap_or("blocks"),
                location(it)
            )
        };
        remarks.extend(
            owner.sites.iter().take(MAX_SITES).filter(|it| it.estimated_bytes >= owner.retained_bytes / 20).map(line),
        );
    } else if let Some(site) = owner.sites.first().filter(|_| owner.own_bytes >= owner.retained_bytes / 2) {
        text += &format!("  allocated at {}", location(site));
    }
    let is_growing = is_parent_growing || owner.bytes_per_second.is_some();
    let children = Vec::from_iter(owner.children.iter().map(|child| owner_row(child, whole, is_growing)));
    let stands_out = stands_out || children.iter().any(|child| child.stands_out);
    Row {
        remarks,
        stands_out,
        places: places(owner.sites.iter()),
        ..Row::new(text, owner.retained_bytes, owner.blocks, children)
    }
}

fn note(shortfall: &Shortfall) -> String {
    match shortfall {
        Shortfall::NoSymbols => {
            "the program has no symbols here, so nothing is named; give its debug file with --binary".into()
        }
        Shortfall::NoTypes => "the build has no types, so each word that points into a block counts as a reference. \
                               `debug = 2` in its Cargo profile adds types, fields and tasks"
            .into(),
        Shortfall::NoBlockList => {
            "the allocator did not list its blocks, as only mimalloc 3 does. So sizes come from types, \
                                   capacities and tracked blocks, and the rest of the heap is in no row"
                .into()
        }
        Shortfall::UnknownLayouts { types } => {
            format!(
                "the layout of {} is not one that this release knows, so what they hold is guessed",
                types.join(", ")
            )
        }
        Shortfall::Other => "the answer has a limit that only a later release can describe".into(),
    }
}

impl Outline {
    pub(crate) fn of_owners(answer: &Owners) -> Self {
        let owners = answer.owners.iter().map(|owner| owner_row(owner, answer.bytes, false)).collect();
        let typed = (100.0 * answer.typed_bytes as f64 / answer.bytes.max(1) as f64).floor();
        let guessed = (answer.guessed_bytes > 0).then(|| format!(" and {} guessed", Bytes(answer.guessed_bytes)));
        let pause = Elapsed(Duration::try_from_secs_f64(answer.pause_seconds).unwrap_or_default());
        let remarks = vec![format!("{typed}% typed{}; paused for {pause}", guessed.unwrap_or_default())];
        let head = Row::new(format!("{} (pid {})", answer.program, answer.pid), answer.bytes, answer.blocks, owners);

        let all = flattened(&answer.owners);
        let row = |text: String, [bytes, blocks]: [u64; 2], group: &str, is_its: &dyn Fn(&OwnerRow) -> bool| Row {
            places: places(all.iter().filter(|owner| is_its(owner)).flat_map(|owner| &owner.sites)),
            group: Some(group.to_owned()),
            ..Row::new(text, bytes, blocks, Vec::new())
        };
        let tasks = answer.tasks.iter().map(|it| {
            let is_its = |owner: &OwnerRow| owner.tasks.as_ref().is_some_and(|own| tasks_text(own) == tasks_text(it));
            row(tasks_text(it), [it.retained_bytes, it.blocks], &it.function, &is_its)
        });
        let types = answer.types.iter().map(|it| {
            let is_its = |owner: &OwnerRow| owner.type_name.as_ref().is_some_and(|own| mentions(own, &it.type_name));
            let group = it.type_name.split('<').next().unwrap_or_default();
            row(format!("{} × {}", it.count, it.type_name), [it.bytes, it.blocks], group, &is_its)
        });
        let section = |title: &str, rows: Vec<Row>| {
            let sum = |part: fn(&Row) -> u64| rows.iter().map(part).fold(0, u64::saturating_add);
            (!rows.is_empty()).then(|| Row::new(title, sum(|row| row.bytes), sum(|row| row.blocks), rows.clone()))
        };
        let sections =
            [Some(Row { remarks, ..head }), section("tasks", tasks.collect()), section("types", types.collect())];
        Self { sections: sections.into_iter().flatten().collect(), notes: answer.limits.iter().map(note).collect() }
    }
}

impl Owners {
    /// Who holds a suspect's blocks, such as `AppState.cache: HashMap<String, Profile>`, if any were among this answer's
    /// samples.
    pub fn holder_of(&self, suspect: &Suspect) -> Option<String> {
        guarded(|_| self.row_of(suspect).map(|row| Escaped(&title(row)).to_string()))
    }
}

impl fmt::Display for Owners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(f, |out, max_rows| Outline::of_owners(self).write(out, max_rows))
    }
}

impl fmt::Display for OwnersDiff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(f, |out, max_rows| {
            for it in self.0.iter().take(max_rows) {
                let (change, from, to) =
                    (ByteChange(it.net_bytes as f64), Bytes(it.retained_bytes_a), Bytes(it.retained_bytes_b));
                writeln!(
                    out,
                    "  {change}, from {from} to {to}  {}",
                    Escaped(&titled(&it.name, it.type_name.as_deref()))
                );
            }
            match self.0.len() {
                0 => writeln!(out, "  no owner changed"),
                len if len > max_rows => writeln!(out, "  and {}", Count((len - max_rows) as u64, "smaller one")),
                _ => {}
            }
        })
    }
}
