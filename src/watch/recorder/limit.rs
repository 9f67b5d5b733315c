//! The amount of memory at which the recorder takes a snapshot.

use std::io;
use std::str::FromStr;

use crate::capture;
use crate::error::error_type;
use crate::sys::cgroup::{self, Cgroup};

error_type! {
    LimitError {
        Syntax(text: String) => InvalidInput, "expected a size such as `2GiB` or a share such as `90%`, and not {text:?}";
        OutOfRange => InvalidInput, "a limit must be above zero, and at most 100%";
        UnknownTotal => Unsupported, "the memory limit is not known here, so give a size and not a share";
    }
}

/// The memory at which a [`Recorder`](crate::Recorder) takes a snapshot. It parses from `2GiB` or `90%`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Limit {
    /// This many bytes: live on the heap, or resident and not mapped from a file.
    Bytes(u64),
    /// This share, above 0 and up to 100, of the lower of the cgroup's `memory.max` and `memory.high` at the start. It is
    /// compared with what the whole cgroup uses, less the file pages that can be reclaimed. With no such limit, it is a
    /// size: that share of the machine's memory. Linux only.
    Percent(f64),
}

/// A [`Limit`] in bytes, and what is compared with it.
#[derive(Clone, Debug)]
pub(crate) struct Threshold {
    pub(crate) bytes: u64,
    pub(super) cgroup: Option<Cgroup>,
}

impl Limit {
    pub(crate) fn threshold(self) -> Result<Threshold, LimitError> {
        match self {
            Self::Bytes(bytes @ 1..) => Ok(Threshold { bytes, cgroup: None }),
            Self::Percent(percent) if percent > 0.0 && percent <= 100.0 => {
                let (whole, cgroup) = cgroup::memory_limit().ok_or(LimitError::UnknownTotal)?;
                Ok(Threshold { bytes: (whole as f64 * percent / 100.0) as u64, cgroup })
            }
            _ => Err(LimitError::OutOfRange),
        }
    }
}

impl Threshold {
    /// The bytes that count against it now, and what kind of bytes they are.
    pub(super) fn used(&self) -> (u64, &'static str) {
        if let Some(used) = self.cgroup.as_ref().and_then(Cgroup::used) {
            return (used, "in use in its cgroup");
        }
        let (live, resident) = (capture::stats().bytes_in_use, cgroup::used_by_process().unwrap_or(0));
        if live >= self.bytes || live >= resident { (live, "live") } else { (resident, "resident") }
    }
}

impl FromStr for Limit {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        let limit = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|&it| it > 0.0 && it <= 100.0).map(Self::Percent),
            None => {
                text.trim().parse::<bytesize::ByteSize>().ok().filter(|size| size.0 > 0).map(|it| Self::Bytes(it.0))
            }
        };
        Ok(limit.ok_or_else(|| LimitError::Syntax(text.to_owned()))?)
    }
}
