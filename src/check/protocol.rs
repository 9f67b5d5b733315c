//! How a test's child process talks to its parent.
//!
//! The parent names the test in a variable. The child writes *marks* into its
//! standard output and error, so they keep their place among what the test prints.

use std::fmt::Write as _;
use std::io::Write as _;

/// Holds the parent's process id and the test's name.
pub(super) const VARIABLE: &str = "__HEAPTALLY_TEST";

/// Starts a mark, which ends with its line.
pub(super) const MARK: &[u8] = b"\x1e\x1fheaptally:";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Mark {
    /// The first run starts: its output is the test's.
    Show,
    Hide,
    Verdict(Verdict),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verdict {
    Passed,
    /// The body returned an error, and has printed it.
    Returned,
    /// The body panicked with this message, and the panic has been printed.
    Panicked(String),
    /// Memory kept growing.
    Leaked(String),
    /// A budget was broken.
    Failed(String),
    /// No check could be made.
    Broken(String),
}

impl Mark {
    pub(super) fn send(&self) {
        let line = self.encode();
        let _ = std::io::stdout().write_all(&line).and_then(|()| std::io::stdout().flush());
        let _ = std::io::stderr().write_all(&line);
    }

    fn encode(&self) -> Vec<u8> {
        let (kind, text) = match self {
            Self::Show => ('S', ""),
            Self::Hide => ('H', ""),
            Self::Verdict(Verdict::Passed) => ('0', ""),
            Self::Verdict(Verdict::Returned) => ('R', ""),
            Self::Verdict(Verdict::Panicked(text)) => ('P', text.as_str()),
            Self::Verdict(Verdict::Leaked(text)) => ('L', text.as_str()),
            Self::Verdict(Verdict::Failed(text)) => ('F', text.as_str()),
            Self::Verdict(Verdict::Broken(text)) => ('B', text.as_str()),
        };
        let mut line = kind.to_string();
        text.bytes().for_each(|byte| _ = write!(line, "{byte:02x}"));
        [MARK, line.as_bytes(), b"\n"].concat()
    }

    /// Reads what follows [`MARK`] on a line.
    pub(super) fn decode(line: &[u8]) -> Option<Self> {
        let (kind, digits) = line.strip_suffix(b"\n")?.split_first()?;
        let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        let text = String::from_utf8(digits.chunks(2).map(byte).collect::<Option<Vec<u8>>>()?).ok()?;
        Some(match kind {
            b'S' => Self::Show,
            b'H' => Self::Hide,
            b'0' => Self::Verdict(Verdict::Passed),
            b'R' => Self::Verdict(Verdict::Returned),
            b'P' => Self::Verdict(Verdict::Panicked(text)),
            b'L' => Self::Verdict(Verdict::Leaked(text)),
            b'F' => Self::Verdict(Verdict::Failed(text)),
            b'B' => Self::Verdict(Verdict::Broken(text)),
            _ => return None,
        })
    }
}

/// The test that this process was started to run, if it is such a child.
/// A program that the test starts inherits the variable, and is not.
pub(super) fn requested_test() -> Option<String> {
    let value = std::env::var(VARIABLE).ok()?;
    let (_parent, name) = value.split_once(' ')?;
    #[cfg(unix)]
    if _parent.parse() != Ok(std::os::unix::process::parent_id()) {
        return None;
    }
    Some(name.to_owned())
}
