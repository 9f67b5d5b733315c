//! Prints a site's size and location, and single frames and tensor labels.

use std::fmt::{self, Display, Formatter, Write};

use super::{Bytes, Count, Escaped, EstimatedBytes, Lines, show};
use crate::engine::{Amount, Source};
use crate::model::{Buffer, Site, Snapshot, TensorInfo};
use crate::symbols::{Frame, Stack};

/// What a site holds: `2.0 MiB in 4 blocks  kv_cache f32[512, 256]`. Format it with `{:+}` to sign growth.
pub struct Holding<'a>(pub &'a Site);

impl Display for Holding<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (estimated, mut blocks) = (self.0.live_bytes(), self.0.live_blocks());
        let bytes = estimated.at_most(self.0.whole);
        if bytes.value < estimated.value {
            blocks.value *= bytes.value / estimated.value;
        }
        if f.sign_plus() || bytes.value < 0.0 {
            f.write_char(if bytes.value < 0.0 { '-' } else { '+' })?;
        }
        write!(f, "{}", EstimatedBytes(bytes))?;
        // A block that grew in place changes the bytes and not the count.
        if blocks.value.abs() >= 0.5 {
            let about = if blocks.std_error > 0.0 { "~" } else { "" };
            write!(f, " in {about}{}", Count(blocks.value.abs().round() as u64, "block"))?;
        }
        TensorLabels(self.0).fmt(f)
    }
}

/// A site's labels, after two spaces, if it has any.
pub(crate) struct TensorLabels<'a>(pub(crate) &'a Site);

impl Display for TensorLabels<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0.tensors() {
            [] => Ok(()),
            [tensor] => write!(f, "  {tensor}"),
            [tensor, rest @ ..] => write!(f, "  {tensor} and {}", Count(rest.len() as u64, "other")),
        }
    }
}

/// C's share of a snapshot's live bytes, such as ` (2.0 MiB in C)`. It is empty unless C's allocations were counted.
pub struct InC<'a>(pub &'a Snapshot);

impl Display for InC<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(bytes) = self.0.stats.c_bytes() else { return Ok(()) };
        if !self.0.at_peak {
            return write!(f, " ({} in C)", Bytes(bytes));
        }
        let of_c: Amount = self.0.buffers.iter().filter(|it| it.source() == Source::C).map(Buffer::amount).sum();
        write!(f, " ({} in C)", EstimatedBytes(of_c.bytes.estimate().at_most(self.0.bytes_in_use)))
    }
}

/// How many packages are named for a site that has none of the user's code.
const MAX_PACKAGES: usize = 3;

/// Where a site is: `at Cache::grow (src/cache.rs:88)`.
pub struct SiteLocation<'a>(pub &'a Site);

impl Display for SiteLocation<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        show(f, |out, _| {
            let Some(frame) = self.0.headline() else { return write!(out, "with no stack") };
            if self.0.seen_at_label {
                return write!(out, "labelled at {frame}");
            }
            write!(out, "at {frame}");
            out.library_of(frame);
            self.0.operation().and_then(Frame::callee_name).inspect(|name| write!(out, ", in {}", Escaped(name)));
            for (index, package) in self.0.stack.packages_above().into_iter().take(MAX_PACKAGES).enumerate() {
                write!(out, "{}{}", if index == 0 { ", called by " } else { " ← " }, Escaped(package));
            }
            if self.0.source() == Source::C && self.0.location().is_some() {
                write!(out, ", ");
                out.c_function(&self.0.stack);
            }
        })
    }
}

impl Lines {
    /// Adds `in sqlite3_open of libsqlite3.so.0`, for a stack of C's that has the user's line.
    pub(super) fn c_function(&mut self, stack: &Stack) {
        let Some(frame) = stack.c_function() else { return write!(self, "in malloc") };
        match frame.function() {
            Some(name) => write!(self, "in {}", Escaped(name)),
            None => write!(self, "in {frame}"),
        }
        self.library_of(frame);
    }

    /// A frame with no name has its library in its own text.
    fn library_of(&mut self, frame: &Frame) {
        let library = frame.library().filter(|_| frame.function().is_some() && !frame.is_rust());
        library.inspect(|library| write!(self, " of {}", Escaped(library)));
    }
}

impl Display for Frame {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let module = self.module().and_then(|path| path.rsplit(['/', '\\']).next());
        show(f, |out, _| match (self.function(), self.short_file(), module) {
            (_, Some(file), _) => {
                let line = self.line().map(|line| format!(":{line}")).unwrap_or_default();
                write!(out, "{} ({}{line})", Escaped(self.short_function().as_deref().unwrap_or("?")), Escaped(file));
            }
            (Some(function), None, _) => write!(out, "{}", Escaped(function)),
            (None, None, Some(module)) => write!(out, "{}+{:#x}", Escaped(module), self.offset()),
            (None, None, None) => write!(out, "{:#x}", self.offset()),
        })
    }
}

impl_debug!(Frame as Display);

impl_debug!(TensorInfo as Display);

impl Display for TensorInfo {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Escaped(self.name()).fmt(f)?;
        if !(self.dtype().is_empty() && self.shape().is_empty()) {
            write!(f, " {}{:?}", Escaped(self.dtype()), self.shape())?;
        }
        if let Some((own, block)) = self.0.view {
            write!(f, " (a view of {} that pins {})", Bytes(own), Bytes(block))?;
        }
        if self.device() != "cpu" {
            write!(f, " on {}", Escaped(self.device()))?;
        }
        Ok(())
    }
}
