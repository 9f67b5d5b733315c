//! What the `heaptally` command needs beyond the public interface. It may change in any release.

use std::time::{Duration, SystemTime};

pub use crate::export::json::{read_snapshot, site_json, suspect_json};
pub use crate::export::numbering::Numbering;
#[cfg(feature = "pprof")]
pub use crate::export::pprof::read_profile;
pub use crate::export::recording::{Header, PEAK, Point, RETAINERS, Reason, SERIES, Scan, read_series};
use crate::snapshot::origin::Origin;
use crate::snapshot::{Frame, Site, Snapshot};
pub use crate::snapshot::{History, Resolve, Symbol, text};
pub use crate::sys::Module;

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    User,
    Library,
    Runtime,
}

pub fn owner(frame: &Frame) -> Owner {
    match frame.0.origin {
        Origin::Home | Origin::Local => Owner::User,
        Origin::Dependency => Owner::Library,
        Origin::Unknown if frame.file().is_none() && matches!(frame.function(), Some("_start" | "main")) => {
            Owner::Runtime
        }
        Origin::Unknown if frame.module().is_none_or(|module| !module.contains("/libc.")) => Owner::Library,
        Origin::Std | Origin::Heaptally | Origin::Runner | Origin::Unknown => Owner::Runtime,
    }
}

/// The same for clones of one frame, while any lives.
pub fn identity(frame: &Frame) -> usize {
    std::sync::Arc::as_ptr(&frame.0).addr()
}

pub fn short_function(frame: &Frame) -> Option<String> {
    frame.short_function()
}

pub fn short_file(frame: &Frame) -> Option<&str> {
    frame.short_file()
}

/// The frame to name a site by.
pub fn headline(site: &Site) -> Option<&Frame> {
    site.stack.headline()
}

/// The sites merged by the user's line, most live bytes first.
pub fn by_line(sites: &[Site]) -> Vec<Site> {
    Site::by_line(sites).into_iter().map(|(_, site)| site).collect()
}

/// How long into its recording a snapshot was taken.
pub fn time_in(header: &Header, snapshot: &Snapshot) -> Duration {
    Duration::from_nanos(snapshot.time().saturating_sub(header.started_clock_ns))
}

pub fn date(snapshot: &Snapshot) -> SystemTime {
    snapshot.date
}

pub fn is_peak(snapshot: &Snapshot) -> bool {
    snapshot.at_peak
}
