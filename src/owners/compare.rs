//! Compares two answers, and joins an answer to a suspect.

use indexmap::IndexMap;
use serde::Serialize;

use super::answer::{OwnerRow, Owners};
use crate::analysis::Suspect;
use crate::engine::guarded;
use crate::model::{Site, largest_first};

/// How each owner changed from one answer to another. `Display` prints the ten largest changes, and a precision sets how
/// many. It serialises as a list, largest change first.
#[derive(Clone, Debug, Serialize)]
pub struct OwnersDiff(pub(crate) Vec<Change>);

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Change {
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) type_name: Option<String>,
    pub(crate) retained_bytes_a: u64,
    pub(crate) retained_bytes_b: u64,
    pub(crate) net_bytes: i64,
}

impl Owners {
    /// What changed since an `earlier` answer, which may be from another run or build. Owners are matched by name and type.
    pub fn diff(&self, earlier: &Self) -> OwnersDiff {
        guarded(|_| {
            let mut sizes = IndexMap::<(&String, &Option<String>), [u64; 2]>::new();
            for (side, answer) in [earlier, self].into_iter().enumerate() {
                for row in &answer.owners {
                    let size = &mut sizes.entry((&row.name, &row.type_name)).or_default()[side];
                    *size = size.saturating_add(row.retained_bytes);
                }
            }
            let change = |((name, type_name), [a, b]): ((&String, &Option<String>), [u64; 2])| Change {
                name: name.clone(),
                type_name: type_name.clone(),
                retained_bytes_a: a,
                retained_bytes_b: b,
                net_bytes: b.wrapping_sub(a) as i64,
            };
            let mut changes: Vec<Change> = sizes.into_iter().map(change).filter(|it| it.net_bytes != 0).collect();
            largest_first(&mut changes, |change| change.net_bytes.unsigned_abs() as f64);
            OwnersDiff(changes)
        })
    }

    /// The owner that has most of a suspect's lines. Since one line can serve several owners, one that grows comes first.
    pub(crate) fn row_of(&self, suspect: &Suspect) -> Option<&OwnerRow> {
        let lines =
            Vec::from_iter(suspect.parts().iter().filter_map(Site::headline).map(|it| (it.short_file(), it.line())));
        let bytes = |row: &OwnerRow| {
            let sites = row
                .sites
                .iter()
                .filter(|site| site.file.is_some() && lines.contains(&(site.file.as_deref(), site.line)));
            sites.fold(0_u64, |sum, site| sum.saturating_add(site.estimated_bytes))
        };
        let most = self.owners.iter().map(bytes).max().filter(|&most| most > 0 && !suspect.is_external())?;
        self.owners.iter().filter(|row| bytes(row) > most / 100).max_by_key(|row| (row.grows(), bytes(row)))
    }
}
