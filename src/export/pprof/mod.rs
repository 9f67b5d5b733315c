//! pprof heap profiles.

mod proto;
mod read;
mod read_text;
mod strings;
mod write;
#[cfg(feature = "http")]
mod write_text;

#[cfg(feature = "http")]
pub(crate) use write::Framing;

/// The sample types of a Go heap profile, with their units.
const SAMPLE_TYPES: [(&str, &str); 4] =
    [("alloc_objects", "count"), ("alloc_space", "bytes"), ("inuse_objects", "count"), ("inuse_space", "bytes")];

const TAG_LABEL: &str = "tag";
const TENSOR_LABEL: &str = "tensor";
/// The key and the value of the label on C's samples.
const C_LABEL: (&str, &str) = ("source", "C");

/// A comment `#heaptally.KEY=VALUE` tells a later reader which code is the user's.
const COMMENT_PREFIX: &str = "heaptally.";
