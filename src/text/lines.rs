//! Builds text of several lines.

use std::fmt::{self, Formatter, Write};

use crate::engine::guarded;

/// Text under construction. Add to it with `writeln!`, which cannot fail here. It prints without its last newline.
#[derive(Clone, Debug, Default)]
pub struct Lines(String);

/// Implements `Display`: builds the text inside the recursion guard, and then hands it to the user's formatter.
/// `build` also gets how many rows to show, which is the format's precision or ten.
pub(crate) fn show(f: &mut Formatter<'_>, build: impl FnOnce(&mut Lines, usize)) -> fmt::Result {
    let (mut lines, max_rows) = (Lines::default(), f.precision().unwrap_or(10));
    guarded(|_| build(&mut lines, max_rows));
    fmt::Display::fmt(&lines, f)
}

impl Lines {
    /// The method that `write!` and `writeln!` call.
    pub fn write_fmt(&mut self, text: fmt::Arguments<'_>) {
        let _ = self.0.write_fmt(text);
    }
}

impl fmt::Display for Lines {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.strip_suffix('\n').unwrap_or(&self.0))
    }
}
