//! Sizes, counts, times and names, as heaptally prints them.

use std::fmt::{self, Display, Formatter, Write};
use std::time::Duration;

use crate::model::Estimate;

/// A name from the program or from a file, with control characters escaped so that it cannot break its line or
/// command a terminal.
pub struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| if c.is_control() { c.escape_default().fmt(f) } else { f.write_char(c) })
    }
}

/// A size: `1.5 MiB`.
pub struct Bytes(pub u64);

impl Display for Bytes {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", bytesize::ByteSize(self.0).display().iec())
    }
}

/// A change in size: `+1.5 MiB`.
pub struct ByteChange(pub f64);

impl Display for ByteChange {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.0 < 0.0 { '-' } else { '+' }, Bytes(self.0.abs().round() as u64))
    }
}

/// Estimated bytes: `~4.0 MiB ±35%`, or only the size if it is exact.
pub struct EstimatedBytes(pub Estimate);

impl Display for EstimatedBytes {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        with_error(f, &Bytes(self.0.value.abs().round() as u64), self.0)
    }
}

/// An estimated number: `~4100 ±35%`, or only the number if it is exact.
pub struct EstimatedCount(pub Estimate);

impl Display for EstimatedCount {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        with_error(f, &(self.0.value.abs().round() as u64), self.0)
    }
}

/// Estimated seconds: `~1.5ms ±35%`, or only the time if it is exact.
pub struct EstimatedTime(pub Estimate);

impl Display for EstimatedTime {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        with_error(f, &Elapsed(Duration::try_from_secs_f64(self.0.value).unwrap_or_default()), self.0)
    }
}

fn with_error(f: &mut Formatter<'_>, figure: &dyn Display, Estimate { value, std_error }: Estimate) -> fmt::Result {
    if std_error == 0.0 {
        return figure.fmt(f);
    }
    write!(f, "~{figure} ±{:.0}%", (100.0 * std_error / value.abs()).clamp(1.0, 999.0))
}

/// A number and a noun, with a plural where it needs one: `3 blocks`.
pub struct Count(pub u64, pub &'static str);

impl Display for Count {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}

/// A duration in its largest unit: `1.5min`.
pub struct Elapsed(pub Duration);

impl Display for Elapsed {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let nanos = self.0.as_nanos() as f64;
        let units = [(864e11, "d"), (36e11, "h"), (6e10, "min"), (1e9, "s"), (1e6, "ms")];
        let (size, unit) = units.into_iter().find(|&(size, _)| nanos >= size).unwrap_or((1e3, "µs"));
        let steps = if nanos / size < 100.0 { 10.0 } else { 1.0 };
        write!(f, "{}{unit}", (nanos * steps / size).round() / steps)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_unit_prints_as_documented() {
        let estimate = |value: f64, std_error: f64| EstimatedBytes(Estimate { value, std_error });
        let seconds = |seconds: f64| Elapsed(Duration::from_secs_f64(seconds));
        assert_eq!(format!("{} {} {}", Bytes(3 << 19), ByteChange(-2048.0), ByteChange(0.0)), "1.5 MiB -2.0 KiB +0 B");
        assert_eq!(format!("{}, {}", estimate(4096.0, 1434.0), estimate(4096.0, 0.0)), "~4.0 KiB ±35%, 4.0 KiB");
        assert_eq!(format!("{} {} {}", seconds(90.0), seconds(0.1234), seconds(0.0)), "1.5min 123ms 0µs");
        assert_eq!(format!("{}, {}", Count(1, "block"), Count(0, "block")), "1 block, 0 blocks");
        assert_eq!(Escaped("é\n\x1b[2J").to_string(), r"é\n\u{1b}[2J");
    }
}
