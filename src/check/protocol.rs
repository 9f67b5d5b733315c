//! How a test's child process talks to its parent.
//!
//! The parent names the test in a variable. The child writes messages into its
//! standard output and error, so they keep their place among what the test prints.

use std::io::Write as _;

/// Holds the parent's process id and the test's name.
pub(super) const VARIABLE: &str = "__HEAPTALLY_TEST";

/// Starts a message, which ends with its line.
pub(super) const PREFIX: &[u8] = b"\x1e\x1fheaptally:";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Message {
    /// The first run starts: its output is the test's.
    Show,
    /// The first run has ended. The output of later runs is not shown.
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
    /// The test exceeded a budget.
    Failed(String),
    /// No check could be made.
    Broken(String),
}

impl Message {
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
        [PREFIX, format!("{kind}{}\n", hex::encode(text)).as_bytes()].concat()
    }

    /// Reads what follows [`PREFIX`] on a line.
    pub(super) fn decode(line: &[u8]) -> Option<Self> {
        let (kind, digits) = line.strip_suffix(b"\n")?.split_first()?;
        let text = String::from_utf8(hex::decode(digits).ok()?).ok()?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_message_survives_the_pipe_and_a_cut_one_is_refused() {
        let text = || "two\nlines, é, \x1e\x1fheaptally:0\n".to_owned();
        let with_text = [Verdict::Panicked, Verdict::Leaked, Verdict::Failed, Verdict::Broken].map(|kind| kind(text()));
        let verdicts = [Verdict::Passed, Verdict::Returned].into_iter().chain(with_text);
        for message in verdicts.map(Message::Verdict).chain([Message::Show, Message::Hide]) {
            let line = message.encode().strip_prefix(PREFIX).unwrap().to_vec();
            assert_eq!(Message::decode(&line), Some(message));
            assert_eq!(Message::decode(&line[..line.len() - 1]), None);
        }
    }
}
