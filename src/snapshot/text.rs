//! The pieces that all printed output is made of.

#![allow(missing_docs, reason = "public only to the `heaptally` command")]

use std::fmt::{self, Display, Formatter, Write};
use std::time::Duration;

use super::{Estimate, Overhead, Site, Stack, TagTotal};
use crate::engine::own;

/// Text under construction, one line at a time.
#[derive(Default)]
pub struct Lines(pub String);

/// Builds text in our own memory, then hands it to the user's formatter.
/// `build` is also given how many sites to show: the precision, or ten.
pub fn show(f: &mut Formatter<'_>, build: impl FnOnce(&mut Lines, usize)) -> fmt::Result {
    let (mut lines, most) = (Lines::default(), f.precision().unwrap_or(10));
    own(|| build(&mut lines, most));
    f.write_str(&lines.0)
}

impl Lines {
    pub fn line(&mut self, text: fmt::Arguments<'_>) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        // Writing to a `String` cannot fail.
        let _ = self.0.write_fmt(text);
    }

    pub fn sites(&mut self, sites: &[Site], most: usize, signed: bool) {
        for site in sites.iter().take(most) {
            let oldest = site.oldest_age().filter(|_| !signed).map(|age| format!(", oldest {}", Time(age)));
            self.line(format_args!("  {}{}", Holding { site, signed }, oldest.unwrap_or_default()));
            self.line(format_args!("      {}", Where(site)));
        }
        if sites.len() > most {
            self.line(format_args!("  and {}", Count((sites.len() - most) as u64, "more site")));
        }
    }

    /// A stack as a failed check shows it: the user's line with its source, if
    /// that is at hand, the function that it called, and its callers.
    pub(crate) fn source_and_stack(&mut self, stack: &Stack) {
        const MOST_CALLERS: usize = 4;
        let Some(frame) = stack.headline() else { return self.line(format_args!("      with no stack")) };
        self.line(format_args!("      at {frame}"));
        if let Some((line, code)) = frame.line().zip(frame.source()) {
            self.line(format_args!("      {line:>4} | {}", Plain(code.trim())));
        }
        if let Some(callee) = stack.callee().and_then(super::Frame::callee_name) {
            self.line(format_args!("      in {}", Plain(&callee)));
        }
        stack.callers().take(MOST_CALLERS).for_each(|frame| self.line(format_args!("      from {frame}")));
    }

    pub fn tags(&mut self, tags: &[TagTotal]) {
        const MOST: usize = 8;
        let shown: Vec<String> =
            tags.iter().take(MOST).map(|tag| format!("{}: {}", Plain(&tag.name), About(tag.live_bytes))).collect();
        if !shown.is_empty() {
            self.line(format_args!("  by tag: {}{}", shown.join(", "), if tags.len() > MOST { ", ..." } else { "" }));
        }
    }

    pub fn dropped(&mut self, overhead: Overhead) {
        if overhead.dropped_blocks + overhead.dropped_stacks > 0 {
            let (blocks, stacks) = (Blocks(overhead.dropped_blocks), Count(overhead.dropped_stacks, "stack"));
            self.line(format_args!(
                "note: heaptally had no room to track {blocks} and {stacks}; figures by site are too low"
            ));
        }
        for (count, what) in [(overhead.dropped_tags, "tag"), (overhead.dropped_labels, "tensor label")] {
            if count > 0 {
                self.line(format_args!("note: heaptally had no room for {}", Count(count, what)));
            }
        }
    }

    /// Says how to get line numbers, if the sites lack them. Returns whether it did.
    pub fn missing_lines(&mut self, sites: &[Site]) -> bool {
        let mut frames = sites.iter().filter_map(Site::location).peekable();
        let lacking = frames.peek().is_some() && frames.all(|frame| frame.line().is_none());
        if lacking {
            self.line(format_args!(
                "note: no line numbers; set `debug = \"line-tables-only\"`, and no `strip`, under `[profile.release]` in Cargo.toml"
            ));
        }
        lacking
    }
}

/// A user's text with control characters escaped, so that it stays on its line.
pub struct Plain<'a>(pub &'a str);

impl Display for Plain<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| if c.is_control() { c.escape_default().fmt(f) } else { f.write_char(c) })
    }
}

pub struct Bytes(pub u64);

impl Display for Bytes {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", bytesize::ByteSize(self.0).display().iec())
    }
}

/// A change in bytes.
pub struct Signed(pub f64);

impl Display for Signed {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.0 < 0.0 { '-' } else { '+' }, Bytes(self.0.abs().round() as u64))
    }
}

/// Estimated bytes: `~4.0 MiB ±35%`, or only the size if it is exact.
pub struct About(pub Estimate);

impl Display for About {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Estimate { value, std_error } = self.0;
        let size = Bytes(value.abs().round() as u64);
        if std_error == 0.0 {
            return size.fmt(f);
        }
        write!(f, "~{size} ±{:.0}%", (100.0 * std_error / value.abs()).clamp(1.0, 999.0))
    }
}

/// A number of things, with a plural where it needs one.
pub struct Count(pub u64, pub &'static str);

impl Display for Count {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}

pub struct Blocks(pub u64);

impl Display for Blocks {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Count(self.0, "block").fmt(f)
    }
}

/// A duration in its largest unit.
pub struct Time(pub Duration);

impl Display for Time {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs_f64();
        let units = [(86_400.0, "d"), (3600.0, "h"), (60.0, "min"), (1.0, "s"), (1e-3, "ms")];
        let (size, unit) = units.into_iter().find(|&(size, _)| seconds >= size).unwrap_or((1e-6, "µs"));
        let value = seconds / size;
        write!(f, "{}{unit}", if value < 100.0 { (value * 10.0).round() / 10.0 } else { value.round() })
    }
}

/// What a site holds: `2.0 MiB in 4 blocks  kv_cache f32[512, 256]`.
pub struct Holding<'a> {
    pub site: &'a Site,
    pub signed: bool,
}

impl Display for Holding<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (bytes, blocks) = (self.site.live_bytes(), self.site.live_blocks());
        if self.signed || bytes.value < 0.0 {
            f.write_char(if bytes.value < 0.0 { '-' } else { '+' })?;
        }
        write!(f, "{}", About(bytes))?;
        // A block that grew in place changes the bytes and not the count.
        if blocks.value.abs() >= 0.5 {
            let about = if blocks.std_error > 0.0 { "~" } else { "" };
            write!(f, " in {about}{}", Blocks(blocks.value.abs().round() as u64))?;
        }
        Tensors(self.site).fmt(f)
    }
}

/// A site's labels, after two spaces, if it has any.
pub struct Tensors<'a>(pub &'a Site);

impl Display for Tensors<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0.tensors() {
            [] => Ok(()),
            [tensor] => write!(f, "  {tensor}"),
            [tensor, rest @ ..] => write!(f, "  {tensor} and {}", Count(rest.len() as u64, "other")),
        }
    }
}

/// Where a site is: `at Cache::grow (src/cache.rs:88)`.
pub struct Where<'a>(pub &'a Site);

impl Display for Where<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0.stack.headline() {
            Some(frame) if self.0.seen_at_label => write!(f, "labelled at {frame}"),
            Some(frame) => match self.0.operation().and_then(super::Frame::callee_name) {
                Some(operation) => write!(f, "at {frame}, in {}", Plain(&operation)),
                None => write!(f, "at {frame}"),
            },
            None => f.write_str("with no stack"),
        }
    }
}
