//! pprof heap profiles.

mod proto;
mod read;
mod write;

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
pub use read::read_profile;

use super::{Profile, emit};

/// The sample types of a Go heap profile, with their units.
const SAMPLE_TYPES: [(&str, &str); 4] =
    [("alloc_objects", "count"), ("alloc_space", "bytes"), ("inuse_objects", "count"), ("inuse_space", "bytes")];

const TAG_LABEL: &str = "tag";
const TENSOR_LABEL: &str = "tensor";

/// A comment `#heaptally.KEY=VALUE` tells a later reader which code is the user's.
const COMMENT_PREFIX: &str = "heaptally.";

impl Profile {
    /// Writes a gzipped pprof heap profile, with the four sample types of Go's
    /// and the labels `tag` and `tensor`.
    ///
    /// ```
    /// use heaptally::export::{Profile, Symbols};
    ///
    /// heaptally::install!();
    ///
    /// # fn main() -> std::io::Result<()> {
    /// let data = std::hint::black_box(vec![0_u8; 1 << 20]);
    /// let mut file = Vec::new();
    /// heaptally::snapshot().profile(Symbols::Resolve).write_pprof(&mut file)?;
    /// assert_eq!(Profile::from_pprof(&file)?.sites()[0].live_bytes().value, 1048576.0);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// Those of `writer`.
    pub fn write_pprof(&self, writer: impl Write) -> io::Result<()> {
        emit(writer, |out| {
            let mut gzip = GzEncoder::new(out, Compression::fast());
            gzip.write_all(&write::message(self).encode_to_vec())?;
            gzip.try_finish()
        })
    }

    /// Reads a heap profile from any program, gzipped or not.
    ///
    /// # Errors
    /// If it is damaged, is not a heap profile, is more than 128 MiB once
    /// expanded, or has more than a million samples, locations or functions.
    pub fn from_pprof(bytes: &[u8]) -> io::Result<Self> {
        read_profile(bytes, &mut |_, _| Vec::new())
    }
}
