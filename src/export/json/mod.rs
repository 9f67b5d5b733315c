//! `Stats`, `Snapshot` and `Report` as JSON. docs/formats.md describes the fields.

mod document;
mod read;
mod report;
mod versioned;
mod write;

#[cfg(feature = "record-lean")]
pub(crate) use {versioned::Versioned, versioned::parse, write::document};
