//! What a typed walk found, as plain data. docs/formats.md describes it as JSON, and `text::owners` prints it.

use serde::{Deserialize, Serialize};

/// Who holds a process's memory, by type and field. It has names, lines, counts and bytes, and never contents.
///
/// `Display` prints the ten largest owners and any that grow, and then the tasks and types. A precision sets how many.
/// It serialises as a `heaptally-owners` document does, without that document's `format` and `version`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Owners {
    pub(crate) program: String,
    pub(crate) pid: u32,
    pub(crate) unix_ms: u64,
    pub(crate) pause_seconds: f64,
    pub(crate) bytes: u64,
    pub(crate) blocks: u64,
    pub(crate) typed_bytes: u64,
    pub(crate) guessed_bytes: u64,
    pub(crate) owners: Vec<OwnerRow>,
    pub(crate) types: Vec<TypeRow>,
    pub(crate) tasks: Vec<TaskRow>,
    pub(crate) limits: Vec<Shortfall>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct OwnerRow {
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) type_name: Option<String>,
    /// For a top-level row, the names that lead to it from a root.
    pub(crate) path: Vec<String>,
    pub(crate) retained_bytes: u64,
    pub(crate) blocks: u64,
    /// The part of `retained_bytes` that has no type.
    pub(crate) guessed_bytes: u64,
    /// The part that is in no child. The next two are parts of that.
    pub(crate) own_bytes: u64,
    pub(crate) spare_bytes: u64,
    pub(crate) pinned_bytes: u64,
    pub(crate) entries: Option<u64>,
    pub(crate) tasks: Option<TaskRow>,
    /// An estimate, if the ages of its sampled blocks show that it keeps growing.
    pub(crate) bytes_per_second: Option<f64>,
    pub(crate) sites: Vec<SiteRow>,
    pub(crate) children: Vec<OwnerRow>,
}

/// A line that allocated some of an owner's sampled blocks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SiteRow {
    pub(crate) function: Option<String>,
    pub(crate) file: Option<String>,
    pub(crate) line: Option<u32>,
    /// What the stack says that the blocks are, such as `Vec<Event>`.
    pub(crate) container: Option<String>,
    pub(crate) estimated_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TypeRow {
    #[serde(rename = "type")]
    pub(crate) type_name: String,
    pub(crate) count: u64,
    pub(crate) blocks: u64,
    pub(crate) bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TaskRow {
    pub(crate) function: String,
    pub(crate) file: Option<String>,
    pub(crate) line: Option<u32>,
    pub(crate) count: u64,
    pub(crate) blocks: u64,
    pub(crate) retained_bytes: u64,
}

/// A reason why an answer has less detail than it can have.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Shortfall {
    NoSymbols,
    NoTypes,
    NoBlockList,
    UnknownLayouts {
        types: Vec<String>,
    },
    /// One that a later release wrote.
    #[serde(other)]
    Other,
}

impl OwnerRow {
    /// Whether it grows, or something in it does.
    pub(crate) fn grows(&self) -> bool {
        self.bytes_per_second.is_some() || self.children.iter().any(Self::grows)
    }
}

impl SiteRow {
    /// Such as `src/cache.rs:31`, or else the function.
    pub(crate) fn place(&self) -> String {
        let line = self.file.as_ref().zip(self.line).map(|(file, line)| format!("{file}:{line}"));
        line.or(self.function.clone()).unwrap_or_else(|| "an unknown line".to_owned())
    }

    /// Such as `table (src/cache.rs:31)`.
    #[cfg_attr(not(all(target_os = "linux", feature = "control")), allow(dead_code))]
    pub(crate) fn title(&self) -> String {
        format!("{} ({})", self.container.as_deref().unwrap_or("block"), self.place())
    }
}

impl Owners {
    /// The bytes in use when the process was asked.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// When the process was asked, in milliseconds since 1970.
    pub fn unix_ms(&self) -> u64 {
        self.unix_ms
    }
}
