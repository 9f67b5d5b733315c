//! Folded stacks, and flame graphs as SVG.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::sync::Arc;

use inferno::flamegraph::{self, color};

use super::emit;
use crate::error::error_type;
use crate::model::{Profile, Sample};
use crate::text::Escaped;

error_type! { GraphError { Empty(title: &'static str) => InvalidData, "there are no {} to draw", title.to_lowercase(); } }

/// What the width of a frame stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Measure {
    /// The bytes that it holds.
    #[default]
    LiveBytes,
    /// The blocks that it holds.
    LiveBlocks,
    /// The bytes that it has ever allocated.
    AllocatedBytes,
    /// The blocks that it has ever allocated.
    AllocatedBlocks,
}

impl Measure {
    fn of(self, sample: &Sample) -> f64 {
        match self {
            Self::LiveBytes => sample.site.live.bytes.value,
            Self::LiveBlocks => sample.site.live.blocks.value,
            Self::AllocatedBytes => sample.site.allocated.bytes.value,
            Self::AllocatedBlocks => sample.site.allocated.blocks.value,
        }
    }

    fn title_and_unit(self) -> (&'static str, &'static str) {
        match self {
            Self::LiveBytes => ("Live bytes", "bytes"),
            Self::LiveBlocks => ("Live blocks", "blocks"),
            Self::AllocatedBytes => ("Allocated bytes", "bytes"),
            Self::AllocatedBlocks => ("Allocated blocks", "blocks"),
        }
    }
}

impl Profile {
    /// Writes a line for each stack: its frames from the outermost, with
    /// semicolons between, and then its size. A tag is a frame before the
    /// first, and a tensor one after the last. Of a diff, only growth is written.
    ///
    /// ```
    /// use heaptally::export::{Measure, Symbols};
    ///
    /// heaptally::install!();
    ///
    /// # fn main() -> std::io::Result<()> {
    /// let data = std::hint::black_box(vec![0_u8; 1 << 20]);
    /// let profile = heaptally::snapshot().profile(Symbols::Resolve);
    /// let (mut folded, mut svg) = (Vec::new(), Vec::new());
    /// profile.write_folded(&mut folded, Measure::LiveBytes)?;
    /// profile.write_flame_graph(&mut svg, Measure::LiveBytes)?;
    /// assert!(String::from_utf8_lossy(&folded).contains(" 1048576\n"));
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// Those of `writer`.
    pub fn write_folded(&self, writer: impl Write, measure: Measure) -> io::Result<()> {
        emit(writer, |out, _| self.folded(measure).iter().try_for_each(|line| writeln!(out, "{line}")))
    }

    /// Writes those stacks as a flame graph, in an SVG file that a browser can zoom and search.
    ///
    /// # Errors
    /// If nothing has any of `measure`, and those of `writer`.
    pub fn write_flame_graph(&self, writer: impl Write, measure: Measure) -> io::Result<()> {
        emit(writer, |out, _| {
            let (lines, (title, unit)) = (self.folded(measure), measure.title_and_unit());
            if lines.is_empty() {
                return Err(GraphError::Empty(title).into());
            }
            let mut options = flamegraph::Options::default();
            (options.title, options.count_name) = (title.to_owned(), unit.to_owned());
            (options.colors, options.deterministic) = (color::Palette::Basic(color::BasicPalette::Mem), true);
            flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
        })
    }

    fn folded(&self, measure: Measure) -> Vec<String> {
        let (mut sizes, mut names) = (BTreeMap::<String, f64>::new(), HashMap::new());
        for sample in self.samples.iter().filter(|sample| measure.of(sample) != 0.0) {
            let mut line = sample.tag().map(|tag| name(&format!("tag {tag:?}")) + ";").unwrap_or_default();
            for frame in sample.frames().iter().rev() {
                line += names.entry(Arc::as_ptr(&frame.0)).or_insert_with(|| name(&frame.to_string()) + ";");
            }
            match sample.tensor() {
                Some(tensor) => line += &name(&format!("tensor {:?}", tensor.name())),
                None if line.pop().is_none() => line += "no stack",
                None => {}
            }
            *sizes.entry(line).or_default() += measure.of(sample);
        }
        // Readers add the sizes up in 64 bits, so cap each one to keep the sum from overflowing.
        let most = (u64::MAX / 2 / sizes.len().max(1) as u64) as f64;
        sizes.retain(|_, size| *size >= 0.5);
        sizes.into_iter().map(|(line, size)| format!("{line} {:.0}", size.min(most))).collect()
    }
}

/// Escapes a frame's name, so that no part of it is syntax to a reader of folded stacks or of XML.
fn name(text: &str) -> String {
    let mut name =
        Escaped(text.trim()).to_string().replace(';', r"\u{3b}").replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    // A first word `#` starts a comment, and a last word that is a number is a size.
    if name.is_empty() || name.starts_with('#') || name.ends_with(|c: char| c.is_ascii_digit() || c == '.') {
        name = name.replace(char::is_whitespace, "_");
    }
    name
}
