//! The amount of memory at which the recorder takes a snapshot.

use std::io;
use std::str::FromStr;

use crate::error::error_type;
use crate::sys;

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
    /// This many bytes.
    Bytes(u64),
    /// This share, above 0 and up to 100, of the cgroup's limit at the start,
    /// or of the machine's memory if that is less. Linux only.
    Percent(f64),
}

impl Limit {
    pub(crate) fn bytes(self) -> Result<u64, LimitError> {
        match self {
            Self::Bytes(bytes @ 1..) => Ok(bytes),
            Self::Percent(percent) if percent > 0.0 && percent <= 100.0 => {
                Ok((sys::cgroup::memory_limit().ok_or(LimitError::UnknownTotal)? as f64 * percent / 100.0) as u64)
            }
            _ => Err(LimitError::OutOfRange),
        }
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
