//! How tables name a line of code.

use heaptally::{Frame, Site};

/// A function's short name, and its place such as `src/cache.rs:88`, which is empty if it is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Line {
    pub name: String,
    pub place: String,
}

impl Line {
    pub fn of_frame(frame: &Frame) -> Self {
        let line = frame.line().map(|line| format!(":{line}")).unwrap_or_default();
        let place = frame.short_file().map(|file| format!("{file}{line}")).unwrap_or_default();
        Self { name: frame.short_function().unwrap_or_else(|| frame.to_string()), place }
    }

    /// The line that a site is charged to.
    pub fn of(site: &Site) -> Self {
        site.headline().map_or_else(|| Self { name: "no stack".into(), place: String::new() }, Self::of_frame)
    }

    /// What tells it from other lines. A closure and its function can share a line, so the name counts only without one.
    pub fn key(&self) -> &str {
        if self.place.contains(':') { &self.place } else { &self.name }
    }
}
