//! `Stats`, `Snapshot` and `Report` as JSON. docs/formats.md describes the fields.

#[cfg(feature = "record-lean")]
mod compact;
mod document;
mod read;
mod report;
mod versioned;
mod write;

#[cfg(feature = "record-lean")]
pub(crate) use {
    compact::compact_document, read::Head, versioned::VersionError, versioned::Versioned, versioned::parse,
};
