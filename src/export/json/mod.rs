//! `Stats`, `Snapshot` and `Report` as JSON. docs/formats.md describes the fields.

#[cfg(feature = "record-lean")]
mod compact;
mod document;
mod read;
mod report;
mod versioned;
mod write;

#[cfg(feature = "record-lean")]
pub(crate) use {compact::compact_document, versioned::Versioned};
#[cfg(feature = "record")]
pub(crate) use {
    read::{Head, Parsed},
    versioned::VersionError,
    versioned::parse,
};
