//! Writes a [`Profile`] as Go's text.

use std::io::{self, Write};

use crate::engine::Amount;
use crate::model::Profile;
use crate::text::Escaped;

impl Profile {
    /// Writes the profile as Go does for `?debug=1`. Its figures are scaled up already, so it gives a period of one.
    pub(crate) fn write_text(&self, out: &mut Vec<u8>) -> io::Result<()> {
        let counts = |live: Amount, all: Amount| {
            let [a, b, c, d] = [live.blocks, live.bytes, all.blocks, all.bytes].map(|sum| sum.value.round() as i64);
            format!("{a}: {b} [{c}: {d}]")
        };
        let sites = self.sites();
        let total = counts(sites.iter().map(|it| it.live).sum(), sites.iter().map(|it| it.allocated).sum());
        writeln!(out, "heap profile: {total} @ heap/2")?;
        for site in sites {
            let frames = site.stack.frames_from_caller();
            write!(out, "{} @", counts(site.live, site.allocated))?;
            for frame in frames.iter().filter(|frame| !frame.is_inlined()) {
                write!(out, " {:#x}", frame.0.address.wrapping_add(1))?;
            }
            for frame in frames {
                write!(out, "\n#\t{:#x}", frame.0.address)?;
                if let Some(function) = frame.full_function(self.program.crates.home.as_deref()) {
                    let (file, line) = (frame.file().unwrap_or_default(), frame.line().unwrap_or(0));
                    write!(out, "\t{}+0x0\t{}:{line}", Escaped(&function), Escaped(file))?;
                }
            }
            writeln!(out, "\n")?;
        }
        writeln!(out, "MAPPED_LIBRARIES:")?;
        self.program.modules.iter().try_for_each(|module| {
            let (code, offset, path) = (&module.code, module.file_offset, Escaped(&module.path));
            writeln!(out, "{:08x}-{:08x} r-xp {offset:08x} 00:00 0 {path}", code.start, code.end)
        })
    }
}
